"""Waiting for a fit or a prediction that the service runs in the background."""

import asyncio
import time
from typing import Any, NamedTuple

from vipcop_backends.remote.http.failures import from_status
from vipcop_backends.remote.http.messages import error_code
from vipcop_backends.remote.http.response import status_of_late_error
from vipcop_backends.remote.priorlabs.api import Api
from vipcop_remote.backend import Call
from vipcop_remote.errors import (
    BackendError,
    ModelFailed,
    QuotaSpent,
    Stopped,
    TooLarge,
    Transient,
    model_failure,
)

# Seconds between polls. They start short, since most jobs are, and double.
FIRST_PAUSE = 0.02
LEAST_PAUSE = 0.3  # in the end, so that a server which asks for no pause is not flooded
DEFAULT_PAUSE = 5.0  # in the end, where the service does not say; as in the vendor's client
POLL_SILENCE = 120.0  # seconds, as in the vendor's client; a lost poll is free to repeat
STRAY_404S = 3  # a proxy's 404 says nothing about a job, unless it keeps coming

_REFIT_CODES = ("NEEDS_REFITTING", "KV_CACHE_INVALID")


class JobKind(NamedTuple):
    """Where to ask about a job.

    Attributes:
        outages: How many times the runtime may run out of retries, which takes about ten seconds.
    """

    name: str
    path: str
    id_field: str
    outages: int


FIT = JobKind("fit", "/tabpfn/get_fit_status", "fitted_train_set_id", outages=0)
# Giving up would lose an answer that is paid for.
PREDICTION = JobKind("prediction", "/tabpfn/get_predict_result", "fitted_test_set_id", outages=10)


async def wait_for(api: Api, call: Call, kind: JobKind, job: Any, timeout: float) -> Any:
    """Ask until a job has completed or failed. An unfamiliar status counts as pending.

    Args:
        job: The reply that named it.

    Returns:
        The last reply. A job that the service no longer knows counts as failed.
    """
    body = {kind.id_field: job[kind.id_field]}
    stray_404s = 0

    async def ask() -> Any:
        nonlocal stray_404s
        response = await api.send("POST", kind.path, body, allow=[404, 410], silence=POLL_SILENCE)
        if response.is_success:
            return response.json("status")
        is_stray = response.status == 404 and response.field("error_code") != "NOT_FOUND"
        if is_stray and stray_404s < STRAY_404S:
            stray_404s += 1
            raise Transient(f"{response.host} answered 404 when asked about the {kind.name}.")
        return {"status": "failed", "error": "the service no longer has it"}

    deadline = time.monotonic() + timeout
    outages = 0
    backoff = 0.0
    while job.get("status") not in ("completed", "failed"):
        pause = _pause(job.get("retry_in_secs"), backoff)
        if time.monotonic() + pause > deadline:
            raise ModelFailed(f"The service had not finished after {timeout:g} s.")
        await asyncio.sleep(pause)
        backoff = min(2 * backoff or FIRST_PAUSE, DEFAULT_PAUSE)
        try:
            job = await call.step("poll", ask)
        except Stopped as stop:
            outages += 1
            if stop.reason != "backend_failed" or outages > kind.outages:
                raise
    return job


def _pause(asked_for: object, backoff: float) -> float:
    if isinstance(asked_for, int | float):
        return max(asked_for, min(backoff, LEAST_PAUSE))
    return backoff


def job_failure(api: Api, kind: JobKind, job: Any) -> BackendError:
    """The error for a job that failed. Its code decides whether another attempt can help."""
    message = api.describe(f"The {kind.name} failed", job)
    by_code = from_status(api.address.host, status_of_late_error(job), job)
    by_words = model_failure(message)
    if isinstance(by_code, QuotaSpent):
        return QuotaSpent(message)
    if isinstance(by_code, ModelFailed) or isinstance(by_words, TooLarge):
        return by_words
    return Transient(message)


def needs_refit(failure: Any, status: int | None = None) -> bool:
    """Whether a failed prediction asks for a new fit. Older servers have no code for that."""
    code = error_code(failure)
    if code in ("", "USER_ERROR"):
        return status == 409 or "call fit() again" in str(failure).lower()
    return code in _REFIT_CODES
