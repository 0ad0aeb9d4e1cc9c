"""A plain function as a backend, blocking or async."""

import inspect
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from vipcop_backends.local.http_errors import raise_as_ours
from vipcop_remote.backend import Backend, Request
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import InputError


class Function(Backend):
    """Calls `function(x, y, queries)` with the arrays of a `Request`, and expects its answer.

    Args:
        name: What reports call the model.
        host: Where the function sends the data, if anywhere. Such runs are always journalled.
        identity: Your word for which model this is, in place of a digest of the function's code and data.
            Recorded answers are reused for the same identity.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        host: str | None = None,
        identity: str | None = None,
    ) -> None:
        self.host = host
        self._function = function
        self._identity = identity
        self._name = name or getattr(function, "__name__", type(function).__name__)
        try:
            inspect.signature(function).bind("x", "y", "queries")
        except TypeError as error:
            raise InputError(f"As a backend, {self._name} must take (x, y, queries): {error}.") from error

    @property
    def name(self) -> str:
        return self._name

    def _answers_depend_on(self) -> object:
        return self._identity or self._function

    async def predict(self, request: Request) -> ArrayLike:
        tables = request.x, request.y, request.queries
        try:
            if inspect.iscoroutinefunction(self._function):
                return await self._function(*tables)
            answer = await off_loop(self._function, *tables)
            return await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            raise_as_ours(error, self._name)
