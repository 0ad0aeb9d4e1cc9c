"""The headers that a user adds to every request, such as a gateway's key. They are secrets."""

import re
from collections.abc import Mapping

from vipcop_remote.core.credentials import SHORTEST_KEY, is_secret_parameter
from vipcop_remote.errors import InputError

NOT_STORED = "not stored"
"""What a recipe holds in place of the user's headers or transport."""

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE = re.compile(r"[ -~\t]*")
_DESCRIBE_THE_BODY = ("content-type", "content-length", "content-encoding", "transfer-encoding")
_PART_OF_A_VALUE = re.compile(r"[^\s;,=]+")  # such as the key in "Basic KEY" or "session=KEY"


def checked_headers(headers: object) -> dict[str, str]:
    """The user's headers, with names in lower case. No error repeats a value.

    Raises:
        InputError: They cannot be sent, or they are a recipe's `NOT_STORED`.

    Example:
        >>> checked_headers({"X-Api-Key": " hunter2 "})
        {'x-api-key': 'hunter2'}
    """
    if headers is None:
        return {}
    if headers == NOT_STORED:
        raise InputError(
            "This run's requests had headers, which are not stored. "
            "Give them again, with --http-header or as backend=connect(..., headers=...)."
        )
    if not isinstance(headers, Mapping):
        kind = type(headers).__name__
        raise InputError(f"headers must map names to text, and this is of type {kind}.")
    checked = {}
    for name, value in headers.items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InputError("A header's name may hold only letters, digits and hyphens.")
        if not isinstance(value, str) or not _VALUE.fullmatch(value.strip()):
            raise InputError(f"The header {name} must be one line of ASCII text.")
        if name.lower() in _DESCRIBE_THE_BODY:
            raise InputError(f"The header {name} cannot be set, since it follows from the body.")
        checked[name.lower()] = value.strip()
    return checked


def secrets_in_headers(headers: Mapping[str, str]) -> list[str]:
    """The text that no message may repeat. A key can have any name."""
    found = []
    for name, value in headers.items():
        parts = {value, *_PART_OF_A_VALUE.findall(value)}
        found += [part for part in parts if len(part) >= SHORTEST_KEY]
        if is_secret_parameter(name):
            found.append(value)
    return found


def header_settings(headers: Mapping[str, str]) -> list[str]:
    """The headers that may choose the model, for its identity. A new key is the same model.

    Example:
        >>> header_settings({"x-api-key": "hunter2", "azureml-model-deployment": "blue"})
        ['azureml-model-deployment: blue']
    """
    names = [name for name in sorted(headers) if not is_secret_parameter(name)]
    return [f"{name}: {headers[name]}" for name in names]
