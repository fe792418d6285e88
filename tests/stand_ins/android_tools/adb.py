"""The adb client."""

import os
import sys
import time

from . import server as servers
from .emulator import BOOT_S, drop
from .guest import Guest
from .world import World, fail


def main(args):
    world = World()
    world.log("adb", *args)
    options = {
        "-P": os.environ.get("ANDROID_ADB_SERVER_PORT", "5037"),
        "-s": os.environ.get("ANDROID_SERIAL"),
        "-H": "localhost",
    }
    while len(args) > 1 and args[0] in options:
        options[args[0]], args = args[1], args[2:]
    port, serial = int(options["-P"]), options["-s"]
    if args == ["version"]:
        print("Android Debug Bridge version 1.0.41\nVersion 35.0.2-12147458")
        return 0
    if args == ["nodaemon", "server"]:
        return servers.serve(world, port)
    if args[:1] == ["emu"]:
        from .console import adb_emu  # Only here, since sockets are slow to import.

        return adb_emu(serial, args[1:])
    if not world.runs(f"server-{port}"):
        if options["-H"] != "localhost":
            return fail("* cannot start server on remote host\nadb: cannot connect to daemon")
        print(f"* daemon not running; starting now at tcp:{port}", file=sys.stderr)
        servers.start_in_background(world, port)
    if args[:1] == ["wait-for-device"]:
        args = args[1:] or ["start-server"]
    with world as state:
        outcome = _call(world, state["servers"][port], serial, args)
    return outcome() if callable(outcome) else outcome


def _devices(world, server):
    """Each device's record and state, by serial."""
    found = {}
    for serial, record in world.state["emulators"].items():
        if serial in server["links"] and world.runs(serial):
            offline = time.time() < record["up_at"] or world.fault("offline")
            found[serial] = record, "offline" if offline else "device"
    for serial, record in world.state["phones"].items() if server["usb"] else ():
        if record.get("network") and serial not in server["links"]:
            continue
        if record.get("network") and server["links"][serial] < record["joined_at"]:
            found[serial] = record, "offline"  # The link is to a phone that has left.
        elif record["state"]:
            server["links"].setdefault(serial, time.time())
            found[serial] = record, record["state"]
    return found


def _call(world, server, serial, args):
    """An exit code, or a function that gives one once the state is unlocked."""
    if world.fault("adb-hangs"):
        return world.hang
    if world.fault("adb-fails"):
        return fail("adb: protocol fault (couldn't read status): Connection reset by peer")
    devices = _devices(world, server)
    match args:
        case ["start-server"]:
            return 0
        case ["devices"] | ["devices", "-l"]:
            print("List of devices attached")
            for name, (record, state) in devices.items():
                usb = "" if "avd" in record else "usb:1-1 "
                print(f"{name:22} {state} {usb}model:Pixel_8 transport_id:1")
            return 0
        case ["connect", address]:
            if address in devices:
                print(f"already connected to {address}")
            elif world.state["phones"].get(address, {}).get("state"):
                server["links"][address] = time.time()
                print(f"connected to {address}")
            else:
                print(f"failed to connect to '{address}': Connection refused")
            return 0
        case ["disconnect", address]:
            drop(server, address)
            return 0
        case ["forward", "--list"]:
            print("\n".join(" ".join(row) for row in server["forwards"]))
            return 0
    if serial is None and len(devices) == 1:
        [serial] = devices
    if serial not in devices:
        return fail(f"adb: device '{serial}' not found")
    record, state = devices[serial]
    if args == ["reconnect"]:
        drop(server, serial)
        if record.get("allowed-once"):
            record["state"] = "unauthorized"
        print(f"reconnecting {serial} [{state}]")
        return 0
    if state != "device":
        return fail(f"adb: device {state}")
    guest = Guest(world, record)
    outcome = _on_device(world, server, serial, record, guest, args)
    guest.save()
    return outcome


def _on_device(world, server, serial, record, guest, args):
    plain = [arg for arg in args if not arg.startswith("-")]
    match args:
        case ["shell", line] if line.startswith("toybox nc -w 5 127.0.0.1 "):
            return _connect(server["reverses"].get(serial, {}).get(f"tcp:{line.split()[-1]}"))
        case ["shell" | "exec-out", *words] if words:
            return _shell(world, guest, " ".join(words))
        case ["uninstall", name]:
            return _shell(world, guest, f"pm uninstall {name}")
        case ["install", *_, apk] if apk.endswith(".apk"):
            if not os.path.isfile(apk):
                return fail(f"adb: failed to stat {apk}: No such file or directory")
            # An app is named after its file.
            if (name := os.path.basename(apk)[:-4]) not in guest.disk["packages"]:
                guest.disk["packages"].append(name)
            print("Performing Streamed Install\nSuccess")
        case ["push", *_] if len(plain) == 3:
            if not os.path.isfile(plain[1]):
                return fail(f"adb: error: cannot stat '{plain[1]}': No such file or directory")
            target = plain[2] + (os.path.basename(plain[1]) if plain[2].endswith("/") else "")
            with open(plain[1], "rb") as file:
                guest.disk["files"][target] = file.read()
        case ["pull", *_] if len(plain) in (2, 3):
            if plain[1] not in guest.disk["files"]:
                return fail(f"adb: error: failed to stat remote object '{plain[1]}'")
            target = [*plain, "."][2]
            if os.path.isdir(target):
                target = os.path.join(target, os.path.basename(plain[1]))
            with open(target, "wb") as file:
                file.write(guest.disk["files"][plain[1]])
        case ["forward", "--remove", local]:
            server["forwards"] = [row for row in server["forwards"] if row[1] != local]
        case ["forward", local, remote]:
            server["forwards"].append((serial, local, remote))
        case ["reverse", "--list"]:
            for remote, local in server["reverses"].get(serial, {}).items():
                print("host-19" if "avd" in record else "UsbFfs", remote, local)
            print()
        case ["reverse", remote, local] if not remote.startswith("-"):
            if world.fault("device-port-in-use"):
                return fail("adb: error: cannot bind listener: Address already in use")
            server["reverses"].setdefault(serial, {})[remote] = local
        case ["get-state"] | ["get-serialno"]:
            print("device" if args == ["get-state"] else serial)
        case ["reboot"]:
            drop(server, serial)
            if "avd" in record:
                record.update(props={}, up_at=time.time() + BOOT_S)
        case ["logcat", *options]:
            print("--------- beginning of main", flush=True)
            if "-d" not in options:
                world.log("following", serial)
                return lambda: _follow(world, server["pid"], serial, server["links"][serial])
        case _:
            return world.unknown("adb", *args)
    return 0


def _connect(local):
    """A connection to a port of the device, which only a reverse forward listens on."""
    import socket

    if local is None:
        return fail("nc: connect: Connection refused")
    with socket.socket() as connection:
        connection.connect_ex(("127.0.0.1", int(local.removeprefix("tcp:"))))
    return 0


def _shell(world, guest, script):
    code = 0
    for command in script.split(";"):
        if (result := guest.run(command.split())) is None:
            return world.unknown("adb", "shell", command)
        code, output = result
        sys.stdout.buffer.write(output if isinstance(output, bytes) else output.encode())
    return code


def _follow(world, server_pid, serial, link):
    """A stream lasts as long as the connection that it was opened on."""
    while world.exists():
        with world as state:
            links = [s["links"] for s in state["servers"].values() if s["pid"] == server_pid]
        if not links or links[0].get(serial) != link:
            break
        time.sleep(0.05)
    return 0
