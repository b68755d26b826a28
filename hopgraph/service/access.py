"""The listening socket, and the rules for who may send requests: `Host`, `Origin` and the bearer token."""

import contextlib
import hashlib
import hmac
import ipaddress
import os
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from graphstore.errors import HopgraphError, InputError, format_excerpt, validate_integer
from graphstore.paths import PathLike

TOKEN_VARIABLE = "HOPGRAPH_TOKEN"
PUBLIC_PATHS = ("/", "/health")
"""These need no token, so that the page can ask for one. They contain nothing from the data set."""

_TOKEN_PATTERN = re.compile(rb"[!-~]{16,1024}")
_HOST_PATTERN = re.compile(r"(?a)(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?")


class Address(NamedTuple):
    host: str
    """The name or IP address that the user gave."""
    ip: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int


class Refusal(NamedTuple):
    status_code: int
    detail: str


def resolve_address(host: str, port: int) -> Address:
    """Return the first address of `host`. IPv4 takes precedence."""
    validate_integer("--port", port, 0, 65535)
    try:
        entries = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host!r} is not an IP address or a known host name: {error}") from None
    return Address(host, ipaddress.ip_address(min(entries, key=lambda entry: entry[0])[4][0]), port)


def open_listener(address: Address) -> socket.socket:
    family = socket.AF_INET if address.ip.version == 4 else socket.AF_INET6
    try:
        listener = socket.create_server((str(address.ip), address.port), family=family)
    except OSError as error:
        raise HopgraphError(
            f"cannot listen on {address.host}, port {address.port}: {os.strerror(error.errno or 0)}; "
            "choose another --port or --host"
        ) from None
    # Connections inherit this option. asyncio sets it only on its own sockets, and responses would wait 40 ms each.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def read_token(token_file: PathLike | None) -> bytes | None:
    """Return the token in `token_file`, or else in the environment, or None."""
    if token_file is not None:
        try:
            source, token = f"--token-file {token_file}", Path(str(token_file)).read_bytes()
        except OSError as error:
            raise InputError(f"cannot read --token-file {token_file}: {error.strerror}") from None
    elif TOKEN_VARIABLE in os.environ:
        source, token = TOKEN_VARIABLE, os.fsencode(os.environ[TOKEN_VARIABLE])
    else:
        return None
    if not _TOKEN_PATTERN.fullmatch(token := token.removeprefix(b"\xef\xbb\xbf").strip()):
        raise InputError(f"{source} must contain a token of 16 to 1,024 ASCII characters without spaces")
    return token


def _parse_host_name(authority: str) -> str | None:
    """Return the lowercase name or IP address in `authority`, which may have a port, or None if it is malformed."""
    match = _HOST_PATTERN.fullmatch(authority.lower())
    return match and (match[1] or match[2])


@dataclass(frozen=True)
class AccessPolicy:
    is_loopback: bool
    host_names: frozenset[str]
    token: bytes | None = field(repr=False)

    @classmethod
    def create(cls, address: Address, allowed_hosts: Sequence[str], token: bytes | None) -> Self:
        """Raise `InputError` if other machines could connect, directly or through a proxy, and `token` is None."""
        if token is None and (allowed_hosts or not address.ip.is_loopback):
            flag = "--allow-host" if address.ip.is_loopback else f"--host {address.host}"
            raise InputError(f"{flag} admits other machines, so it needs a token: set {TOKEN_VARIABLE} or --token-file")
        host_names = {"localhost", address.host.lower()}
        for host in allowed_hosts:
            if not (name := _parse_host_name(host)):
                raise InputError(f"--allow-host takes a host name such as qa.example.com, not {format_excerpt(host)}")
            host_names.add(name)
        if not address.ip.is_loopback:
            host_names.add(socket.gethostname().lower())
        return cls(address.ip.is_loopback, frozenset(host_names), token)

    def _is_allowed_host(self, name: str) -> bool:
        with contextlib.suppress(ValueError):  # DNS rebinding needs a name, so IP addresses need not be listed.
            return ipaddress.ip_address(name).is_loopback or not self.is_loopback or name in self.host_names
        return name in self.host_names

    def _has_valid_token(self, authorization: str) -> bool:
        scheme, _, credentials = authorization.partition(" ")
        # Digests have equal lengths, so the duration reveals neither the content nor the length of the token.
        actual, expected = (
            hashlib.sha256(value).digest() for value in (credentials.strip().encode(), self.token or b"")
        )
        return hmac.compare_digest(actual, expected) and scheme.lower() == "bearer"

    def check_request(self, path: str, headers: Mapping[str, str]) -> Refusal | None:
        """Return why the request for `path` is refused, or None. `headers` is indexed by lowercase names."""
        host = headers.get("host", "").lower()
        if not self._is_allowed_host(_parse_host_name(host) or ""):
            return Refusal(400, f"the Host header {format_excerpt(host)} is not allowed; see --allow-host")
        is_same_origin = headers.get("origin", f"http://{host}").lower() in (f"http://{host}", f"https://{host}")
        is_link = path == "/" and headers.get("sec-fetch-dest") == "document"
        if not is_same_origin or not (is_link or headers.get("sec-fetch-site", "none") in ("none", "same-origin")):
            return Refusal(403, "cross-origin requests are not allowed")
        if self.token and path not in PUBLIC_PATHS and not self._has_valid_token(headers.get("authorization", "")):
            return Refusal(401, "the token is missing or wrong; send the header Authorization: Bearer TOKEN")
        return None
