"""A service's URL, token and headers, checked, and shown only without their secrets."""

import ipaddress
import os
import re
from collections.abc import Mapping
from string import punctuation
from urllib.parse import quote, urlsplit

import httpx

from vipcop_backends.remote.http.headers import (
    NOT_STORED,
    checked_headers,
    header_settings,
    secrets_in_headers,
)
from vipcop_remote.core.credentials import lacks_query
from vipcop_remote.errors import InputError

_DEFAULT_PORTS = {"http": 80, "https": 443}
_PRINTABLE_ASCII = re.compile(r"[!-~]*")


class Address:
    """Where requests go, and the token and headers that go with them.

    Args:
        url: An http or https URL. Its query may hold a key.
        token: A bearer token, or None to read it from the environment.
        variable: The environment variable to read it from.
        insecure: Allow a token or headers over plain HTTP beyond this machine.
        headers: The user's. An `Authorization` among them takes the place of the token.

    Attributes:
        url: The whole URL, in one spelling. It is part of the model's identity.
        shown: The URL without its query, for messages and reports.
        host: The host, with its port unless that is the default.
        token_variable: `variable` if the token came from there, and otherwise None.
        secrets: What no message may repeat of the user's headers. Pass it to `Client.send`.
        identity_parts: What the user's headers add to the model's identity.
        stored_options: What they add to its recipe.

    Raises:
        InputError: Something is malformed, or a secret would travel unencrypted.

    Example:
        >>> Address("HTTPS://Models.Example:443/predict?key=abc", "", "TOKEN", insecure=False)
        Address(https://models.example/predict)
    """

    def __init__(
        self,
        url: str,
        token: str | None,
        variable: str,
        insecure: bool,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        try:
            self.url = _normalized(url)
        except (ValueError, httpx.InvalidURL):
            raise InputError(
                "The backend's URL must start with http:// or https://, and name a valid host and port."
            ) from None
        if "@" in urlsplit(url).netloc:
            raise InputError(
                f"Take the password out of the URL, and give the token in {variable} or as token=.",
            )
        if lacks_query(url):
            raise InputError(
                f"The query of {url} is not stored, since it may hold a key. "
                "Give the whole URL again, with --backend or backend=."
            )
        parsed = httpx.URL(self.url)
        self.host = host_of(parsed)
        self.shown = self.url.partition("?")[0]

        self._headers = checked_headers(headers)
        self.secrets = secrets_in_headers(self._headers)
        self.identity_parts = header_settings(self._headers)
        self.stored_options = {"headers": NOT_STORED} if self._headers else {}
        if "authorization" in self._headers:
            if token:
                raise InputError("Give either a token or an Authorization header, and not both.")
            token = ""

        from_environment = token is None
        self._token = (os.environ.get(variable, "") if from_environment else str(token)).strip()
        self.token_variable = variable if from_environment and self._token else None
        if not _PRINTABLE_ASCII.fullmatch(self._token):
            raise InputError("The token holds spaces or other characters that no token has.")
        is_exposed = parsed.scheme == "http" and not is_loopback(parsed.host)
        if self.headers and is_exposed and not insecure:
            secret = "a token" if self._token else "headers"
            raise InputError(
                f"Refusing to send {secret} to {self.host} over plain HTTP. Use https://, "
                "or insist with --insecure or insecure=True."
            )

    @property
    def headers(self) -> dict[str, str]:
        """The user's headers, and the one that carries the token."""
        bearer = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        return bearer | self._headers

    @property
    def has_token(self) -> bool:
        """Whether requests have an `Authorization` header."""
        return bool(self._token) or "authorization" in self._headers

    def __repr__(self) -> str:
        return f"Address({self.shown})"


def is_loopback(host: str) -> bool:
    """Whether `host` is this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def host_of(url: httpx.URL) -> str:
    """The host as messages name it, with its port unless that is the default."""
    return url.netloc.decode().removesuffix(".").replace(".:", ":")  # "a.example." is a.example


def _normalized(url: str) -> str:
    """One spelling of the scheme, host and port. The rest may be signed, so its escapes stay."""
    parts = urlsplit(url)
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
        raise ValueError("not an HTTP URL")
    if ":" in parts.hostname:
        host = f"[{ipaddress.IPv6Address(parts.hostname)}]"
    else:
        host = httpx.URL(scheme=parts.scheme, host=parts.hostname).raw_host.decode()
    if parts.port not in (None, _DEFAULT_PORTS[parts.scheme]):
        host += f":{parts.port}"
    target = f"{parts.path or '/'}?{parts.query}" if parts.query else parts.path
    return f"{parts.scheme}://{host}{quote(target, safe=punctuation)}"
