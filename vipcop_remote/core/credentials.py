"""Telling keys from settings, so that a key can be rotated and is never stored."""

import re
from base64 import b64encode
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote, unquote_plus

_SECRET_NAME = re.compile(
    r"(token|secret|password|passwd|passphrase|credentials?|authorization|signature|cookie"
    r"|(api|access|auth|app|secret|subscription)key"
    r"|(^|_)(key|auth|bearer|jwt|pwd|pass|sig|sas|session))"
    r"(_(id|value|string|header|\d+))?$"
)
_SELECTS_A_MODEL = re.compile(
    r"(^|_)(model|deployment|version|variant|sort|group|cache|column|target)_key$",
)

# Credentials only in a URL: an Azure function's key, and the parts of a signed address.
_SECRET_PARAMETER = re.compile(
    r"((access|api|auth|function)_?)?code|[a-z]*key|appid|ticket|hmac|nonce"
    r"|expires|s[eptvr]|spr|sk(oid|tid|[tesv])|x_(amz|goog)_.*"
)
_HARMLESS_PARAMETER = re.compile(
    r"(.*_)?(model|version|deployment|variant|revision|task|format)(_name)?",
)
SHORTEST_KEY = 6  # shorter text turns up by chance, in a version number say
_HIDDEN_QUERY = "?***"
_URL = re.compile(r"(?P<scheme>\w+://)([^/?#]*@)?(?P<place>[^?#]*)(\?(?P<query>[^#]*))?(#.*)?")


def is_secret_name(name: str) -> bool:
    """Whether a variable, header or option of this name holds a credential.

    Example:
        >>> [is_secret_name(name) for name in ("X-Auth-Token", "api_key", "max_tokens")]
        [True, True, False]
    """
    words = _snake_case(name)
    return bool(_SECRET_NAME.search(words)) and not _SELECTS_A_MODEL.search(words)


def is_secret_parameter(name: str) -> bool:
    """Whether this parameter of a URL's query holds a credential."""
    return is_secret_name(name) or bool(_SECRET_PARAMETER.fullmatch(_snake_case(name)))


def without_credentials(text: str) -> str:
    """A URL without its password and keys, or a bearer token without its value. Other text stays.

    Example:
        >>> without_credentials("https://me:pw@models.example/predict?model=a&code=hunter2")
        'https://models.example/predict?model=a'
    """
    if re.fullmatch(r"Bearer \S+", text):
        return "Bearer"
    url = _URL.fullmatch(text)
    if not url:
        return text
    pairs = url["query"].split("&") if url["query"] else []
    settings = []
    for pair in pairs:
        name = unquote_plus(pair.partition("=")[0])
        if not is_secret_parameter(name):
            settings.append(pair)
    address = url["scheme"] + url["place"]
    return f"{address}?{'&'.join(settings)}" if settings else address


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def stored_form(backend: Any) -> Any:
    """A URL, or a list of them, as a run folder holds it: with a mark in place of its query."""
    if isinstance(backend, list | tuple):
        return [stored_form(each) for each in backend]
    if isinstance(backend, str) and "://" in backend and backend.partition("?")[2]:
        return backend.partition("?")[0] + _HIDDEN_QUERY
    return backend


def lacks_query(backend: Any) -> bool:
    """Whether this URL, or one in this list, lost its query in `stored_form`."""
    if isinstance(backend, list):
        return any(map(lacks_query, backend))
    return isinstance(backend, str) and backend.endswith(_HIDDEN_QUERY)


def secrets_in_query(query: str) -> list[str]:
    """The values that may be keys. A key can have any name, so only harmless names are skipped."""
    found = []
    for pair in query.split("&"):
        name, equals, value = pair.partition("=")
        value = unquote(value if equals else name)
        is_harmless = _HARMLESS_PARAMETER.fullmatch(_snake_case(name))
        may_be_key = len(value) >= SHORTEST_KEY and not is_harmless
        if value and (may_be_key or is_secret_parameter(unquote_plus(name))):
            found.append(value)
    return found


def hide(text: str, secrets: Iterable[str]) -> str:
    """`text` without these secrets, however a server has escaped them.

    Example:
        >>> hide("Bad key a%2Fb", ["a/b"])
        'Bad key ***'
    """
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        in_base64 = b64encode(secret.encode()).decode().rstrip("=")
        for form in (secret, in_base64):
            text = re.sub("".join(map(_escaped_forms, form)), "***", text, flags=re.IGNORECASE)
    return text


def _escaped_forms(character: str) -> str:
    """A pattern for one character: as it is, or escaped for a URL (perhaps twice), JSON or HTML."""
    if character in " +":  # a query's plus is a space to some servers
        return r"(?:[ +]|%(?:25)*2[0b]|\\u002b|&#43;|&#x2b;)"
    point = ord(character)
    in_url = "".join(f"%(?:25)*{byte:02x}" for byte in character.encode())
    in_json = rf"\\u{point:04x}|\\{re.escape(character)}"
    in_html = f"&#{point};|&#x{point:x};" + ("|&[a-z]+;" if character in '&<>"' else "")
    return f"(?:{in_url}|{in_json}|{in_html}|{re.escape(character)})"
