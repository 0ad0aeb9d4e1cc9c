"""Telling keys from settings, so that a key can be rotated and is never stored."""

import re
from urllib.parse import unquote_plus

_SECRET_NAME = re.compile(
    r"(token|secret|password|passwd|passphrase|credentials?|authorization|signature|cookie"
    r"|(api|access|auth|app|secret|subscription)key"
    r"|(^|_)(key|auth|bearer|jwt|pwd|pass|sig|sas|session))"
    r"(_(id|value|string|header|\d+))?$"
)
_SELECTS_A_MODEL = re.compile(r"(^|_)(model|deployment|version|variant|sort|group|cache|column|target)_key$")

# Names that are credentials only in a URL: the key of an Azure function, and the parts of a signed address.
_SECRET_PARAMETER = re.compile(
    r"((access|api|auth|function)_?)?code|[a-z]*key|appid|ticket|hmac|nonce"
    r"|expires|s[eptvr]|spr|sk(oid|tid|[tesv])|x_(amz|goog)_.*"
)
_URL = re.compile(r"(?P<scheme>\w+://)([^/?#]*@)?(?P<place>[^?#]*)(\?(?P<query>[^#]*))?(#.*)?")


def is_secret_name(name: str) -> bool:
    """Whether a variable, header or option of this name holds a credential, as `api_key` and `X-Auth-Token` do."""
    words = _snake_case(name)
    return bool(_SECRET_NAME.search(words)) and not _SELECTS_A_MODEL.search(words)


def is_secret_parameter(name: str) -> bool:
    """Whether this parameter of a URL's query holds a credential."""
    return is_secret_name(name) or bool(_SECRET_PARAMETER.fullmatch(_snake_case(name)))


def without_credentials(text: str) -> str:
    """A URL without its password and keys, a bearer token without its value, and any other text as it is."""
    if re.fullmatch(r"Bearer \S+", text):
        return "Bearer"
    url = _URL.fullmatch(text)
    if not url:
        return text
    pairs = url["query"].split("&") if url["query"] else []
    settings = [pair for pair in pairs if not is_secret_parameter(unquote_plus(pair.partition("=")[0]))]
    address = url["scheme"] + url["place"]
    return f"{address}?{'&'.join(settings)}" if settings else address


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
