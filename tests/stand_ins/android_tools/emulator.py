"""The emulator: a process that holds two ports, and the console that `adb emu` talks to."""

import os
import time

from .world import World, blank_disk, fail, listen, read, write

VALUES = ("-avd", "-port", "-gpu", "-feature", "-snapshot", "-crash-report-mode")
SWITCHES = (
    *("-no-snapshot-save", "-no-snapshot-load", "-wipe-data"),
    *("-no-window", "-no-audio", "-no-boot-anim", "-no-metrics"),
)
RECENT = ("-no-metrics", "-crash-report-mode")
BOOT_S = 0.05


def main(args):
    world = World()
    world.log("emulator", *args)
    with world:
        old, no_kvm = world.fault("old-emulator"), world.fault("no-kvm")
    known = [flag for flag in VALUES + SWITCHES if not (old and flag in RECENT)]
    if args == ["-help"]:
        print("Android Emulator usage: emulator [options] [-qemu args]\n  options:")
        print("\n".join(f"    {flag}    an option" for flag in known))
        return 0
    if args == ["-accel-check"]:
        print(
            "accel:\n" + ("8\n/dev/kvm is not found" if no_kvm else "0\nKVM is usable") + "\naccel"
        )
        return 8 if no_kvm else 0
    options, words = {}, iter(args)
    for flag in words:
        if flag not in known:
            return fail(f"unknown option: {flag}\nplease use -help for a list of valid options")
        options[flag] = next(words) if flag in VALUES else True
    avd = _read_ini(f"{os.environ['ANDROID_AVD_HOME']}/{options['-avd']}.ini").get("path")
    if not os.path.exists(f"{avd}/config.ini"):
        return fail(f"ERROR   | Unknown AVD name [{options['-avd']}], use -list-avds.")
    if no_kvm:
        return fail("ERROR   | x86_64 emulation currently requires hardware acceleration!")
    if os.path.exists(f"{avd}/multiinstance.lock"):
        return fail("ERROR   | Running multiple emulators with the same AVD is experimental.")
    port = int(options["-port"])
    try:
        held = [listen(port), listen(port + 1)]
    except OSError:
        return fail("ERROR   | It seems too many emulator instances are running on this machine.")
    write(f"{avd}/multiinstance.lock", os.getpid())
    if options.get("-crash-report-mode") == "never":
        _delete_crash_dumps(world)
    from .console import serve  # Only here, since adb imports this file and sockets are slow.

    serve(held[0], f"emulator-{port}", console)
    _boot(world, avd, port, options)
    return world.hang()


def _read_ini(path):
    if not os.path.exists(path):
        return {}
    with open(path) as file:
        return dict(line.rstrip("\n").split("=", 1) for line in file)


def _delete_crash_dumps(world):
    """By default all the emulators of a user share one database, whatever TMPDIR is."""
    database = os.environ.get("ANDROID_EMU_CRASH_REPORTING_DATABASE", f"{world.folder}/crashes")
    for name in os.listdir(database) if os.path.isdir(database) else ():
        os.unlink(f"{database}/{name}")


def _boot(world, avd, port, options):
    serial = f"emulator-{port}"
    with world as state:
        if "-wipe-data" in options or not os.path.exists(f"{avd}/userdata"):
            write(f"{avd}/userdata", blank_disk())
        guest = {"avd": avd, "pid": os.getpid(), "props": {}, "up_at": time.time() + BOOT_S}
        config = _read_ini(f"{avd}/config.ini")
        has_gpu = config["hw.gpu.enabled"] == "yes" or "-gpu" in options
        if not has_gpu and "android-36" in config["image.sysdir.1"]:
            guest["props"]["sys.boot_completed"] = ""
        # Android's own apps use Vulkan where they find it.
        guest["vulkan"] = options.get("-gpu") == "host" and options.get("-feature") != "-Vulkan"
        guest["props"]["stand_in.work_after_boot"] = "running"
        # A snapshot that does not load at launch gives a cold boot of the disk as it is.
        if "-snapshot" in options and not world.fault("launch-ignores-snapshot"):
            _load(guest, options["-snapshot"])
        state["emulators"][serial] = guest
        world.claim(serial)
        for server in state["servers"].values():
            drop(server, serial)
        # It announces itself once.
        if server := state["servers"].get(int(os.environ["ANDROID_ADB_SERVER_PORT"])):
            server["links"][serial] = time.time()


def drop(server, serial):
    """End a server's connection to a device, and with it the streams and the forwards."""
    server["links"].pop(serial, None)
    server["reverses"].pop(serial, None)
    server["forwards"] = [row for row in server["forwards"] if row[0] != serial]


def _identity(avd):
    """A snapshot does not load in a renamed AVD, or once its files have other times."""
    return os.path.basename(avd), os.stat(f"{avd}/userdata.img").st_mtime_ns


def _load(guest, tag):
    path = f"{guest['avd']}/snapshots/{tag}/ram.bin"
    if not os.path.exists(path):
        return False
    props, disk, identity = read(path)
    if identity != _identity(guest["avd"]):
        return False
    guest["props"], guest["unwritten"] = props, {}
    write(f"{guest['avd']}/userdata", disk)
    return True


def console(world, guest, words):
    """The reply's lines, or None for a command that the stand-in does not know."""
    avd = guest["avd"]
    match words:
        case ["avd", "path"]:
            return ["/elsewhere/other.avd" if world.fault("foreign-console") else avd, "OK"]
        case ["avd", "name"]:
            return [os.path.basename(avd)[:-4], "OK"]
        case ["avd", "snapshot", "save", tag]:
            if world.fault("save-ko") or guest["vulkan"]:
                return ["KO: Snapshot save is skipped. Reason: UNSUPPORTED_VK_APP"]
            os.makedirs(f"{avd}/snapshots/{tag}", exist_ok=True)
            saved = guest["props"], read(f"{avd}/userdata"), _identity(avd)
            write(f"{avd}/snapshots/{tag}/ram.bin", saved)
            return ["OK"]
        case ["avd", "snapshot", "list"]:
            tags = os.listdir(f"{avd}/snapshots") if os.path.isdir(f"{avd}/snapshots") else []
            if not tags:
                return ["There is no snapshot available.", "OK"]
            rows = [f"--        {tag}     138M 2026-01-01 10:00:00   00:00:40.000" for tag in tags]
            head = "ID        TAG                 VM SIZE                DATE       VM CLOCK"
            return ["List of snapshots present on all disks:", head, *rows, "OK"]
        case ["avd", "snapshot", "load", tag]:
            if world.fault("load-does-nothing"):
                return ["OK"]
            if world.fault("load-cold-boots"):
                guest["props"] = {}
            elif world.fault("load-ko") or not _load(guest, tag):
                return ["KO: Snapshot load failure: snapshot doesn't exist"]
            guest["up_at"] = time.time() + BOOT_S
            return ["OK"]
        case ["kill"]:
            os.unlink(f"{avd}/multiinstance.lock")
            return ["OK: killing emulator, bye bye", "OK"]
        case ["geo", "fix", *place]:
            guest["place"] = place
            return ["OK"]
        case ["rotate"]:
            return ["OK"]
    return None
