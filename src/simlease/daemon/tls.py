"""The certificate of the TCP port: the operator's, or one that is made once and kept."""

import contextlib
import datetime
import ipaddress
import logging
import os
import socket
import ssl
from pathlib import Path
from typing import NamedTuple

import psutil

from simlease.config.settings import Http
from simlease.config.urls import is_loopback, parse_url, pin_of
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Finding
from simlease.system.private_files import write_private

_log = logging.getLogger(__name__)

CERTIFICATE_FILE = "tls-cert.pem"
KEY_FILE = "tls-key.pem"

# Every client has pinned it, so it is not made to be renewed.
_LIFETIME = datetime.timedelta(days=30 * 365)
_EXPIRY_WARNING = datetime.timedelta(days=14)
_DATE = "%Y-%m-%d at %H:%M UTC"
_PAIR_HINT = "http.tlsCert and http.tlsKey name PEM files that match; the key has no password."
_VIRTUAL_INTERFACES = ("docker", "br-", "veth", "virbr", "bridge", "vmnet")


class OwnCertificate(NamedTuple):
    context: ssl.SSLContext
    pin: str


class OperatorCertificate:
    """The files that http.tlsCert and http.tlsKey name, read again whenever they have changed."""

    pin = None
    """It is not pinned, because it gets renewed and a certificate authority signs it."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self._certificate, self._key = certificate, key
        self._problem: str | None = None
        self._load()

    @property
    def context(self) -> ssl.SSLContext:
        """For one new connection. Files that cannot be used leave the last good pair in place."""
        if self._file_versions() != self._seen:
            self._reload()
        return self._context

    def findings(self, now: datetime.datetime) -> list[Finding]:
        # A problem may have passed without a change to the files.
        if self._problem or self._file_versions() != self._seen:
            self._reload()
        findings = [self._expiry(now)]
        if self._problem:
            findings.append(
                Finding(kind="tls", severity="warning", message=self._problem, hint=_PAIR_HINT)
            )
        return findings

    def _load(self) -> None:
        self._seen = self._file_versions()  # First, so that a write during the load is noticed.
        self._context = _context(self._certificate, self._key, fix=_PAIR_HINT)
        self._validity = _validity(self._certificate)

    def _reload(self) -> None:
        try:
            self._load()
        except SimleaseError as error:
            self._problem = f"{error.message} The previous certificate is still served."
            _log.warning("%s", self._problem)
        else:
            self._problem = None
            _log.info("serving the renewed certificate in %s", self._certificate)

    def _file_versions(self) -> list[tuple[int, int, int]]:
        try:
            found = [path.stat() for path in (self._certificate, self._key)]
        except OSError:
            return []
        return [(each.st_ino, each.st_size, each.st_ctime_ns) for each in found]

    def _expiry(self, now: datetime.datetime) -> Finding:
        subject = f"The certificate from {self._certificate}"
        if self._validity is None:
            return Finding(kind="tls", severity="info", message=f"{subject} has unreadable dates.")
        start, end = self._validity
        hint = "Replace the files with a renewed pair; the daemon needs no restart."
        expires = f"{subject} {'expired' if now > end else 'expires'} on {end:{_DATE}}."
        if now > end:
            return Finding(kind="tls", severity="error", message=expires, hint=hint)
        if now < start:
            message = f"{subject} is not valid until {start:{_DATE}}."
            return Finding(kind="tls", severity="error", message=message, hint="Check the clock.")
        # A short-lived certificate is always near its end, and is renewed with a third left.
        if end - now < min(_EXPIRY_WARNING, (end - start) / 4):
            return Finding(kind="tls", severity="warning", message=expires, hint=hint)
        return Finding(kind="tls", severity="info", message=expires)


def is_wanted(settings: Http) -> bool:
    if settings.tls is None:
        return settings.tls_cert is not None or not is_loopback(settings.host)
    return settings.tls


def load(settings: Http, home: Path) -> OwnCertificate | OperatorCertificate | None:
    if not is_wanted(settings):
        return None
    if settings.tls_cert and settings.tls_key:
        files = (home / os.path.expanduser(name) for name in (settings.tls_cert, settings.tls_key))
        return OperatorCertificate(*files)
    certificate, key = home / CERTIFICATE_FILE, home / KEY_FILE
    if not certificate.exists():
        _make(certificate, key, _names(settings))
    fix = "Restore both, or delete both for a new certificate, whose pin every client then needs."
    context = _context(certificate, key, fix=fix)
    try:
        return OwnCertificate(context, pin_of(ssl.PEM_cert_to_DER_cert(certificate.read_text())))
    except ValueError:
        message = f"{certificate} is not the one certificate that simlease wrote."
        hint = "Name a certificate of your own with http.tlsCert and http.tlsKey."
        raise SimleaseError("DAEMON_STARTUP_FAILED", message, hint=hint) from None


def host_addresses() -> list[str]:
    """The addresses that another machine might use, the likeliest first."""
    states = psutil.net_if_stats()
    found = [
        (name.startswith(_VIRTUAL_INTERFACES), entry.family != socket.AF_INET, entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
        and (name not in states or states[name].isup)
        and not (address := ipaddress.ip_address(entry.address)).is_loopback
        and not address.is_link_local
    ]
    return [address for *_, address in sorted(found, key=lambda row: row[:2])]


def _context(certificate: Path, key: Path, *, fix: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")  # Or OpenSSL would prompt for one.
    except OSError as error:
        message = f"Cannot serve TLS with {certificate} and {key}: {error.strerror}."
        raise SimleaseError("DAEMON_STARTUP_FAILED", message, hint=fix) from None
    return context


def _validity(certificate: Path) -> tuple[datetime.datetime, datetime.datetime] | None:
    """None for the few certificates that OpenSSL accepts and this stricter parser does not."""
    from cryptography import x509  # It takes 7 MiB, so only a daemon that needs it loads it.

    try:
        parsed = x509.load_pem_x509_certificate(certificate.read_bytes())
        return parsed.not_valid_before_utc, parsed.not_valid_after_utc
    except (OSError, ValueError, x509.InvalidVersion):
        return None


def _names(settings: Http) -> list[str]:
    host = socket.gethostname()
    short = host.partition(".")[0]
    names = ["localhost", "127.0.0.1", "::1", host, short, f"{short}.local", *host_addresses()]
    names += [parse_url(settings.public_url).host] if settings.public_url else []
    return [
        name for name in dict.fromkeys([*names, settings.host]) if name not in ("0.0.0.0", "::")
    ]


def _make(certificate: Path, key: Path, names: list[str]) -> None:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509.oid import ExtendedKeyUsageOID

    alternatives: list[x509.GeneralName] = []
    for name in names:
        try:
            alternatives.append(x509.IPAddress(ipaddress.ip_address(name.partition("%")[0])))
        except ValueError:
            with contextlib.suppress(ValueError):
                alternatives.append(x509.DNSName(name.encode("idna").decode()))
    secret = ec.generate_private_key(ec.SECP256R1())
    # Unique, so that a trust store can hold the certificates of several daemons.
    title = f"simlease {os.urandom(6).hex()}"
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, title)])
    now = datetime.datetime.now(datetime.UTC)
    signed = (
        x509.CertificateBuilder(subject, subject, secret.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=2))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
        # Not a CA, so that trusting it covers only these names.
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .sign(secret, hashes.SHA256())
    )
    pem = forms.Encoding.PEM
    # The key first: a certificate on disk means that the pair is complete.
    private = secret.private_bytes(pem, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    write_private(key.resolve(), private, sync=True)
    write_private(certificate.resolve(), signed.public_bytes(pem), sync=True)
