"""Opens the store that a URL names."""

import importlib.util
import shlex
import sys
from urllib.parse import unquote, urlsplit

from ._errors import BadStoreUrl
from ._store import Store


def open_store(url: str) -> Store:
    """`sqlite:///PATH`, `postgresql://…`, or `s3://`, `gs://` or `az://BUCKET/PREFIX`.

    Nothing is connected to until the first call. Raises `BadStoreUrl`, which never repeats the
    URL, because that may hold a password.
    """
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        raise BadStoreUrl("the store's URL is malformed") from None
    if parts.scheme == "sqlite":
        if parts.netloc or not parts.path.strip("/"):
            raise BadStoreUrl("the store's URL has no path", hint="Write sqlite:///path/to/file.")
        from ._sqlite_store import SqliteStore

        return SqliteStore("/" + unquote(parts.path).lstrip("/"))
    try:
        if parts.scheme in ("postgres", "postgresql"):
            from ._postgres_store import PostgresStore

            return PostgresStore(url.strip())
        if parts.scheme in ("s3", "gs", "az"):
            from ._bucket_store import BucketStore

            return BucketStore(parts)
    except ImportError:
        package = "psycopg[binary]" if parts.scheme.startswith("postgres") else "obstore"
        raise BadStoreUrl(
            f"a {parts.scheme}:// store needs the package {package}",
            hint=f"Run: {_install_command(package)}",
        ) from None
    raise BadStoreUrl(
        "the store's URL is of no known kind",
        hint="Begin it with sqlite://, postgresql://, s3://, gs:// or az://.",
    )


def _install_command(package: str) -> str:
    """For this very Python. An environment that uv made has no pip."""
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", package])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, package])
