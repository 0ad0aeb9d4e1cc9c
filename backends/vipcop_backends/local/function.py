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
    """A function as a model. `connect(function, ...)` builds it.

    Args:
        function: Takes the arrays `(x, y, queries)` of a `Request`, and returns its predictions.
        name: What reports call the model.
        host: Where the function sends the data, if anywhere. Such runs are always journalled.
        identity: Your own name for this version of the model, in place of a digest of its code
            and data. Recorded answers are reused for the same identity.

    Raises:
        InputError: The function does not take three arguments.

    Example:
        >>> def mean(x, y, queries):
        ...     return [y.mean()] * len(queries)
        >>> Function(mean).name
        'mean'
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
            message = f"As a backend, {self._name} must take (x, y, queries): {error}."
            raise InputError(message) from error

    @property
    def name(self) -> str:
        return self._name

    def _answers_depend_on(self) -> object:
        return self._identity or self._function

    def without_secrets(self) -> dict[str, Any]:
        return {
            "backend": self._function,
            "name": self._name,
            "host": self.host,
            "identity": self._identity,
        }

    async def predict(self, request: Request) -> ArrayLike:
        try:
            if inspect.iscoroutinefunction(self._function):
                return await self._function(request.x, request.y, request.queries)
            answer = await off_loop(self._function, request.x, request.y, request.queries)
            return await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            raise_as_ours(error, self._name)
