"""A service's URL and token, checked, and shown only without their secrets."""

import ipaddress
import os
import re
from string import punctuation
from urllib.parse import quote, urlsplit

from yarl import URL

from vipcop_remote.core.credentials import lacks_query
from vipcop_remote.errors import InputError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def host_of(url: URL) -> str:
    return url.host_port_subcomponent or ""


def as_given(url: str) -> URL:
    """With the path and query byte for byte as they are, since they may be signed."""
    parts = urlsplit(url)
    rest = quote(parts.path + (f"?{parts.query}" if parts.query else ""), safe=punctuation)
    return URL(str(URL(url).origin()) + rest, encoded=True)


class Address:
    """`variable` names the environment variable to take the token from, if none is given."""

    def __init__(self, url: str, token: str | None, variable: str, insecure: bool) -> None:
        try:
            self.url = as_given(url)
            if self.url.scheme not in ("http", "https"):
                raise ValueError
        except ValueError:
            raise InputError(
                "The backend's URL must start with http:// or https://, and name a valid host and port."
            ) from None
        if "@" in urlsplit(url).netloc:
            raise InputError(f"Take the password out of the URL, and give the token in {variable} or as token=.")
        if lacks_query(url):
            raise InputError(
                f"The query of {url} is not stored, since it may hold a key. "
                "Give the whole URL again, with --backend or backend=."
            )
        self.token_variable = variable if token is None and os.environ.get(variable, "").strip() else None
        self._token = (os.environ.get(variable, "") if token is None else str(token)).strip()
        self.host = host_of(self.url)
        self.shown = str(self.url).partition("?")[0]
        """The URL without its query, which may hold a key."""
        if not re.fullmatch(r"[!-~]*", self._token):
            raise InputError("The token holds spaces or other characters that no token has.")
        if self._token and self.url.scheme == "http" and not is_loopback(self.url.host or "") and not insecure:
            raise InputError(
                f"Refusing to send a token to {self.host} over plain HTTP. Use https://, "
                "or insist with --insecure or insecure=True."
            )

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}"} if self._token else {}

    def __repr__(self) -> str:
        return f"Address({self.shown})"
