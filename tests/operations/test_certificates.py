"""An operator's certificate is renewed without a restart, and doctor says when it expires."""

import datetime
import ssl
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec


def pair(days_left, lifetime=90):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=days_left)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(end - datetime.timedelta(days=lifetime))
        .not_valid_after(end)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    return certificate.public_bytes(forms.Encoding.PEM).decode(), secret.decode()


def install(lab, certificate, key):
    (lab.home / "cert.pem").write_text(certificate)
    (lab.home / "key.pem").write_text(key)


def start(lab, certificate, key):
    install(lab, certificate, key)
    lab.configure("[http]\nport = 0\ntlsCert = 'cert.pem'\ntlsKey = 'key.pem'\n")
    lab.start()


def served(lab):
    return ssl.get_server_certificate(("127.0.0.1", urlsplit(lab.url).port), timeout=30)


def findings(lab):
    found = lab.http("POST", "/v1/doctor", {}).json["findings"]
    return [(each["severity"], each["message"]) for each in found if each["kind"] == "tls"]


def test_a_renewed_pair_is_served_and_a_broken_one_is_not(lab):
    old, new = pair(60), pair(89)
    start(lab, *old)
    assert served(lab) == old[0]
    for broken in ((new[0][:200], new[1]), (new[0], old[1]), ("", "")):
        install(lab, *broken)
        assert served(lab) == old[0]
        assert "previous certificate is still served" in dict(findings(lab))["warning"]
    (lab.home / "key.pem").unlink()
    assert served(lab) == old[0]
    assert "previous certificate is still served" in (lab.home / "daemon.log").read_text()
    install(lab, *new)
    assert served(lab) == new[0]
    assert [severity for severity, _ in findings(lab)] == ["info"]


def test_doctor_says_when_the_certificate_expires(lab):
    start(lab, *pair(60))
    for days_left, lifetime, expected, words in (
        (60, 90, "info", "expires on"),
        (10, 90, "warning", "expires on"),
        (4, 6, "info", "expires on"),
        (-1, 90, "error", "expired on"),
        (100, 90, "error", "not valid until"),
    ):
        install(lab, *pair(days_left, lifetime))
        ((severity, message),) = findings(lab)
        assert (severity, words in message) == (expected, True)
