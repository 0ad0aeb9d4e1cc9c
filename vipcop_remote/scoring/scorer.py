"""The async scoring interface: contexts in, scores out."""

import itertools
from collections.abc import Iterable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from vipcop_remote.backend import Backend
from vipcop_remote.core.context import Context, Floats, Task, digest
from vipcop_remote.core.metrics import Labels, MetricLike
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import InputError, ModelFailed, RunFolderError, VipcopError
from vipcop_remote.scoring.answer_cache import Cache, passing_journal
from vipcop_remote.scoring.budget import Budget, as_budget
from vipcop_remote.scoring.connection import connect
from vipcop_remote.scoring.database import JournalBusy
from vipcop_remote.scoring.journal import JOURNAL, Journal
from vipcop_remote.scoring.questions import answers
from vipcop_remote.scoring.session import Outcome, Session, open_backend, open_session
from vipcop_remote.scoring.versions import latest_version, warn_if_outdated


@dataclass(frozen=True, eq=False)
class Score:
    """A context's metric on the validation rows. If the model failed on it, `value` is None and `error` says why."""

    context: Context
    value: float | None
    answer: Floats | None = field(default=None, repr=False)
    """The model's own answer: a probability for each validation row and class, or a number for each row."""
    error: VipcopError | None = None


class Scorer:
    """Scores contexts of `X` on validation rows, concurrently. Use it in `async with`.

    Args:
        X, y: The table that contexts index, and its labels.
        validation: `(X_val, y_val)`, the rows that every context is asked about.
        backend: Anything that `connect` takes, or its result.
        metric: A name, a scikit-learn scorer or a function. By default roc_auc, or rmse for regression.
        task: "classification" or "regression", where the metric and labels leave it open.
        budget: Hard caps. Without one, the scorer pays for just the contexts that it is handed.
        run_dir: A folder for the journal, so that a later scorer gets the same answers for nothing, and the
            budget spans both. Without one, a remote model's answers are kept in the user's cache for a week.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        validation: tuple[Any, Any] | None = None,
        backend: Any = "builtin",
        metric: MetricLike = None,
        task: Task | None = None,
        budget: Budget | None = None,
        run_dir: str | Path | None = None,
    ) -> None:
        if validation is None:
            raise InputError("A Scorer needs validation=(X_val, y_val), since any row of X may be in a context.")
        self._connection, self._budget = connect(backend), as_budget(budget)
        self._journal_path = None if run_dir is None else Path(run_dir).expanduser() / JOURNAL
        self._problem = build_problem(X, y, validation, metric, task)
        self._stack: AsyncExitStack | None = None
        self._session: Session | None = None

    @property
    def classes(self) -> Labels | None:
        """The order of an answer's columns."""
        return self._problem.classes

    @property
    def calls(self) -> int:
        """Attempts that may have been billed, with those that the run folder records from before."""
        return self._session.account.own.calls if self._session else 0

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            backend = await stack.enter_async_context(open_backend(self._connection, self._problem.task))
            fingerprint = await off_loop(lambda: self._problem.fingerprint)
            journal = stack.enter_context(closing(self._journal(backend, fingerprint)))
            for name, value in (("data", fingerprint), ("model", backend.identity)):
                if journal.attempts() and journal.fact(name) != value:
                    raise RunFolderError(f"{self._journal_path} was recorded with different {name}. Use a new folder.")
                journal.set_fact(name, value)
            warn_if_outdated(backend, self._problem.task, journal.held_version())
            self._session = await stack.enter_async_context(
                open_session(self._connection, backend, journal, self._budget)
            )
            self._stack = stack.pop_all()
        return self

    def _journal(self, backend: Backend, fingerprint: str) -> Journal:
        if self._journal_path or not backend.host:
            return Journal(self._journal_path)
        for copy in itertools.count():  # scorers that are open at once each need their own
            with suppress(JournalBusy):
                journal = Cache(passing_journal(digest(fingerprint, backend.identity, str(copy))))
                break
        journal.restart(latest_version(backend, self._problem.task), may_switch=True)
        return journal

    async def __aexit__(self, *_: object) -> None:
        stack, self._stack = self._stack, None
        if stack:
            await stack.aclose()

    async def score(self, contexts: Iterable[Context]) -> list[Score]:
        """Score these contexts, in the order given. Each distinct context is paid for once.

        Raises `BudgetSpent`, before any call, unless the budget covers them all.
        """
        if not self._stack or not self._session:
            raise InputError("Open the scorer first: `async with Scorer(...) as scorer`.")
        contexts = list(contexts)
        problem, labelled = self._problem, np.zeros(self._problem.original_rows, bool)
        labelled[problem.train] = True
        for context in contexts:
            if not isinstance(context, Context):
                raise InputError(f"Scorer.score takes Context(rows, columns) objects, not {type(context).__name__}.")
            for name, positions, count in (
                ("row", context.rows, problem.original_rows),
                ("column", context.columns, len(problem.columns)),
            ):
                if positions.max() >= count:
                    raise InputError(f"A context names {name} {positions.max():,}, and X has {count:,} {name}s.")
            if not (known := labelled[context.rows]).all():
                raise InputError(f"A context names row {context.rows[~known][0]:,}, which has no label.")
            size = len(context.rows), len(context.columns)
            self._session.backend.require_fit(*size, problem.task, problem.y[context.rows])
        outcomes = await answers(self._session, problem, [(context, problem.validation) for context in contexts])
        pairs = zip(contexts, outcomes, strict=True)
        return await off_loop(lambda: [_score(problem, *pair) for pair in pairs])


def _score(problem: Problem, context: Context, outcome: Outcome) -> Score:
    if isinstance(outcome, VipcopError):
        return Score(context, None, error=outcome)
    if (value := problem.measure(problem.validation, outcome)) is None:
        return Score(context, None, outcome, ModelFailed(f"The metric {problem.metric.name} has no finite value."))
    return Score(context, value, outcome)
