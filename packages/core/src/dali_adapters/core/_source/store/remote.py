"""The one user of fsspec."""

import errno
import threading
from collections.abc import Mapping
from typing import Any

from .urls import is_http

REQUESTS = 32
"""How many requests one source has in flight."""

_SILENT_SECONDS = 30
# What each store calls the fact that changes with an object's content, the surest first.
_VERSIONS = ("ETag", "etag", "blob_id", "Last-Modified", "last_modified", "mtime", "created")
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_MISUSE = (ImportError, NotImplementedError, TypeError, ValueError)


class Clients:
    """A file system for each server, shared by all threads."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._systems: dict[str, Any] = {}
        self._lock = threading.Lock()

    def of(self, url: str) -> Any:
        """The file system that holds `url`."""
        server = "http" if is_http(url) else "/".join(url.split("/", 3)[:3])
        with self._lock:
            if server not in self._systems:
                self._systems[server] = _connect(url, self._options)
            return self._systems[server]


def _connect(url: str, given: Mapping[str, Any]) -> Any:
    scheme = url.partition("://")[0]
    try:
        from fsspec.core import url_to_fs

        defaults = _defaults(scheme)
        options = {"skip_instance_cache": True, **defaults, **given}
        for name in defaults.keys() & given.keys():
            if isinstance(given[name], Mapping):
                options[name] = {**defaults[name], **given[name]}
        return url_to_fs(url, **options)[0]
    except ImportError as error:
        raise ImportError(
            f"reading {scheme}:// URLs needs fsspec and its driver for them ({error}); for fsspec "
            'with HTTP and S3, run: pip install "dali-adapters[remote]"'
        ) from error


def _defaults(scheme: str) -> dict[str, Any]:
    if scheme in ("s3", "s3a"):
        # With more concurrency, s3fs asks for an object's size before each read of all of it.
        return {"config_kwargs": {"max_pool_connections": REQUESTS}, "max_concurrency": 1}
    if scheme not in ("http", "https"):
        return {}
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
    # Offsets count the stored bytes, so the server must not compress them.
    return {"client_kwargs": {"timeout": timeout}, "headers": {"Accept-Encoding": "identity"}}


def version_in(details: Mapping[str, Any]) -> str:
    """An object's ETag or time, from what fsspec says of it; empty if the store has neither."""
    return next((str(details[name]) for name in _VERSIONS if details.get(name)), "")


def real_cause(error: Exception, url: str) -> Exception:
    """`error`; but fsspec reports any failure to look at a web address as a missing file."""
    cause = error.__cause__
    is_masked = is_http(url) and isinstance(error, FileNotFoundError)
    if is_masked and isinstance(cause, Exception) and getattr(cause, "status", None) != 404:
        return cause
    return error


def may_pass(error: Exception) -> bool:
    """Whether the same request may work later. Each driver has classes of its own for that."""
    if isinstance(status := getattr(error, "status", None), int):
        return status >= 500 or status in (408, 429)
    is_refusal = getattr(error, "errno", None) in (errno.EINVAL, errno.ENAMETOOLONG, errno.ELOOP)
    return not (is_refusal or isinstance(error, _LASTING + _MISUSE))
