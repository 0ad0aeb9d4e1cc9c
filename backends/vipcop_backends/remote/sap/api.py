"""Requests to SAP AI Core, each with an OAuth token that is renewed before it expires."""

import asyncio
import math
import re
import time
from collections.abc import Collection, Mapping
from urllib.parse import urlencode

from vipcop_backends.remote.http.address import Address
from vipcop_backends.remote.http.client import Client
from vipcop_backends.remote.http.response import Response
from vipcop_backends.remote.sap.credentials import Credentials
from vipcop_remote.errors import BackendError, Fatal, ModelFailed, Transient

# The share of a token's life after which it is renewed. SAP's last two hours, and its own SDK
# also renews them an hour early.
RENEW_AFTER = 0.5

_FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class AccessToken:
    """A tenant's current token. It is kept in memory only, and outlives any one event loop."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._renew_at = -math.inf
        self.value = ""

    @property
    def is_due(self) -> bool:
        """Whether it is time for a new one. The wall clock also runs while a laptop sleeps."""
        return time.time() >= self._renew_at

    @property
    def secrets(self) -> list[str]:
        return [self._credentials.client_secret, self.value]

    def refused(self, value: str) -> None:
        """Note a 401. If another request has renewed the token since, the new one stands."""
        if value == self.value:
            self._renew_at = -math.inf

    async def renew(self, client: Client) -> None:
        """Get a new token. This is the only request that carries the client secret.

        Raises:
            BackendError: No token came. That is never billed.
        """
        asked_at = time.time()
        try:
            response = await self._ask(client)
            self.value, seconds = _token_in(response)
        except ModelFailed as error:  # no other context would fare better
            raise Fatal(f"SAP AI Core gave no token. {error}", billed=False) from None
        except BackendError as error:
            error.billed = False
            raise
        self._renew_at = asked_at + RENEW_AFTER * seconds

    async def _ask(self, client: Client) -> Response:
        credentials = self._credentials
        form = {"grant_type": "client_credentials", "client_id": credentials.client_id}
        if credentials.client_secret:
            form["client_secret"] = credentials.client_secret
        response = await client.send(
            "POST",
            credentials.token_url,
            urlencode(form).encode(),
            _FORM,
            allow=(401, 403),
            secrets=self.secrets,
        )
        if not response.is_success:
            raise Fatal(
                f"{response.host} answered {response.status}, and gave no token. "
                "Check the client id and the secret of your SAP AI Core service key."
            )
        return response


def _token_in(response: Response) -> tuple[str, float]:
    """The token in a reply, and the seconds that it lasts."""
    reply = response.json("access_token")
    token = str(reply["access_token"])
    seconds = str(reply.get("expires_in"))
    if not re.fullmatch(r"[!-~]+", token):
        raise Transient(f"{response.host} gave a token that no header can carry.")
    # With no stated life, it is used until it is refused.
    return token, float(seconds) if re.fullmatch(r"\d+(\.\d+)?", seconds) else math.inf


class AiCore:
    """One resource group of the AI API, on one event loop."""

    def __init__(
        self,
        address: Address,
        resource_group: str,
        token: AccessToken,
        client: Client,
    ) -> None:
        self.resource_group = resource_group
        self.token = token
        self._address = address
        self._client = client
        self._renewing = asyncio.Lock()

    async def sign_in(self) -> None:
        """Renew the token if that is due. Requests that find it so at once share one renewal."""
        async with self._renewing:
            if self.token.is_due:
                await self.token.renew(self._client)

    async def send(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        allow: Collection[int] = (),
    ) -> Response:
        """Send a request. If its token was revoked, which costs nothing, send it with a new one.

        `allow` is as for `Client.send`.
        """

        async def attempt(allowed: Collection[int]) -> Response:
            await self.sign_in()
            token = self.token.value
            own = {"Authorization": f"Bearer {token}", "AI-Resource-Group": self.resource_group}
            response = await self._client.send(
                method,
                self._address.shown + path,
                body,
                {**self._address.headers, **own, **(headers or {})},
                allow=allowed,
                secrets=[*self._address.secrets, *self.token.secrets],
            )
            if response.status == 401:
                self.token.refused(token)
            return response

        response = await attempt([401, *allow])
        return await attempt(allow) if response.status == 401 else response
