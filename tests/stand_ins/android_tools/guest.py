"""A device's shell. A new command is one more case in `Guest.run`."""

import base64
import os

from .world import read, write

PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d49444154789c6360606060000000050001a5f645400000000049454e44ae426082"
)
DISPLAYS = b"[Warning] Multiple displays were found, but no display id was specified!\n"
KEYBOARD = "com.callstack.agentdevice.imehelper/.TestInputMethodService"
SCREEN = (
    '<hierarchy><node class="android.widget.FrameLayout" package="{0}" enabled="true" '
    'visible-to-user="true" bounds="[0,0][1080,1920]">'
    '<node text="Welcome to {0}" resource-id="{0}:id/welcome" class="android.widget.Button" '
    'package="{0}" clickable="true" enabled="true" visible-to-user="true" '
    'bounds="[100,200][500,300]"/></node></hierarchy>'
)


class Guest:
    """An emulator's disk is a file in its AVD, and a phone's is part of the state."""

    def __init__(self, world, record):
        self._world, self._record = world, record
        self._file = f"{record['avd']}/userdata" if "avd" in record else None
        self.disk = read(self._file) if self._file else record["disk"]

    def save(self):
        if self._file:
            write(self._file, self.disk)

    def run(self, words):
        """(exit code, stdout), or None for a command that the stand-in does not know."""
        fault, files, packages = self._world.fault, self.disk["files"], self.disk["packages"]
        match words:
            case ["getprop", name]:
                return 0, self._props().get(name, "") + "\n"
            case ["setprop", name, value] if name.startswith("debug."):
                self._record["props"][name] = value
            case ["pm", *_] if fault("no-package-manager"):
                return 0, "Error: Could not access the Package Manager.  Is the system running?\n"
            case ["pm", "path", name]:
                found = name == "android" or name in packages
                return (0, f"package:/data/app/{name}.apk\n") if found else (1, "")
            case ["pm", "list", "packages", *options] if set(options) <= {"-3", "--user", "0"}:
                if fault("package-list-fails"):
                    return 0, "Error: java.lang.SecurityException: no access to the user\n"
                return 0, "".join(f"package:{name}\r\n" for name in packages)
            case ["pm", "uninstall", "--user", "0", name] | ["pm", "uninstall", name]:
                if name not in packages or fault("admin-app"):
                    return 0, "Failure [DELETE_FAILED_DEVICE_POLICY_MANAGER]\n"
                if not fault("uninstall-does-nothing"):
                    packages.remove(name)
                return 0, "Success\n"
            case ["am", "get-current-user"]:
                return 0, f"{self._record.get('user', 0)}\n"
            case ["am", "wait-for-broadcast-idle"]:
                if fault("never-idle"):
                    return 255, "Unknown command: wait-for-broadcast-idle\n"
                self._record["props"]["stand_in.work_after_boot"] = "done"
                return 0, "All broadcast queues are idle!\n"
            case ["settings", "put", "global", name, value]:
                # Android writes it later, so `sync` misses it and a kill loses it.
                self._record.setdefault("unwritten", {})[name] = value
            case ["settings", "get", "global", name]:
                known = self.disk.get("settings", {}) | self._record.get("unwritten", {})
                return 0, f"{known.get(name, 'null')}\n"
            case ["reboot", "-p"] if self._file:
                if not fault("never-powers-off"):
                    self.disk.setdefault("settings", {}).update(self._record.get("unwritten", {}))
                    self.save()
                    self._file = None
                    os.unlink(f"{self._record['avd']}/multiinstance.lock")
                    os.kill(self._record["pid"], 15)
                return 255, ""
            case ["dumpsys", "account"]:
                count = self._record.get("accounts", 0)
                return 0, f"User UserInfo{{0:Owner:c13}}:\n  Accounts: {count}\n"
            case ["screencap", "-p"]:
                return 0, b"Capturing failed.\n" if fault("screencap") else DISPLAYS + PNG
            case ["echo", *text, ">", path]:
                files[path] = " ".join(text).encode() + b"\n"
            case ["echo", *text]:
                return 0, " ".join(text) + "\n"
            case ["touch", path]:
                files.setdefault(path, b"")
            case ["cat", path]:
                return (0, files[path]) if path in files else (1, "")
            case ["ls", path]:
                return (0, f"{path}\n") if path in files else (1, "")
            case ["test", "-e" | "-f", path]:
                return int(path not in files), ""
            case ["wm", "size"]:
                return 0, f"Physical size: {self._record.get('size', '1080x2400')}\n"
            case ["settings", "get", "system", name]:
                return 0, f"{self.disk.get('system', {}).get(name, 'null')}\n"
            case ["settings", "put", "system", *_] if fault("settings-refused"):
                return 0, "java.lang.SecurityException: not granted WRITE_SETTINGS\n"
            case ["settings", "put", "system", name, value]:
                self.disk.setdefault("system", {})[name] = value
            case ["settings", "delete", "system", name]:
                self.disk.get("system", {}).pop(name, None)
            case ["exit", code]:
                return int(code), ""
            case ["sync"] | ["true"] | ["input", *_]:
                pass
            case _:
                return self._run_for_agent_device(words)
        return 0, ""

    def _run_for_agent_device(self, words):
        settings = self._record.setdefault("settings", {"default_input_method": "stock/.Keyboard"})
        match words:
            case ["am", "start", "-W", *_, "-p", name]:
                self._record["foreground"] = name
                return 0, "Status: ok\n"
            case ["am", "instrument", "-w", *_]:
                return 0, _snapshot(self._record.get("foreground", "launcher"))
            case ["ime", "list", *_]:
                return 0, f"{KEYBOARD}\n"
            case ["ime", "set", name]:
                settings["default_input_method"] = name
            case ["settings", "get", "secure", name]:
                return 0, f"{settings.get(name, 'null')}\n"
            case ["settings", "put", "secure", name, value]:
                settings[name] = value
            case ["settings", "delete", "secure", name]:
                settings.pop(name, None)
            case ["am", "force-stop", _]:
                pass
            case ["pidof", _, "||", "echo", word]:
                return 0, f"{word}\n"
            case ["cmd", "package", "has-feature", _]:
                return 1, "false\n"
            case (
                ["ime", "enable" | "disable", _]
                | ["pm", "list", "features"]
                | ["cmd", "package", "list", "packages", "--show-versioncode", _]
                | ["cmd", "clipboard", "get", "text"]
                | ["dumpsys", "display" | "gfxinfo" | "window" | "activity" | "input_method", *_]
            ):
                pass
            case _:
                return None
        return 0, ""

    def _props(self):
        fault = self._world.fault
        return {
            "sys.boot_completed": "" if fault("boot-incomplete") else "1",
            "init.svc.bootanim": "running" if fault("boot-animation") else "stopped",
            "ro.boot.qemu.avd_name": os.path.basename(self._record.get("avd", ""))[:-4],
            **self._record["props"],
        }


def _snapshot(package):
    """As agent-device's snapshot helper reports a screen."""
    about = [
        "agentDeviceProtocol=android-snapshot-helper-v1",
        "helperApiVersion=2",
        "outputFormat=uiautomator-xml",
    ]
    payload = base64.b64encode(SCREEN.format(package).encode()).decode()
    status = [*about, "chunkIndex=0", "chunkCount=1", f"payloadBase64={payload}"]
    lines = [
        *(f"STATUS: {line}" for line in status),
        "STATUS_CODE: 1",
        *(f"RESULT: {line}" for line in [*about, "ok=true"]),
        "CODE: 0",
    ]
    return "".join(f"INSTRUMENTATION_{line}\n" for line in lines)
