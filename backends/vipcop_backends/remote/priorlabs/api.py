"""The cloud API's routes, as single requests with the account's token."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import Any

from vipcop_backends.remote.http.address import Address, as_given
from vipcop_backends.remote.http.client import Client
from vipcop_backends.remote.http.response import Response
from vipcop_backends.remote.wire import JSON, Encodings, to_json
from vipcop_remote.errors import BackendError, QuotaSpent, Throttled

PROTOCOL = {"Prior-Client-Version": "0.6.1"}  # the release of tabpfn-client whose requests these follow
USAGE = "/get_api_usage/"
_ALLOWANCES = (
    ("today", "daily_usage", "daily_limit", "daily_reset_time"),
    ("this month", "monthly_usage", "monthly_limit", "monthly_reset_time"),
    ("in all", "current_usage", "usage_limit", "reset_time"),
)
_url = cache(as_given)


class Api:
    def __init__(self, address: Address, client: Client) -> None:
        self.address, self.client = address, client
        self.encodings = Encodings()

    async def send(
        self, method: str, path: str, body: Any = None, *, allow: Collection[int] = (), **query: str
    ) -> Response:
        headers, url = self.address.headers | PROTOCOL, _url(self.address.shown.rstrip("/") + path)
        if body is not None:
            body, headers = to_json(body), headers | JSON
        try:
            return await self.client.send(method, url.update_query(query) if query else url, body, headers, allow=allow)
        except Throttled as refusal:
            if refusal.retry_after is None and path != USAGE:
                await self._raise_if_spent()
            raise

    async def json(self, method: str, path: str, body: Any = None, *needed: str) -> Any:
        return (await self.send(method, path, body)).json(*needed)

    async def _raise_if_spent(self) -> None:
        """A 429 that names neither a wait nor a quota could be either."""
        found = []
        with suppress(BackendError):
            found = allowances(await self.json("POST", USAGE))
        for left, words in found:
            if left <= 0:
                raise QuotaSpent(f"The quota is spent: {words}.")


def allowances(usage: Any) -> list[tuple[float, str]]:
    """The tokens left of each limited allowance, and the same in words."""
    found: list[tuple[float, str]] = []
    for period, used, limit, reset in _ALLOWANCES if isinstance(usage, dict) else ():
        numbers = isinstance(usage.get(used), int | float) and isinstance(usage.get(limit), int | float)
        if numbers and usage[limit] >= 0 and not (found and used == "current_usage"):
            words = f"{usage[used]:,.0f} of {usage[limit]:,.0f} tokens used {period}, reset at {usage.get(reset)}"
            found.append((usage[limit] - usage[used], words))
    return found
