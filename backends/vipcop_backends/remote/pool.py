"""Several replicas of one model as one backend."""

import copy
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import astuple, dataclass
from typing import Any

from numpy.typing import ArrayLike

from vipcop_remote.backend import Backend, Call, Limits, Reply, Request, Shape, note_connection
from vipcop_remote.core.context import Task, digest
from vipcop_remote.errors import BackendError, Fatal, InputError, ModelFailed, Transient

LONGEST_REST = 60.0


@dataclass(eq=False)
class _Replica:
    backend: Backend
    busy: int = 0
    calls: int = 0
    failures: int = 0
    rests_until: float = 0.0


class Pool(Backend):
    """Each attempt goes to the least busy replica. One that fails rests, for twice as long each time.

    Any replica may get any call, so the pool has the strictest of their limits and the highest of their prices.
    """

    def __init__(self, replicas: Sequence[Backend]) -> None:
        if not replicas or any(type(each).run is not Backend.run for each in replicas):
            raise InputError("A pool needs one or more replicas, each of which answers in a single request.")
        hosts = list(dict.fromkeys(each.host for each in replicas if each.host))
        self._members = list(replicas)
        self._replicas: list[_Replica] = []
        self._identities: list[str] = []
        self._key = uuid.uuid4().hex
        self.host = ", ".join(hosts) or None
        self.token_variable = replicas[0].token_variable
        self.is_local = all(each.is_local for each in replicas)
        rates = [each.rates["predict"] for each in replicas if "predict" in each.rates]
        self.rates = {"predict": ", ".join(dict.fromkeys(rates))} if rates else {}
        self._take_on(replicas)

    def _take_on(self, members: Sequence[Backend]) -> None:
        self.concurrency = sum(each.concurrency for each in members)
        self.query_rows = min(each.query_rows for each in members)
        caps_by_kind = zip(*(astuple(each.limits) for each in members), strict=True)
        self.limits = Limits(*(min(filter(None, caps), default=None) for caps in caps_by_kind))
        self.card = members[0].card

    @property
    def name(self) -> str:
        first = self._replicas[0].backend if self._replicas else self._members[0]
        return f"{first.name}, in a pool of {len(self._members)}"

    @property
    def identity(self) -> str:
        return digest(*sorted(self._identities or map(self._identity_of, self._members)))

    def _identity_of(self, member: Backend) -> str:
        note_connection(member, self._key)
        return member.identity

    @property
    def recipe(self) -> dict[str, Any] | None:
        recipes = [each.recipe for each in self._members]
        options = [{**recipe, "backend": None} for recipe in recipes if recipe]
        if len(options) < len(recipes) or any(each != options[0] for each in options):
            return None
        return {**options[0], "backend": [recipe["backend"] for recipe in recipes if recipe]}

    def without_secrets(self) -> None:
        return None

    @asynccontextmanager
    async def open(self, task: Task, call: Call) -> AsyncIterator[Backend]:
        opened, faults = copy.copy(self), []
        opened._replicas, opened._identities = [], [self._identity_of(each) for each in self._members]
        async with AsyncExitStack() as stack:
            for at, member in enumerate(self._members):
                try:
                    backend = await stack.enter_async_context(member.open(task, call))
                except BackendError as error:
                    faults.append(error)
                    continue
                opened._replicas.append(_Replica(backend))
                # A local model is known by its weights. A remote one may be down, and its replies reveal a change.
                if not member.host:
                    opened._identities[at] = self._identity_of(backend)
            if not opened._replicas:
                raise Fatal(f"No replica is up. {faults[0]}", billed=False)
            opened._take_on([each.backend for each in opened._replicas])
            yield opened

    async def price(self, shape: Shape, call: Call) -> int:
        return max([await each.backend.price(shape, call) for each in self._replicas])

    async def usage(self, call: Call) -> str | None:
        allowances = [await each.backend.usage(call) for each in self._replicas]
        return "; ".join(dict.fromkeys(filter(None, allowances))) or None

    async def predict(self, request: Request) -> ArrayLike | Reply:
        now = time.monotonic()
        # A replica that has failed is tried again with one call at a time.
        replica = min(
            self._replicas,
            key=lambda each: (bool(each.failures and each.busy), max(each.rests_until, now), each.busy, each.calls),
        )
        replica.busy, replica.calls = replica.busy + 1, replica.calls + 1
        healthy = False
        try:
            answer, healthy = await replica.backend.predict(request), True
            return answer
        except ModelFailed:
            healthy = True
            raise
        except Fatal as error:
            if replica in self._replicas and len(self._replicas) == 1:
                raise
            self._replicas = [each for each in self._replicas if each is not replica]
            raise Transient(str(error), billed=error.billed) from error
        finally:  # a timeout arrives here as a cancellation
            replica.busy -= 1
            replica.failures = 0 if healthy else min(replica.failures + 1, 10)
            replica.rests_until = 0 if healthy else time.monotonic() + min(2**replica.failures, LONGEST_REST)
