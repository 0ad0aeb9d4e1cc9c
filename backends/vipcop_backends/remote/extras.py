"""What only some TabPFN containers offer: keeping a fit, and quantiles.

No route says which a server has. So a request asks for them, and if it is refused, for less.
"""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

from vipcop_remote.backend import Request

MOST_KEPT = 256  # more than any result has, and each takes only an id here
# Before a kept fit has ever answered. The server may lack the memory, or be several servers.
MOST_SETBACKS = 3

_REFUSALS = (400, 422, 507)
# The vendor says only that a fit which was dropped "surfaces as an error".
_REFUSALS_OF_AN_ID = (*_REFUSALS, 404, 409, 410, 424)


class Variant(NamedTuple):
    """One way to ask for a prediction.

    Attributes:
        quantiles: Whether to ask for the request's quantiles.
        keep_fit: Whether to ask the server to keep the fit.
        model_id: A fit that it has kept, to name in place of the context.
    """

    quantiles: bool = False
    keep_fit: bool = False
    model_id: str = ""

    def is_refused(self, status: int) -> bool:
        """Whether the server turned this down unanswered, so that a plainer one may do."""
        return status in (_REFUSALS_OF_AN_ID if self.model_id else _REFUSALS)


class Extras:
    """What one server has shown that it offers, and the fits that it keeps for us.

    Args:
        may_keep_fits: False if the protocol or the user's own `fit_mode` rules that out.
    """

    def __init__(self, may_keep_fits: bool) -> None:
        # None until the server has shown.
        self._keeps_fits: bool | None = None if may_keep_fits else False
        self._has_quantiles: bool | None = None
        self._setbacks = 0
        self._model_ids: OrderedDict[str, str] = OrderedDict()  # the least recent comes first
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, request: Request) -> AsyncIterator[None]:
        """A block for one call. While one sends a context to keep, the others wait for its id."""
        if self._needs_fit(request):
            async with self._locks.setdefault(request.context_key, asyncio.Lock()):
                if self._needs_fit(request):
                    yield
                    return
        yield

    def variants(self, request: Request) -> list[Variant]:
        """The ways to ask, from the best to the plainest that can still help."""
        quantiles = bool(request.quantiles) and self._has_quantiles is not False
        variants = []
        if self._wants_kept_fit(request):
            model_id = self._model_ids.get(request.context_key)
            if model_id:
                variants.append(Variant(quantiles, keep_fit=True, model_id=model_id))
            variants.append(Variant(quantiles, keep_fit=True))
        if not variants or not self._keeps_fits:
            variants.append(Variant(quantiles))
        if quantiles and not self._has_quantiles:
            variants.append(Variant())
        return variants

    def record_answer(self, request: Request, variant: Variant, model_id: object) -> None:
        """Learn from the variant that was answered. A refusal alone may be the data's fault."""
        if request.quantiles and self._has_quantiles is None:
            self._has_quantiles = variant.quantiles
        if not self._wants_kept_fit(request):
            return
        if variant.model_id:
            self._keeps_fits = True
            self._keep(request.context_key, variant.model_id)
        elif variant.keep_fit and model_id and isinstance(model_id, str):
            if request.context_key in self._model_ids:  # the earlier id was refused
                self._count_setback()
            self._keep(request.context_key, model_id)
        elif self._keeps_fits:  # it keeps others, so calls need not wait for this one's id
            self._keep(request.context_key, "")
        else:
            self._keeps_fits = False

    def record_crash(self, request: Request, variant: Variant) -> None:
        """Learn from a 500, which is how some servers fail to keep or to find a fit."""
        if variant.keep_fit:
            self._model_ids.pop(request.context_key, None)
            self._count_setback()

    def _wants_kept_fit(self, request: Request) -> bool:
        return bool(request.context_key) and self._keeps_fits is not False

    def _needs_fit(self, request: Request) -> bool:
        return self._wants_kept_fit(request) and request.context_key not in self._model_ids

    def _keep(self, context_key: str, model_id: str) -> None:
        self._model_ids[context_key] = model_id
        self._model_ids.move_to_end(context_key)
        if len(self._model_ids) > MOST_KEPT:
            self._model_ids.popitem(last=False)

    def _count_setback(self) -> None:
        self._setbacks += 1
        if self._setbacks >= MOST_SETBACKS and not self._keeps_fits:
            self._keeps_fits = False
