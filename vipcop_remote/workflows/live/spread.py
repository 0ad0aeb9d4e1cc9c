"""What turns a live predictor's answers into quantiles, fitted on first use if the run lacks it."""

import asyncio
import uuid
import warnings

from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import Stopped, VipcopWarning
from vipcop_remote.search.spread import Spread, fit_spread
from vipcop_remote.workflows.intervals import EXTRA_CALL_NOTE, HeldOut
from vipcop_remote.workflows.live.model import LiveModel
from vipcop_remote.workflows.predict import Prediction


class LazySpread:
    """A table that fitted whole has no spread, and one costs a call. All callers share that call."""

    def __init__(self, spread: Spread | None) -> None:
        self._spread = spread
        self._fitting: asyncio.Task[Spread] | None = None
        self._is_closed = False

    async def get(self, model: LiveModel) -> Spread:
        if self._spread:
            return self._spread
        if not self._is_closed and (self._fitting is None or self._fitting.done()):
            self._fitting = asyncio.create_task(self._fit(model))
        fitting = self._fitting
        if fitting:
            await asyncio.wait([fitting])  # a caller that gives up does not cancel it
        if not fitting or fitting.cancelled():
            raise Stopped("The predictor was closed before its intervals were ready.", "interrupted")
        return fitting.result()

    async def close(self) -> None:
        self._is_closed = True
        if self._fitting:
            self._fitting.cancel()
            await asyncio.gather(self._fitting, return_exceptions=True)

    async def _fit(self, model: LiveModel) -> Spread:
        """The call is made on the predictor's own session, so that its budget covers it."""
        session = model.session
        held_out = HeldOut.of(Prediction(model.saved, session.connection, model.saved.x, False))
        if session.backend.host:
            warnings.warn(EXTRA_CALL_NOTE, VipcopWarning, stacklevel=1)
        model.resume()
        answer = await held_out.prediction.ask(session, uuid.uuid4().hex)
        self._spread = await off_loop(fit_spread, held_out.y, answer)
        assert self._spread is not None
        return self._spread
