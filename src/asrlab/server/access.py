"""Who may call the server: the rule for its address, the API key, and other sites' pages."""

import hmac
import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from asrlab.core.errors import AsrlabError
from asrlab.server.errors import Refusal

KEY_VARIABLE = "ASRLAB_API_KEY"

_HOST_NAME = re.compile(r"[a-z0-9_.:-]+")  # with the colons of an IPv6 address


def check_address(host: str, key: str | None, is_open_to_all: bool) -> None:
    """Refuse to listen beyond loopback with no API `key`, unless the user has asked for that."""
    if key and is_open_to_all:
        raise AsrlabError(f"--no-api-key: {KEY_VARIABLE} is set; unset it, or leave the flag out")
    if key and not (key.isascii() and key.isprintable()):
        raise AsrlabError(f"{KEY_VARIABLE}: must be printable ASCII, as it is sent in a header")
    address = _ip_address(host)
    is_loopback = host == "localhost" or (address is not None and address.is_loopback)
    if not (is_loopback or key or is_open_to_all):
        raise AsrlabError(
            f"--host: other machines can reach {host!r}. Set {KEY_VARIABLE} to a key that clients "
            "must send, or add --no-api-key to let anyone call the server."
        )


def allowed_names(given: Iterable[str]) -> frozenset[str]:
    """Return the host names of `--allow-host`, in lower case and without any scheme or port."""
    names = set()
    for text in given:
        name = _host_name(text if "://" in text else f"//{text}")
        if not _HOST_NAME.fullmatch(name):
            raise AsrlabError(
                f"--allow-host: {text!r} is not a host name in ASCII, such as asr.example.org. "
                "Repeat the option for each name."
            )
        names.add(name)
    return frozenset(names)


@dataclass(frozen=True)
class Access:
    """The API `key`, if there is one, and the lower-case host `names` that clients may use."""

    key: str | None = field(default=None, repr=False)
    names: frozenset[str] = frozenset()

    def check_site(self, connection: HTTPConnection) -> None:
        """Refuse a request that another site's page has made a browser send."""
        headers = connection.headers
        host = headers.get("host", "").lower()
        if not self.key and not self._is_own_name(_host_name(f"//{host}")):
            # A site can point its own name at this machine (DNS rebinding), and so be the origin.
            message = f"this server is not known as {host!r}; start it with --allow-host NAME"
            raise Refusal(HTTPStatus.FORBIDDEN, "unknown_host", message)
        origin = headers.get("origin", "").lower()
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if connection.scope["type"] == "http" and connection.scope["path"] == "/":
            is_foreign = False  # a link to the page
        if origin and origin.partition("://")[2] != host:
            # A proxy may have replaced the name that the browser used.
            is_foreign = is_foreign or _host_name(origin) not in self.names
        if is_foreign:
            message = "pages of other sites may not call this server"
            raise Refusal(HTTPStatus.FORBIDDEN, "foreign_origin", message)

    def check_key(self, connection: HTTPConnection) -> None:
        """Refuse a request that lacks the key. A WebSocket may have it in its address."""
        if not self.key:
            return
        scheme, _, given = connection.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            is_websocket = connection.scope["type"] == "websocket"
            given = connection.query_params.get("key", "") if is_websocket else ""
        if not hmac.compare_digest(given.strip().encode(), self.key.encode()):
            message = "the API key is missing or wrong; send it as Authorization: Bearer KEY"
            raise Refusal(HTTPStatus.UNAUTHORIZED, "invalid_api_key", message)

    def _is_own_name(self, name: str) -> bool:
        return name == "localhost" or name in self.names or _ip_address(name) is not None


def _host_name(url: str) -> str:
    """Return the host of a URL without its port, or an empty string if it has no valid one."""
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
