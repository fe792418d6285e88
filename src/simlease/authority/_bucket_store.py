"""A store in an S3-compatible, Google or Azure bucket."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import SplitResult, parse_qsl

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import from_url

from ._errors import BadStoreUrl, StoreUnavailable
from ._store import Applied, Rejected, Unknown, Versioned

_CAUSE_CHARS = 400
_VENDOR_CODE = re.compile(r"<Code>(\w+)</Code>")
# A URL's password, and its query, where Azure puts a signature.
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?\S+")
_ENDPOINT_VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "az": ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
}
# obstore's first line says "error sending request" for all of these. Only the dump of nested
# errors below it tells them apart.
_NETWORK_FAILURES = {
    r"InvalidCertificate\((?:Other\(OtherError\()?(\w+)": (
        "TLS failed, because the server's certificate was refused ({}); "
        "for a private authority, set SSL_CERT_FILE"
    ),
    r"InvalidMessage\(": "TLS failed, because the server does not speak it; is it http://?",
    r"(?:AlertReceived|PeerIncompatible)\((\w+)": "TLS failed in the handshake ({})",
    r"tlshandshakeeof": "TLS failed, because the server hung up in the handshake",
    r"kind:ConnectionRefused": "the connection was refused",
    r"kind:ConnectionReset|IncompleteMessage": "the server closed the connection",
    r"kind:(?:Host|Network)Unreachable": "there is no route to the host",
    r'"dnserror"': "the host's name could not be resolved",
    r"BadScheme": "the endpoint must begin with https:// or http://",
}


class BucketStore:
    """Credentials come from the vendor's usual variables, and options from the URL's query."""

    def __init__(self, url: SplitResult) -> None:
        config: dict[str, Any] = dict(parse_qsl(url.query))
        try:
            self._bucket = from_url(
                url._replace(query="").geturl(),
                config=config,  # type: ignore[call-overload]
                client_options={"allow_http": True} if _is_plain_http(url, config) else None,
                # A retried swap whose first reply was lost would look like a lost race.
                retry_config={"max_retries": 0},
            )
        except (BaseError, ValueError, KeyError) as error:
            raise BadStoreUrl(f"the bucket cannot be opened: {_cause(error)}") from None

    async def get(self, key: str) -> Versioned | None:
        with _as_store_unavailable(), contextlib.suppress(FileNotFoundError):
            found = await obstore.get_async(self._bucket, key)
            version = _version(found.meta)
            return Versioned(bytes(await found.bytes_async()), version)
        return None

    async def put(self, key: str, value: bytes) -> None:
        with _as_store_unavailable():
            await obstore.put_async(self._bucket, key, value, use_multipart=False)

    async def swap(
        self, key: str, value: bytes, version: str | None
    ) -> Applied[str] | Rejected | Unknown:
        mode: Any = "create" if version is None else json.loads(version)
        try:
            with _panic_as_bad_url():
                put = await obstore.put_async(
                    self._bucket, key, value, mode=mode, use_multipart=False
                )
        except PreconditionError:
            return Rejected()
        except AlreadyExistsError as error:
            # Also S3's 409, which only says that another write was in flight, and it may fail.
            in_flight = "status code: 409" in str(error)
            return Unknown(_cause(error)) if version or in_flight else Rejected()
        except (BaseError, OSError) as error:
            return Unknown(_cause(error))
        return Applied(_version(put))

    async def keys(self, prefix: str) -> list[str]:
        with _as_store_unavailable():
            found = await obstore.list(self._bucket, prefix).collect_async()
        return sorted(entry["path"] for entry in found)

    async def delete(self, keys: Sequence[str]) -> None:
        with _as_store_unavailable(), contextlib.suppress(FileNotFoundError):
            if keys:
                await obstore.delete_async(self._bucket, list(keys))

    async def close(self) -> None:
        """Its connections close when it is collected."""


def _is_plain_http(url: SplitResult, config: Mapping[str, str]) -> bool:
    """obstore refuses an http:// endpoint unless it is told that one is meant."""
    endpoints = [value for name, value in config.items() if "endpoint" in name.lower()]
    endpoints += [os.environ.get(name, "") for name in _ENDPOINT_VARIABLES.get(url.scheme, ())]
    return any(endpoint.lower().startswith("http://") for endpoint in endpoints)


def _version(meta: Mapping[str, Any]) -> str:
    """S3 and Azure compare the tag, and Google the generation."""
    return json.dumps({name: meta[name] for name in ("e_tag", "version") if meta.get(name)})


@contextlib.contextmanager
def _as_store_unavailable() -> Iterator[None]:
    try:
        with _panic_as_bad_url():
            yield
    except (BaseError, OSError) as error:
        raise StoreUnavailable(_cause(error)) from None


@contextlib.contextmanager
def _panic_as_bad_url() -> Iterator[None]:
    """obstore panics at a key or an endpoint that cannot go into a request."""
    try:
        yield
    except Exception as error:
        if type(error).__name__ != "RustPanic":  # Its class cannot be imported.
            raise
        raise BadStoreUrl(
            "no request can be made from the bucket's endpoint and credentials",
            hint="Look for a stray space or line break in them.",
        ) from None


def _cause(error: Exception) -> str:
    line = _URL_SECRETS.sub("", str(error).partition("\n")[0].partition(": <?xml")[0])
    # The rest of a reply may repeat the request, with its session token.
    code = _VENDOR_CODE.search(str(error))
    reason = code[1] if code else _network_failure(error)
    return (f"{reason}: {line}" if reason else line)[:_CAUSE_CHARS]


def _network_failure(error: Exception) -> str | None:
    dump = "".join(str(error).partition("\n")[2].split())
    for pattern, reason in _NETWORK_FAILURES.items():
        if found := re.search(pattern, dump):
            return reason.format(*found.groups())
    return None
