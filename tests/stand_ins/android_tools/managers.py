"""avdmanager and sdkmanager."""

import os
import sys

from .world import World, fail

PROFILES = [
    ("automotive_1024p_landscape", "Automotive (1024p landscape)", "android-automotive-playstore"),
    ("medium_phone", "Medium Phone", None),
    ("Nexus 9", "Nexus 9", None),
    ("pixel_2", "Pixel 2", None),
    ("pixel_8", "Pixel 8", None),
    ("pixel_8_pro", "Pixel 8 Pro", None),
    ("pixel_tablet", "Pixel Tablet", None),
    ("tv_1080p", "Television (1080p)", "android-tv"),
    ("wearos_small_round", "Wear OS Small Round", "android-wear"),
]
PROGRESS = "Loading local repository...\r[=========      ] 25% Loading local repository...\r"


def avdmanager(args):
    world = World()
    world.log("avdmanager", *args)
    with world:
        no_java, does_nothing = world.fault("no-java"), world.fault("create-does-nothing")
        if world.fault("no-java-on-path"):
            no_java = not os.path.exists(f"{os.environ.get('JAVA_HOME')}/bin/java")
    if no_java:
        return fail(
            "ERROR: JAVA_HOME is not set and no 'java' command could be found in your PATH."
        )
    match args:
        case ["list", "device"]:
            blocks = [
                f'id: {number} or "{id_}"\n    Name: {name}\n    OEM : Google\n'
                + (f"    Tag : {tag}\n" if tag else "")
                for number, (id_, name, tag) in enumerate(PROFILES)
            ]
            print(f"{PROGRESS}Available devices definitions:\n" + "---------\n".join(blocks))
        case ["list", "avd"]:
            _list_avds(os.environ["ANDROID_AVD_HOME"])
        case ["create", "avd", "-n", name, "-k", package, "-d", profile]:
            return 0 if does_nothing else _create(world, name, package, profile)
        case _:
            return world.unknown("avdmanager", *args)
    return 0


def _list_avds(home):
    print("Available Android Virtual Devices:")
    for name in (entry[:-4] for entry in os.listdir(home) if entry.endswith(".ini")):
        if not os.path.exists(f"{home}/{name}.avd/config.ini"):
            print("\nThe following Android Virtual Devices could not be loaded:")
        print(f"    Name: {name}\n    Path: {home}/{name}.avd")


def _create(world, name, package, profile):
    home, image = os.environ["ANDROID_AVD_HOME"], package.replace(";", "/")
    if not os.path.isdir(home):
        return world.unknown("avdmanager would fall back on the user's own AVD home")
    if not os.path.isdir(f"{world.sdk}/{image}"):
        return fail("Error: Package path is not valid. Valid system image paths are:\nnull")
    if profile not in [id_ for id_, _, _ in PROFILES]:
        return fail(f"Error: No device found matching --device {profile}.")
    if os.path.exists(f"{home}/{name}.ini"):
        return fail(f"Error: Android Virtual Device '{name}' already exists.")
    print("Do you wish to create a custom hardware profile? [no] ", end="", flush=True)
    if sys.stdin.readline() != "no\n":
        return fail("Exception in thread main java.lang.StringIndexOutOfBoundsException")
    platform = package.split(";")[1]
    os.mkdir(f"{home}/{name}.avd")
    with open(f"{home}/{name}.avd/config.ini", "w") as file:
        file.write(f"hw.device.name={profile}\nhw.ramSize=2048\nimage.sysdir.1={image}/\n")
        file.write("hw.gpu.enabled=no\nhw.gpu.mode=auto\n")
    open(f"{home}/{name}.avd/userdata.img", "w").close()
    with open(f"{home}/{name}.ini", "w") as file:
        target = "android-0" if "." in platform else platform
        file.write(f"avd.ini.encoding=UTF-8\npath={home}/{name}.avd\ntarget={target}\n")
    return 0


def sdkmanager(args):
    world = World()
    world.log("sdkmanager", *args)
    if args[:-2] == [f"--sdk_root={world.sdk}"] and args[1] in ("--install", "--uninstall"):
        from . import downloads

        return getattr(downloads, args[1].removeprefix("--"))(world, args[2])
    if args != ["--list_installed"]:
        return world.unknown("sdkmanager", *args)
    print(f"{PROGRESS}Installed packages:\n  Path | Version | Description | Location")
    for folder, _, files in os.walk(f"{world.sdk}/system-images"):
        if "package.xml" in files:
            path = os.path.relpath(folder, world.sdk)
            print(f"  {path.replace('/', ';')} | 1 | System Image | {path}")
    return 0
