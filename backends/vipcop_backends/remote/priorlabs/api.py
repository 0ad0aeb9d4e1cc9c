"""The cloud API's routes, as single requests with the account's token."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode

from vipcop_backends.remote.http.address import Address
from vipcop_backends.remote.http.client import Client
from vipcop_backends.remote.http.messages import describe
from vipcop_backends.remote.http.response import Response, secrets_of
from vipcop_backends.remote.wire import JSON, RequestEncoder, to_json
from vipcop_remote.errors import BackendError, QuotaSpent, Throttled

# The release of tabpfn-client whose requests these follow.
CLIENT_VERSION = {"Prior-Client-Version": "0.6.1"}
USAGE = "/get_api_usage/"
ERRORS = range(400, 600)

# Seconds, as in the vendor's client. The service sends a space every few seconds while it works,
# so only silence shows that a reply is lost.
LONGEST_REQUEST = 7200.0
LONGEST_SILENCE = 900.0

# For each period, the reply's fields for the tokens used, the limit, and the time of the reset.
_OVERALL = "in all"
_USAGE_FIELDS = {
    "today": ("daily_usage", "daily_limit", "daily_reset_time"),
    "this month": ("monthly_usage", "monthly_limit", "monthly_reset_time"),
    _OVERALL: ("current_usage", "usage_limit", "reset_time"),
}


class Quota(NamedTuple):
    """One of the account's limits."""

    tokens_left: float
    description: str


class Api:
    """The service, on one event loop."""

    def __init__(self, address: Address, client: Client) -> None:
        self.address = address
        self.client = client
        self.encoder = RequestEncoder()
        self.lost_uploads: set[str] = set()
        """The ids of uploads that the service seems to have dropped, until they are deleted."""

    async def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        allow: Collection[int] = (),
        silence: float = LONGEST_SILENCE,
        **query: str,
    ) -> Response:
        """Send one request, with `body` as JSON. The options are as for `Client.send`."""
        url = self.address.shown.rstrip("/") + path
        if query:
            url += f"?{urlencode(query)}"
        headers = self.address.headers | CLIENT_VERSION
        if body is not None:
            body = to_json(body)
            headers |= JSON
        response = await self.client.send(
            method, url, body, headers, allow=ERRORS, secrets=self.address.secrets, silence=silence
        )
        if response.is_success or response.status in allow:
            return response
        raise response.failure() if path == USAGE else await self.failure(response)

    async def json(self, method: str, path: str, body: Any = None, *required: str) -> Any:
        """Send one request, and parse a reply that has the `required` keys."""
        response = await self.send(method, path, body)
        return response.json(*required)

    async def failure(self, response: Response) -> BackendError:
        """The error for a reply. A 429 that names neither a wait nor a quota could be either."""
        error = response.failure()
        if isinstance(error, Throttled) and error.retry_after is None:
            with suppress(BackendError):
                for quota in quotas(await self.json("POST", USAGE)):
                    if quota.tokens_left <= 0:
                        return QuotaSpent(f"The quota is spent: {quota.description}.")
        return error

    def describe(self, event: str, reply: Any) -> str:
        """What happened, with the words of a reply but without our keys."""
        secrets = [*self.address.secrets, *secrets_of("", self.address.headers)]
        return describe(event, reply, secrets)


def quotas(usage: Any) -> list[Quota]:
    """The limits in a reply from the usage route. The overall one counts only if it is alone."""
    if not isinstance(usage, dict):
        return []
    found: list[Quota] = []
    for period, names in _USAGE_FIELDS.items():
        used, limit, reset = (usage.get(name) for name in names)
        if not isinstance(used, int | float) or not isinstance(limit, int | float):
            continue
        is_unlimited = limit < 0
        if is_unlimited or (found and period == _OVERALL):
            continue
        description = f"{used:,.0f} of {limit:,.0f} tokens used {period}, reset at {reset}"
        found.append(Quota(limit - used, description))
    return found
