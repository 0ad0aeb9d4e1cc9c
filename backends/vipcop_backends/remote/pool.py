"""Several replicas of one model as one backend."""

import copy
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, fields
from typing import Any

from numpy.typing import ArrayLike

from vipcop_backends.remote.endpoint import Endpoint
from vipcop_remote.backend import Backend, Call, Limits, Reply, Request, Shape, note_connection
from vipcop_remote.core.context import Task, digest
from vipcop_remote.errors import BackendError, Fatal, InputError, ModelFailed, Transient

LONGEST_COOLDOWN = 60.0  # seconds, so that a replica which has recovered is soon used again
_MAX_COUNTED_FAILURES = 10  # the cooldown has long stopped doubling by then
_RUNS_OF_ONE_REQUEST = (Backend.run, Endpoint.run)


@dataclass(eq=False)
class _Replica:
    """An opened member of a pool, with its load and its health."""

    backend: Backend
    in_flight: int = 0
    calls: int = 0
    failures: int = 0
    cooldown_ends: float = 0.0

    def priority(self, now: float) -> tuple[bool, float, int, int]:
        """The replica with the lowest priority gets the next call."""
        is_on_trial = self.failures > 0 and self.in_flight > 0  # it gets one call at a time
        return is_on_trial, max(self.cooldown_ends, now), self.in_flight, self.calls

    def record(self, is_healthy: bool) -> None:
        if is_healthy:
            self.failures = 0
            self.cooldown_ends = 0.0
        else:
            self.failures = min(self.failures + 1, _MAX_COUNTED_FAILURES)
            self.cooldown_ends = time.monotonic() + min(2**self.failures, LONGEST_COOLDOWN)


class Pool(Backend):
    """Sends each attempt to the least busy replica. `connect([...])` builds it.

    A replica that fails is left to cool down, for twice as long each time. Any replica may get
    any call, so the pool has the strictest of their limits and the highest of their prices.

    Args:
        replicas: Backends of the same model.

    Raises:
        InputError: There is no replica, or one needs several requests for a call.

    Example:
        >>> from vipcop_backends.local.builtin import Builtin
        >>> Pool([Builtin(), Builtin()]).concurrency
        2
    """

    def __init__(self, replicas: Sequence[Backend]) -> None:
        if not replicas or any(type(each).run not in _RUNS_OF_ONE_REQUEST for each in replicas):
            raise InputError(
                "A pool needs one or more replicas, each of which answers in a single request.",
            )
        self._members = list(replicas)
        self._key = uuid.uuid4().hex
        hosts = dict.fromkeys(each.host for each in replicas if each.host)
        self.host = ", ".join(hosts) or None
        self.token_variable = replicas[0].token_variable
        self.is_local = all(each.is_local for each in replicas)
        rates = [each.rates["predict"] for each in replicas if "predict" in each.rates]
        self.rates = {"predict": ", ".join(dict.fromkeys(rates))} if rates else {}
        self._combine_limits(replicas)

        # These are filled on the copy that `open` gives.
        self._replicas: list[_Replica] = []
        self._identities: list[str] = []

    def _combine_limits(self, members: Sequence[Backend]) -> None:
        self.concurrency = sum(each.concurrency for each in members)
        self.query_rows = min(each.query_rows for each in members)
        self.card = members[0].card
        self.has_quantiles = all(each.has_quantiles for each in members)
        self.reads_names = any(each.reads_names for each in members)
        self.has_drafts = any(each.has_drafts for each in members)
        self.roomy = all(each.roomy for each in members)
        timeouts = [each.default_timeout for each in members]
        self.default_timeout = max(filter(None, timeouts), default=None)
        strictest = {}
        for field in fields(Limits):
            caps = [getattr(each.limits, field.name) for each in members]
            strictest[field.name] = min(filter(None, caps), default=None)
        self.limits = Limits(**strictest)

    @property
    def name(self) -> str:
        first = self._replicas[0].backend if self._replicas else self._members[0]
        return f"{first.name}, in a pool of {len(self._members)}"

    @property
    def identity(self) -> str:
        identities = self._identities or [self._identity_of(each) for each in self._members]
        return digest(*sorted(identities))

    def _identity_of(self, member: Backend) -> str:
        note_connection(member, self._key)
        return member.identity

    @property
    def recipe(self) -> dict[str, Any] | None:
        """There is one only if the members' recipes differ in nothing but their address."""
        recipes = [each.recipe or {} for each in self._members]
        options = [{**recipe, "backend": None} for recipe in recipes]
        if not all(recipes) or any(each != options[0] for each in options):
            return None
        return {**options[0], "backend": [recipe["backend"] for recipe in recipes]}

    def without_secrets(self) -> None:
        return None

    def pinned(self, recipe: dict[str, Any]) -> Backend:
        pinned = copy.copy(self)
        pinned._members = [each.pinned(recipe) for each in self._members]
        return pinned

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        opened = copy.copy(self)
        opened._replicas = []
        opened._identities = [self._identity_of(each) for each in self._members]
        errors = []
        async with AsyncExitStack() as stack:
            for position, member in enumerate(self._members):
                try:
                    backend = await stack.enter_async_context(member.open(task, call))
                except BackendError as error:
                    errors.append(error)
                    continue
                opened._replicas.append(_Replica(backend))
                # A local model is known by its weights, which are loaded now. A remote one must
                # count the same whether it is up or down, and its replies reveal any change.
                if not member.host:
                    opened._identities[position] = self._identity_of(backend)
            if not opened._replicas:
                raise Fatal(f"No replica is up. {errors[0]}", billed=False)
            opened._combine_limits([each.backend for each in opened._replicas])
            yield opened

    async def price(self, shape: Shape, call: Call) -> int:
        return max([await each.backend.price(shape, call) for each in self._replicas])

    async def usage(self, call: Call) -> str | None:
        quotas = [await each.backend.usage(call) for each in self._replicas]
        return "; ".join(dict.fromkeys(filter(None, quotas))) or None

    async def allowance(self, call: Call) -> int | None:
        allowances = [await each.backend.allowance(call) for each in self._replicas]
        return min((each for each in allowances if each is not None), default=None)

    def body_bytes(self, request: Request) -> int:
        return max(each.backend.body_bytes(request) for each in self._replicas)

    async def predict(self, request: Request) -> ArrayLike | Reply:
        now = time.monotonic()
        replica = min(self._replicas, key=lambda each: each.priority(now))
        replica.in_flight += 1
        replica.calls += 1
        is_healthy = False
        try:
            answer = await replica.backend.predict(request)
            is_healthy = True
            return answer
        except ModelFailed:  # the context is at fault, and not the replica
            is_healthy = True
            raise
        except Fatal as error:  # drop this replica, and let the runtime try another
            if self._replicas == [replica]:
                raise
            self._replicas = [each for each in self._replicas if each is not replica]
            raise Transient(str(error), billed=error.billed) from error
        finally:  # a timeout arrives here as a cancellation
            replica.in_flight -= 1
            replica.record(is_healthy)
