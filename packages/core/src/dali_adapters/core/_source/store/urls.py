"""Tell URLs from paths, and keep their credentials out of messages."""

import hashlib
import re

_URL = re.compile(
    r"(?P<scheme>[a-zA-Z][\w+.-]+://)(?P<user>[^/?]*@)?(?P<place>[^?]*)(?P<query>.*)", re.S
)
_URL_IN_TEXT = re.compile(r"[a-zA-Z][\w+.-]{1,20}://[^\s'\"]+")


def is_url(text: str) -> bool:
    """Whether `text` starts with a scheme such as ``s3://``."""
    return "://" in text and _URL.match(text) is not None


def is_http(url: str) -> bool:
    """Whether a web server holds `url`."""
    return url.lower().startswith(("http://", "https://"))


def shown(url: str) -> str:
    """A path as it is; a URL without its user, password and query, which may hold a signature."""
    match = _URL.match(url)
    return match["scheme"] + match["place"] if match else url


def scrubbed(text: str, url: str = "") -> str:
    """`text` with each URL in it as `shown`, and without what `shown` leaves out of `url`."""
    text = _URL_IN_TEXT.sub(lambda found: shown(found[0]), text)
    if match := _URL.match(url):
        for secret in filter(None, match.group("user", "query")):
            text = text.replace(secret, "")
    return text


def digest(url: str) -> str:
    """A file name that stands for `url`, whoever logs in to read it."""
    match = _URL.match(url)
    name = "".join(match.group("scheme", "place", "query")) if match else url
    return hashlib.blake2b(name.encode(errors="surrogateescape"), digest_size=16).hexdigest()
