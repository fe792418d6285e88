"""This machine, as `status` describes it."""

import os

from simlease.contract.records import Host


def this_host() -> Host:
    system = os.uname()
    return Host(system.sysname.lower(), system.release, system.machine)
