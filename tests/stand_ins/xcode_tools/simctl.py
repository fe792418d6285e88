"""simctl, always with a device set."""

import json
import os
import sys

from xcode_tools import first_boot
from xcode_tools.world import PNG, Failure, Hang, Unknown, bundle_id, with_fault

_NOISE = "Install Started\nInstall Failed: Code=3 UserInfo={AuthorizationErrorCode=-60007}"


def _error(code, text, domain="com.apple.CoreSimulator.SimError"):
    head = f"An error was encountered processing the command (domain={domain}, code={code}):"
    return Failure(code % 256, f"{head}\n{text}")


def _paths():
    """Imported late, because most calls do not need it and every call pays for its imports."""
    from xcode_tools import stored_paths

    return stored_paths


def _launchd():
    from xcode_tools import launchd

    return launchd


class Simctl:
    def __init__(self, state, folder):
        self.state, self.folder = state, folder
        self.devices = self._set(folder)

    def call(self, verb, args):
        with_fault(self.state, verb, lambda fault: self._do([verb, *args], fault))

    def _set(self, folder):
        if not os.path.isdir(folder):
            raise Failure(1, f"Provided set path does not exist: {folder}")
        return self.state["sets"].setdefault(folder, {})

    def _device(self, udid, state=None, doing="lookup"):
        if udid not in self.devices:
            raise Failure(148, f"Invalid device: {udid}")
        device = self.devices[udid]
        if state not in (None, device["state"]):
            raise _error(405, f"Unable to {doing} in current state: {device['state']}")
        return device

    def _add(self, folder, **fields):
        digits = os.urandom(16).hex().upper()
        udid = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
        self._set(folder)[udid] = {**fields, "udid": udid, "state": "Shutdown"}
        os.makedirs(os.path.join(folder, udid, "data"))
        print(udid)
        return udid

    def _data(self, udid):
        return os.path.join(self.folder, udid, "data")

    def _remove_data(self, udid):
        """Its log folder stays."""
        import shutil

        shutil.rmtree(os.path.join(self.folder, udid), ignore_errors=True)

    def _do(self, call, fault):
        if fault == "full":
            raise _error(28, "No space left on device", "NSPOSIXErrorDomain")
        match call:
            case ["list", "-j", *keys] if keys in ([], ["devices"]):
                self._list(keys, fault)
            case ["list", "devices", term]:
                for each in self.devices.values():
                    if term in (line := "{name} ({udid}) ({state})".format(**each)):
                        print(f"    {line}")
            case ["create", name, model, runtime]:
                self._create(name, model, runtime)
            case ["clone", udid, name, *target] if len(target) < 2:
                source = self._device(udid, "Shutdown", "clone device")
                folder = target[0] if target else self.folder
                clone = self._add(folder, **{**source, "name": name})
                _paths().clone(self._data(udid), os.path.join(folder, clone, "data"))
            case ["boot", udid]:
                self._boot(self._device(udid, "Shutdown", "boot device"), fault)
            case ["bootstatus", udid, *flags] if flags in ([], ["-b"]):
                self._bootstatus(self._device(udid), flags, fault)
            case ["shutdown", udid]:
                if self._device(udid)["state"] == "Shutdown":
                    raise _error(405, "Unable to shutdown device in current state: Shutdown")
                self.devices[udid]["state"] = "Shutdown"
                first_boot.end(self.devices[udid])
                _paths().save_contents(self._data(udid), self.devices[udid])
            case ["erase", udid]:
                device = self._device(udid, "Shutdown", "erase contents and settings")
                device.update(apps=[], migrated=False)
                self._remove_data(udid)
                os.makedirs(os.path.join(self.folder, udid, "data"))
            case ["delete", udid]:
                self._device(udid, "Shutdown", "delete device")
                del self.devices[udid]
                self._remove_data(udid)
            case ["help", *_]:
                print("usage: simctl [--set <path>] <subcommand> ...")
            case [verb, udid, *rest]:
                self._use([verb, *rest], self._device(udid, "Booted"))
            case _:
                raise Unknown

    def _use(self, call, device):
        match call:
            case ["listapps"]:
                if device["lag"]:
                    device["lag"] -= 1
                    raise _error(1, "The installer is not running.", "IXErrorDomain")
                apps = ["com.apple.mobilesafari", *device["apps"]]
                print("{", *(f'    "{app}" = {{ }};' for app in apps), "}", sep="\n")
            case ["install", path]:
                device["apps"] = sorted({*device["apps"], bundle_id(path)})
            case ["uninstall", app]:
                device["apps"] = [other for other in device["apps"] if other != app]
            case ["launch" | "terminate" | "get_app_container" | "appinfo", app, *_]:
                if app not in ("com.apple.mobilesafari", *device["apps"]):
                    raise _error(2, "No such file or directory", "NSPOSIXErrorDomain")
                print(f"{app}: 4242")
            case ["getenv", "SIMULATOR_UDID"]:
                print(device["udid"])
            case ["openurl", url] if url.startswith("http://localhost:"):
                _connect_as_safari(int(url.split(":")[2].partition("/")[0]))
            case ["openurl", _]:
                pass
            case ["spawn", "defaults", "write", domain, key, value]:
                _paths().defaults(self._data(device["udid"]), {f"{domain}, {key}": value})
            case ["spawn", "defaults", "read", domain, key]:
                defaults = _paths().defaults(self._data(device["udid"]))
                if (pair := f"{domain}, {key}") not in defaults:
                    raise Failure(1, f"The domain/default pair of ({pair}) does not exist")
                print(defaults[pair])
            case ["spawn", "launchctl", "print-disabled", "system"]:
                _launchd().print_disabled(device)
            case ["spawn", "log", "stream", *_]:
                print("Filtering the log data", flush=True)
                raise Hang
            case ["io", "screenshot", *flags, "-"] if flags in ([], ["--type=png"]):
                sys.stdout.buffer.write(PNG)
            case ["io", "screenshot", *flags, path] if flags in ([], ["--type=png"]):
                with open(path, "wb") as file:
                    file.write(PNG)
            case _:
                raise Unknown

    def _list(self, keys, fault):
        installed = {runtime["identifier"] for runtime in self.state["runtimes"]}
        devices = {runtime: [] for runtime in installed}
        for device in () if fault == "empty" else self.devices.values():
            row = {key: device[key] for key in ("udid", "name", "state", "deviceTypeIdentifier")}
            row["isAvailable"] = device["runtime"] in installed
            if not row["isAvailable"]:
                row["availabilityError"] = "runtime profile not found"
            devices.setdefault(device["runtime"], []).append(row)
        listing = {"devices": devices}
        if not keys:
            listing |= {key: self.state[key] for key in ("devicetypes", "runtimes")} | {"pairs": {}}
        text = json.dumps(listing, indent=2)
        print(_NOISE, text[: len(text) // 2] if fault == "cut" else text, sep="\n")

    def _create(self, name, model, runtime):
        if all(known["identifier"] != model for known in self.state["devicetypes"]):
            raise Failure(145, f"Invalid device type: {model}")
        found = [known for known in self.state["runtimes"] if known["identifier"] == runtime]
        if not found:
            raise Failure(145, f"Invalid runtime: {runtime}")
        if all(known["identifier"] != model for known in found[0]["supportedDeviceTypes"]):
            raise _error(403, "Incompatible device")
        fresh = {"apps": [], "migrated": False, "lag": 0}
        self._add(self.folder, name=name, deviceTypeIdentifier=model, runtime=runtime, **fresh)

    def _boot(self, device, fault):
        if fault == "timeout":
            raise _error(60, "launchd failed to respond.", "NSPOSIXErrorDomain")
        if not os.path.isdir(os.path.join(self.folder, device["udid"])):
            raise _error(404, "Unable to boot device because it cannot be located on disk.")
        data = self._data(device["udid"])
        if not device["migrated"]:
            device.update(_paths().contents(data))
        if not _paths().boot(data, device["udid"]):
            raise _error(2, "No such file or directory", "NSPOSIXErrorDomain")
        if "launchd" in self.state:
            _launchd().boot(self.state["launchd"], device, fault)
        device.update(state="Booted", lag=self.state["installer_lag"], settled=False)

    def _bootstatus(self, device, flags, fault):
        if device["state"] == "Shutdown":
            if not flags:
                raise Hang
            self._boot(device, None)
        print(f"Monitoring boot status for {device['name']} ({device['udid']}).")
        if device.get("settled"):
            print("Device already booted, nothing to do.")
            return
        device["settled"] = True
        print("[2026-01-01 00:00:01 +0000] Status=1, isTerminal=NO, Elapsed=00:01.")
        print("\tWaiting on BackBoard\n")
        failed = fault == "migration"
        status, label = (3, "Data Migration Failed") if failed else (4294967295, "Finished")
        print(f"[2026-01-01 00:00:02 +0000] Status={status}, isTerminal=YES, Elapsed=00:02.")
        print(f"\t{label}")
        if not (failed or device["migrated"]):
            device["migrated"] = True
            self.state["first_boots"] += 1
            if seconds := self.state["first_boot_work_s"]:
                device["launchd_sim"] = first_boot.begin(self._data(device["udid"]), seconds)


def _connect_as_safari(port):
    """openurl succeeds whether or not the page loads."""
    import socket

    with socket.socket() as connection:
        connection.connect_ex(("127.0.0.1", port))
