"""Which of this machine's files a confined browser may read."""

import contextlib
import glob
import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from simlease.drivers.files import temp_folder

# Each is named, because /etc, /opt, /var and /usr/local also hold secrets and users' data.
_SYSTEM = """
    /bin /sbin /lib /lib32 /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec
    /usr/share /usr/local/lib /usr/local/share/fonts /nix/store /gnu/store /sys/devices/system
    /etc/alternatives /etc/ld.so.cache /etc/localtime /etc/mime.types /etc/os-release
    /etc/fonts /var/cache/fontconfig
    /etc/hosts /etc/nsswitch.conf /etc/gai.conf /etc/resolv.conf /run/avahi-daemon
    /etc/ssl/certs /etc/ssl/cert.pem /etc/ca-certificates /usr/local/share/ca-certificates
    /etc/pki/ca-trust /etc/pki/tls/certs /etc/crypto-policies /var/lib/ca-certificates
    /etc/chromium /etc/chromium.d /etc/chromium-browser /etc/opt/chrome /etc/opt/chrome_for_testing
    /System/Library /System/Cryptexes /System/Volumes/Preboot /Library/Apple /Library/Fonts
    /Library/Preferences /Library/ColorSync /private/var/db/timezone /private/var/db/mds
    /private/var/db/dyld /Library/Keychains/System.keychain
"""
_KEY_FOLDERS = ("/etc/ssl/private", "/etc/pki/tls/private")
_PATH_VARIABLES = re.compile(r"LD_LIBRARY_PATH|FONTCONFIG_(?:FILE|PATH)|SSL_CERT_(?:FILE|DIR)")
_FONT_CONFIGS = ("fonts.conf", "local.conf", "conf.d/*.conf")
_FONT_PATH = re.compile(r"<(?:dir|include)\b[^>]*>\s*(/[^<]*?)\s*<")
_SCRIPT_PATH = re.compile(r"""(?<=")/[^"$]+(?=")|(?<=')/[^']+(?=')|(?<![\w}])/[\w./+-]+""")
# Every browser writes to what these flags name, so one holder could read another's traffic there.
_OUTPUT_FLAG = re.compile(r"\b(?:log|cache|dumps?|trace|user-data)\b")
_TEXT_BYTES = 64 << 10


class Readable(NamedTuple):
    paths: list[Path]
    hidden: list[Path]
    """Real paths of private folders. Only those of `paths` that are inside them may show."""


def readable(executable: Path, args: Sequence[str], env: Mapping[str, str], home: Path) -> Readable:
    """The system's files, the browser's own, and those that `args` and `env` name."""
    private = (home, os.path.expanduser("~"), temp_folder(), "/tmp", *_KEY_FOLDERS)
    hidden = {os.path.realpath(folder) for folder in private} - {"/"}
    named = [*_SYSTEM.split(), *_installation(executable), *_in_args(args), *_in_environment(env)]
    existing = {os.path.normpath(n) for n in named if n.startswith("/") and os.path.exists(n)}
    real = {path: os.path.realpath(path) for path in existing}
    wanted = {path for path in existing if real[path] != "/" and real[path] not in hidden}
    # A link inside a readable folder may lead out of it.
    wanted |= {real[path] for path in wanted if _is_inside(path, wanted, hidden)}
    paths = (path for path in wanted if not _is_inside(path, wanted, hidden))
    return Readable(sorted(map(Path, paths)), sorted(map(Path, hidden)))


def _is_inside(path: str, shown: Container[str], hidden: Container[str]) -> bool:
    """Whether the nearest folder above `path` that is shown or hidden is shown."""
    while path := path.rpartition("/")[0]:
        if path in hidden or path in shown:
            return path not in hidden
    return False


def _installation(executable: Path) -> Iterator[str]:
    """A browser's libraries are beside it, and a wrapper script names the browser that it runs."""
    programs = [executable.resolve()]
    if (text := _read_text(programs[0])).startswith("#!"):
        named = filter(os.path.isfile, _SCRIPT_PATH.findall(text))
        programs += [Path(name) for name in named if os.access(name, os.X_OK)]
    for program in programs:
        real = program.resolve()
        yield from (str(program), str(real))
        if bundles := [folder for folder in real.parents if folder.suffix == ".app"]:
            yield str(bundles[-1])
        elif any(real.parent.glob("*.pak")):  # Chromium's resources. A script's folder has none.
            yield str(real.parent)


def _in_args(args: Sequence[str]) -> Iterator[str]:
    for flag, _, value in (arg.partition("=") for arg in args):
        if not _OUTPUT_FLAG.search(flag):
            yield from (part.removeprefix("file://") for part in (value, *value.split(",")))


def _in_environment(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        if _PATH_VARIABLES.fullmatch(name):
            yield from value.split(":")
    yield from (f"{folder}/fonts" for folder in env.get("XDG_DATA_DIRS", "").split(":"))
    configs = [env.get("FONTCONFIG_FILE", "")]
    for folder in filter(None, ["/etc/fonts", *env.get("FONTCONFIG_PATH", "").split(":")]):
        for pattern in _FONT_CONFIGS:
            configs += glob.glob(os.path.join(glob.escape(folder), pattern))
    for config in filter(None, configs):
        yield from _FONT_PATH.findall(_read_text(Path(config)))


def _read_text(path: Path) -> str:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return os.fsdecode(file.read(_TEXT_BYTES).partition(b"\0")[0])
    return ""
