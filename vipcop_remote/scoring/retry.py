"""The retry policy. This is the only layer that sends a request again."""

import logging
from typing import NoReturn

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from vipcop_remote.errors import BackendError, ModelFailed, Stopped, Throttled, Transient, redacted
from vipcop_remote.scoring.throttle import Throttle

log = logging.getLogger("vipcop_remote")

BILLED_ATTEMPTS = 7  # where one request in five fails, one context in 78,000 is lost
FREE_ATTEMPTS = 9  # these cost only time: about 11 s of backoff, in which a server can restart
PAUSES_IN_A_ROW = 9  # a service that refuses after this many pauses is not just busy
BACKOFF = wait_random_exponential(multiplier=0.25, max=5)


class RetryPolicy:
    """When to send one request again, how long to wait first, and when to give up.

    Args:
        description: The request, as the log names it.
        throttle: The connection's, which counts the pauses that all workers share.
        billable: Whether an attempt at this request can cost money.
    """

    def __init__(self, description: str, throttle: Throttle, *, billable: bool) -> None:
        self._description = description
        self._throttle = throttle
        self._billable = billable
        self._billed_failures = 0
        self._free_failures = 0

    def retrying(self) -> AsyncRetrying:
        return AsyncRetrying(
            retry=retry_if_exception_type((Throttled, Transient)),
            after=self._count_failure,
            wait=self._wait,
            stop=self._should_stop,
            before_sleep=self._log_retry,
            retry_error_callback=self._give_up,
        )

    def _count_failure(self, state: RetryCallState) -> None:
        error = _error(state)
        if isinstance(error, Throttled):
            return  # the throttle counts these, for all workers together
        if self._billable and error.billed:
            self._billed_failures += 1
        else:
            self._free_failures += 1

    def _wait(self, state: RetryCallState) -> float:
        if isinstance(_error(state), Throttled):
            return 0  # the next attempt waits in the throttle, with every other worker
        return BACKOFF(state)

    def _should_stop(self, _: RetryCallState) -> bool:
        return (
            self._billed_failures >= BILLED_ATTEMPTS
            or self._free_failures >= FREE_ATTEMPTS
            or self._throttle.pauses_in_a_row >= PAUSES_IN_A_ROW
        )

    def _log_retry(self, state: RetryCallState) -> None:
        error = _error(state)
        log.debug(
            "Retrying %s in %.2f s. Attempt %d ended in %s: %s",
            self._description,
            state.upcoming_sleep,
            state.attempt_number,
            type(error).__name__,
            redacted(str(error)),
        )

    def _give_up(self, state: RetryCallState) -> NoReturn:
        """Billed failures may be this context's fault. Any others mean that the service is down."""
        error = _error(state)
        if self._billed_failures >= BILLED_ATTEMPTS:
            raise ModelFailed(f"{error} Gave up after {self._billed_failures} attempts.") from error
        raise Stopped(f"{error} Gave up after repeated attempts.") from error


def _error(state: RetryCallState) -> BackendError:
    assert state.outcome is not None
    error = state.outcome.exception()
    assert isinstance(error, BackendError)
    return error
