"""The adb server. Clients find it in the state; its socket serves what simlease sends itself."""

import os
import time

from .world import fail, listen


def serve(world, port):
    try:
        listener = listen(port)
    except OSError:
        return fail("could not install *smartsocket* listener: Address already in use", 134)
    with world as state:
        usb = os.environ.get("ADB_USB") != "0"
        connections = {"links": {}, "forwards": [], "reverses": {}}
        state["servers"][port] = {"pid": os.getpid(), "usb": usb, **connections}
        world.claim(f"server-{port}")
    listener.settimeout(0.2)
    while world.exists():
        try:
            with listener.accept()[0] as client:
                client.settimeout(5)
                client.sendall(_answer(world, port, client.recv(1024).decode()[4:]))
        except OSError:
            continue
    return 0


def _answer(world, port, request):
    with world as state:
        if request == "host:version":
            return b"OKAY0004" + (b"0027" if world.fault("old-server") else b"0029")
        if request.startswith("host:emulator:"):
            serial = f"emulator-{int(request.rpartition(':')[2]) - 1}"
            if world.runs(serial):
                state["servers"][port]["links"].setdefault(serial, time.time())
            return b""
    return b"FAIL0014unknown host service"


def start_in_background(world, port):
    if os.fork() == 0:
        os.setsid()
        for fd in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
        # The server belongs to the user. It gets no HOME, so that a lab does not count it as a
        # leak.
        env = {name: value for name, value in os.environ.items() if name != "HOME"}
        adb = f"{world.sdk}/platform-tools/adb"
        os.execve(adb, [adb, "-P", str(port), "nodaemon", "server"], env)
    for _ in range(1000):
        if world.runs(f"server-{port}"):
            return
        time.sleep(0.01)
