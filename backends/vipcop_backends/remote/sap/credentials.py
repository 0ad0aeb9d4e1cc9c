"""Finding a tenant's credentials, in the places and the order that SAP's own SDK looks."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from vipcop_backends.remote.wire import get_path
from vipcop_remote.errors import InputError

ServiceKey = Mapping[str, Any] | str | os.PathLike[str]

# Each setting's name as a variable or in a config file, and its path in a service key.
_KEY_PATHS = {
    "AICORE_CLIENT_ID": "clientid",
    "AICORE_CLIENT_SECRET": "clientsecret",
    "AICORE_AUTH_URL": "url",
    "AICORE_CERT_URL": "certurl",
    "AICORE_BASE_URL": "serviceurls.AI_API_URL",
}
_RESOURCE_GROUP = "AICORE_RESOURCE_GROUP"


@dataclass(frozen=True)
class Credentials:
    """What it takes to get a token, and where that token is good.

    Attributes:
        token_url: The whole URL of the OAuth token route.
        api_url: The URL of the AI API, ending in `/v2`.
        client_secret: Empty for an X.509 key, which proves itself with a client certificate.
    """

    token_url: str
    api_url: str
    client_id: str = field(repr=False)
    client_secret: str = field(repr=False)


def find_credentials(service_key: ServiceKey | None) -> Credentials:
    """The credentials in the first source that has any.

    Sources are never mixed, so one tenant's secret cannot go to another's host.

    Raises:
        InputError: No source has any, or the first that does is incomplete or unreadable.
    """
    if service_key is not None:
        return _complete("service_key", _settings_in(_read_key(service_key)))
    for source, settings in _sources():
        if any(settings.get(name) for name in _KEY_PATHS):
            return _complete(source, settings)
    raise InputError(
        "The sap-rpt backend needs the credentials of SAP AI Core. Set AICORE_SERVICE_KEY to a "
        "service key's JSON, or set AICORE_CLIENT_ID, AICORE_CLIENT_SECRET, AICORE_AUTH_URL and "
        "AICORE_BASE_URL, or pass service_key=."
    )


def find_resource_group() -> str:
    """The resource group. It is looked up apart from the credentials, since no key holds one."""
    return str(os.environ.get(_RESOURCE_GROUP) or _config().get(_RESOURCE_GROUP) or "default")


def _sources() -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each source's name and settings. A later one is read only if the earlier ones are empty."""
    yield "AICORE_SERVICE_KEY", _settings_in(_json_variable("AICORE_SERVICE_KEY"))
    yield "the environment", os.environ
    yield str(_config_path()), _config()
    for bindings in _json_variable("VCAP_SERVICES").values():
        for binding in bindings:
            if get_path(binding, "label") == "aicore":
                yield "VCAP_SERVICES", _settings_in(binding.get("credentials"))


def _settings_in(service_key: Any) -> dict[str, Any]:
    return {name: get_path(service_key, path) for name, path in _KEY_PATHS.items()}


def _complete(source: str, settings: Mapping[str, Any]) -> Credentials:
    values = {name: str(settings.get(name) or "").strip() for name in _KEY_PATHS}
    values["AICORE_AUTH_URL"] = values["AICORE_CERT_URL"] or values["AICORE_AUTH_URL"]
    for name in ("AICORE_CLIENT_ID", "AICORE_AUTH_URL", "AICORE_BASE_URL"):
        if not values[name]:
            raise InputError(
                f"The credentials of SAP AI Core in {source} lack {name}, which a service key calls {_KEY_PATHS[name]}."
            )
    return Credentials(
        token_url=_ending_in(values["AICORE_AUTH_URL"], "/oauth/token"),
        api_url=_ending_in(values["AICORE_BASE_URL"], "/v2"),
        client_id=values["AICORE_CLIENT_ID"],
        client_secret=values["AICORE_CLIENT_SECRET"],
    )


def _ending_in(url: str, path: str) -> str:
    return url.rstrip("/").removesuffix(path) + path


def _read_key(service_key: ServiceKey) -> dict[str, Any]:
    if isinstance(service_key, Mapping):
        return dict(service_key)
    text = str(service_key)
    if text.lstrip().startswith("{"):
        return _parse(text, "service_key")
    # The path is not shown, since a secret that was passed by mistake would be shown with it.
    return _read_file(Path(text).expanduser(), "The file that service_key names")


def _config_path() -> Path:
    if os.environ.get("AICORE_CONFIG"):
        return Path(os.environ["AICORE_CONFIG"])
    folder = Path(os.environ.get("AICORE_HOME") or "~/.aicore").expanduser()
    profile = os.environ.get("AICORE_PROFILE") or "default"
    return folder / ("config.json" if profile == "default" else f"config_{profile}.json")


def _config() -> dict[str, Any]:
    """The config file's settings. Only the default file may be missing."""
    path = _config_path()
    is_default = path.name == "config.json" and not os.environ.get("AICORE_CONFIG")
    if is_default and not os.access(path, os.R_OK):
        return {}
    return _read_file(path, str(path))


def _json_variable(name: str) -> dict[str, Any]:
    return _parse(os.environ.get(name) or "{}", name)


def _read_file(path: Path, source: str) -> dict[str, Any]:
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}.") from None
    return _parse(text, source)


def _parse(text: str, source: str) -> dict[str, Any]:
    try:
        parsed = orjson.loads(text)
    except orjson.JSONDecodeError:  # it holds the text, so it must not become the cause
        parsed = None
    if not isinstance(parsed, dict):
        raise InputError(f"{source} must hold a JSON object, and does not.")
    return parsed
