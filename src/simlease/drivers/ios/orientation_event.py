"""A program that sends a simulator the event that Simulator.app's Rotate menu sends.

simctl cannot turn a simulator, and devicectl can only from Xcode 27 and in the default set. This
uses CoreSimulator, a private framework, so it runs as a process of its own: a call that an Xcode
update has changed can then crash only that process. It imports only the standard library.

Arguments: the developer folder, the device set ("" for the default), the UDID, and a value of
UIDeviceOrientation.
"""

import ctypes
import struct
import sys
from typing import Any

UNSUPPORTED = 3
"""The exit code if this Xcode has no such way."""

_CORE_SIMULATOR = "/Library/Developer/PrivateFrameworks/CoreSimulator.framework/CoreSimulator"
_PORT_NAME = "PurpleWorkspacePort"
# A Mach header (bits, size, port, two unused ports, id), the event's type, unused positions and a
# time, and then the size of the event's data and the data. idb documents this layout.
_MESSAGE = struct.Struct("<III8xII44xII28x")
_COPY_SEND_RIGHT, _MESSAGE_ID = 0x13, 0x7B
_ORIENTATION_CHANGED_BY_HOST = 50 | 0x20000
_POINTER = ctypes.c_void_p


class _Failure(Exception):
    def __init__(self, why: str, code: int = 1) -> None:
        super().__init__(why)
        self.code = code


class _Objects:
    """Calls Objective-C methods whose arguments are all pointers."""

    def __init__(self) -> None:
        try:
            ctypes.CDLL(_CORE_SIMULATOR)
            self._runtime = ctypes.CDLL("/usr/lib/libobjc.A.dylib")
        except OSError as error:
            raise _Failure(f"CoreSimulator cannot be loaded: {error}", UNSUPPORTED) from None

    def named(self, name: str) -> int:
        if not (found := self._call("objc_getClass", _POINTER, name.encode())):
            raise _Failure(f"This Xcode has no class {name}.", UNSUPPORTED)
        return int(found)

    def text(self, text: str) -> int:
        encoded = text.encode(errors="surrogateescape")
        return int(self.send(self.named("NSString"), "stringWithUTF8String:", encoded))

    def send(self, target: int, method: str, *args: object, returns: Any = _POINTER) -> Any:
        selector, asking = self._selector(method), self._selector("respondsToSelector:")
        if not self._call("objc_msgSend", ctypes.c_bool, target, asking, selector):
            raise _Failure(f"This Xcode has no method {method}.", UNSUPPORTED)
        return self._call("objc_msgSend", returns, target, selector, *args)

    def require(self, target: int, method: str, *args: object, returns: Any = _POINTER) -> int:
        """For a method whose last argument receives an NSError."""
        error = _POINTER()
        if result := self.send(target, method, *args, ctypes.byref(error), returns=returns):
            return int(result)
        said = b"no reason was given"
        if error.value:
            description = self.send(error.value, "localizedDescription")
            said = self.send(description, "UTF8String", returns=ctypes.c_char_p)
        raise _Failure(f"{method} failed: {said.decode(errors='replace')}")

    def _selector(self, name: str) -> int:
        return int(self._call("sel_registerName", _POINTER, name.encode()))

    def _call(self, name: str, returns: Any, *args: object) -> Any:
        # On arm64, objc_msgSend must be called through the method's exact prototype.
        prototype = ctypes.CFUNCTYPE(returns, *[_POINTER] * len(args))
        return ctypes.cast(getattr(self._runtime, name), prototype)(*args)


def _find_port(developer: str, device_set: str, udid: str) -> int:
    objects = _Objects()
    service = objects.require(
        objects.named("SimServiceContext"),
        "sharedServiceContextForDeveloperDir:error:",
        objects.text(developer),
    )
    if device_set:
        found = objects.require(service, "deviceSetWithPath:error:", objects.text(device_set))
    else:
        found = objects.require(service, "defaultDeviceSetWithError:")
    blank = objects.send(objects.named("NSUUID"), "alloc")
    key = objects.send(blank, "initWithUUIDString:", objects.text(udid))
    if not (device := objects.send(objects.send(found, "devicesByUDID"), "objectForKey:", key)):
        raise _Failure(f"CoreSimulator has no simulator {udid}.")
    name = objects.text(_PORT_NAME)
    return objects.require(device, "lookup:error:", name, returns=ctypes.c_uint32)


def main(developer: str, device_set: str, udid: str, orientation: str) -> int:
    try:
        port = _find_port(developer, device_set, udid)
        header = (_COPY_SEND_RIGHT, _MESSAGE.size, port, _MESSAGE_ID)
        message = _MESSAGE.pack(*header, _ORIENTATION_CHANGED_BY_HOST, 4, int(orientation))
        system = ctypes.CDLL("/usr/lib/libSystem.B.dylib")
        if code := system.mach_msg_send(ctypes.create_string_buffer(message)):
            raise _Failure(f"mach_msg_send failed with {code:#x}.")
    except _Failure as failure:
        sys.stderr.write(f"{failure}\n")
        return failure.code
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
