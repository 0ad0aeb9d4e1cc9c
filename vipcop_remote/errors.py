"""Every error raised on purpose.

VipcopError
    InputError           the table, an option or a name is wrong; nothing was paid
    RunFolderError       a run folder cannot be opened or continued
        Diverged
    BackendError         one request failed; the runtime acts on the kind
        Throttled        wait, then send it again
        Transient        send it again
            TimedOut
        ModelFailed      leave this context out
            TooLarge
        QuotaSpent       stop; resume later
        Fatal            stop; no request can succeed
    Stopped              no further call will be made
        BudgetSpent
"""

import re
import shlex
import subprocess
import sys
from importlib.metadata import requires
from typing import Literal

StopReason = Literal[
    "finished",
    "plateau",
    "fits",
    "budget",
    "deadline",
    "interrupted",
    "quota",
    "backend_failed",
    "at_chance",
]
CAUSE = " The cause: "  # in a note, this comes before a model's own words

_SAYS_TOO_LARGE = re.compile(
    r"(?i)too (large|big)|too many (rows|samples|cells)|out of memory"
    r"|(samples|rows).*(exceed|greater than)"
)
_QUERIES = r"(queries|(query|test|prediction)[ _](rows|samples|set rows)|rows to predict|x_test)"
_SAYS_TOO_MANY_QUERIES = re.compile(
    rf"(?i)(too many|at most|more than|up to|max(imum)?( number)?( of)?)[ _]([\d,]+ )?{_QUERIES}"
    rf"|{_QUERIES}[^.]{{0,40}}(exceed|greater than|more than|too large|too many)"
)
_STATES_A_MAXIMUM = re.compile(
    r"(?i)\b(max(imum)?|at most|limit|up to|(more|greater) than|exceeds?)\b\D{0,40}"
    r"(?P<number>[1-9]\d*(,\d{3})*)"
)
_SAYS_BODY_TOO_LARGE = re.compile(r"(?i)(payload|entity|content|body|request) (is )?too (large|big)")


class VipcopError(Exception):
    """The base of every error that this package raises on purpose."""


class VipcopWarning(UserWarning):
    """The work goes on, but its result may not be what the user meant."""


class InputError(VipcopError, ValueError):
    """The table, an option or a name is wrong."""


class RunFolderError(VipcopError):
    """A run folder cannot be opened or continued."""


class Diverged(RunFolderError):
    """A resumed run asks for a call that differs from the one in its journal."""


class BackendError(VipcopError):
    """One request failed.

    Args:
        message: What went wrong, without keys or data.
        billed: False only if the request certainly cost nothing.
        retry_after: The seconds to wait before another attempt, if the service said.

    Example:
        >>> Transient("The connection broke.").billed
        True
        >>> Throttled("Too fast.", retry_after=2).billed
        False
    """

    reason: StopReason = "backend_failed"

    def __init__(
        self,
        message: str,
        *,
        billed: bool = True,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.billed = billed
        self.retry_after = retry_after


class Throttled(BackendError):
    """The service asked for a slower pace, perhaps saying how many seconds to wait."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message, billed=False, retry_after=retry_after)


class Transient(BackendError):
    """A temporary failure. The request is sent again."""


class TimedOut(Transient):
    """No answer came in time, here or at a gateway. A large batch of queries is then split."""


class ModelFailed(BackendError):
    """The model cannot answer for this context, though it may for others."""


class TooLarge(ModelFailed):
    """The context or the queries exceed what the model takes. Fewer queries are then tried.

    Args:
        message: What went wrong, without keys or data.
        billed: False only if the request certainly cost nothing, as with HTTP 413.
        part: What was too large. Fewer queries are tried for "queries" and for "body". The
            message's own words count too, if they speak of too many queries.
        most_queries: The most query rows that the service takes, if it said.
    """

    def __init__(
        self,
        message: str,
        *,
        billed: bool = True,
        part: Literal["context", "queries", "body"] | None = None,
        most_queries: int | None = None,
    ) -> None:
        super().__init__(message, billed=billed)
        self.part = part
        self.most_queries = most_queries
        if part != "context" and _SAYS_TOO_MANY_QUERIES.search(message):
            self.part = "queries"
            stated = _STATES_A_MAXIMUM.search(message)
            if stated and not most_queries:
                self.most_queries = int(stated["number"].replace(",", ""))
        elif part is None and _SAYS_BODY_TOO_LARGE.search(message):
            self.part = "body"


class QuotaSpent(BackendError):
    """The account's quota is used up. The message says when it resets, if that is known."""

    def __init__(self, message: str) -> None:
        super().__init__(message, billed=False)


class Fatal(BackendError):
    """No request can succeed: a refused token, a wrong address, missing weights."""


class Stopped(VipcopError):
    """No further call will be made, for `reason`."""

    def __init__(self, message: str, reason: StopReason = "backend_failed") -> None:
        super().__init__(message)
        self.reason: StopReason = reason


class BudgetSpent(Stopped):
    """What is left of the budget does not cover the calls asked for."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "budget")


def model_failure(message: str) -> ModelFailed:
    """`TooLarge` if a model's own words say so, since few models have an error type for it."""
    if _SAYS_TOO_LARGE.search(message) or _SAYS_TOO_MANY_QUERIES.search(message):
        return TooLarge(message)
    return ModelFailed(message)


def redacted(text: str) -> str:
    """Someone else's message, without bearer tokens, or the passwords and queries of URLs.

    Example:
        >>> redacted("Cannot reach https://me:pw@models.example/predict?key=abc")
        'Cannot reach https://models.example/predict'
    """
    text = re.sub(r"(?i)bearer\s+\S+", "Bearer ***", text)
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"\?\S+", "", text)


def missing_extra(extra: str, purpose: str) -> InputError:
    """The error for an optional dependency that is not installed.

    The project is not on PyPI, so the command names the extra's own packages, which are.
    """
    packages = []
    for requirement in requires("vipcop-remote") or ():
        package, _, marker = requirement.partition(";")
        if re.search(f"""['"]{extra}['"]""", marker):
            packages.append(f'"{package.strip()}"')
    command = " ".join([shell_quoted(sys.executable), "-m pip install", *packages])
    return InputError(f"{purpose} needs the '{extra}' extra. Install it with: {command}")


def shell_quoted(word: str) -> str:
    """One word of a command that the user is to paste. Windows takes no single quotes."""
    return subprocess.list2cmdline([word]) if sys.platform == "win32" else shlex.quote(word)


def whole_number(name: str, value: object, least: int = 1) -> None:
    """Refuse an option that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def positive_number(name: str, value: float) -> None:
    """Refuse an option that is not a finite number above zero."""
    if not hasattr(value, "__float__") or not 0 < value < float("inf"):
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
