"""`Scorer`: contexts in, scores out. Every search and comparison asks through it."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from vipcop_remote.backend import Backend, Limits, Shape
from vipcop_remote.core.context import Context, Floats, Ints, Task, digest
from vipcop_remote.core.metrics import Labels, MetricLike
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.building import build_problem
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import InputError, ModelFailed, RunFolderError, TooLarge, VipcopError
from vipcop_remote.scoring.budget import Budget, as_budget
from vipcop_remote.scoring.cache import CacheJournal, cache_journal_path
from vipcop_remote.scoring.connection import connect
from vipcop_remote.scoring.dispatch import Round
from vipcop_remote.scoring.journal import JOURNAL, Journal
from vipcop_remote.scoring.journal.contexts import Asked
from vipcop_remote.scoring.journal.database import JournalBusy
from vipcop_remote.scoring.pending import pending_requests
from vipcop_remote.scoring.rounds import Rounds
from vipcop_remote.scoring.session import Outcome, Session, open_backend, open_session
from vipcop_remote.scoring.versions import latest_version, warn_if_outdated

_NOT_OPEN = "Open the scorer first: `async with Scorer(...) as scorer`."


@dataclass(frozen=True, eq=False)
class Score:
    """How one context did. `Scorer.score` returns these.

    Attributes:
        context: The context that was scored.
        value: The metric on the query rows, or None if the model failed or it has no value there.
        answer: The model's own answer: a probability for each query row and class, or in
            regression a number for each query row. None if the model failed.
        error: Why `value` is None, if it is.
        queries: The positions of the rows that were asked about, in the order of `answer`.
    """

    context: Context
    value: float | None
    answer: Floats | None = field(default=None, repr=False)
    error: VipcopError | None = None
    queries: Ints = field(default_factory=lambda: np.zeros(0, np.int64), repr=False)


@dataclass(frozen=True)
class _Fingerprints:
    """Journalled state: the data and the model that a scorer's folder was recorded with."""

    data: str | None = None
    model: str | None = None


class Scorer:
    """Scores contexts of `X` on validation rows, concurrently. Use it in `async with`.

    Args:
        X: The table that contexts index.
        y: Its labels.
        validation: `(X_val, y_val)`, the rows that contexts are asked about by default.
        backend: Anything that `connect` takes, or its result.
        metric: A name, a scikit-learn scorer or a function. By default roc_auc, or in
            regression rmse.
        task: "classification" or "regression", where the metric and labels leave it open.
        budget: Hard caps. Without one, the scorer pays for just the contexts that it is handed.
        run_dir: A folder for the journal, so that a later scorer gets the same answers at no
            cost, and the budget spans both. Without one, a remote model's answers are kept in the
            user's cache for a week.

    Attributes:
        problem: The typed table: the rows of `X`, and then the validation rows.
        validation: The positions in `problem` of the rows that are asked about by default.

    Raises:
        VipcopError: The table or an option is wrong. On entering the block: the backend cannot
            be opened, or `run_dir` was recorded with other data or another model.

    Example:
        >>> import asyncio
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> async def main():
        ...     async with Scorer(X[:400], y[:400], validation=(X[400:], y[400:])) as scorer:
        ...         return await scorer.score([Context(rows=range(100), columns=range(30))])
        >>> (score,) = asyncio.run(main())
        >>> score.value > 0.9, score.answer.shape
        (True, (169, 2))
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
            reason = "since any row of X may be in a context"
            raise InputError(f"A Scorer needs validation=(X_val, y_val), {reason}.")
        self._connection = connect(backend)
        self._budget = as_budget(budget)
        self._journal_path = None if run_dir is None else Path(run_dir).expanduser() / JOURNAL
        self._stack = AsyncExitStack()
        self.problem = build_problem(X, y, validation, metric, task)
        self.validation = self.problem.validation
        self._session: Session | None = None
        self._proxy_session: Session | None = None
        self._rounds: Rounds | None = None

    @classmethod
    def on_session(
        cls,
        problem: Problem,
        session: Session,
        *,
        validation: Ints | None = None,
        proxy: Session | None = None,
    ) -> Self:
        """For this package's workflows: a scorer on a backend and a journal that are already open.

        It needs no `async with`. It can be used until whoever opened the sessions closes them.

        Args:
            problem: The typed and split table.
            session: The main backend, with its journal and budget.
            validation: The rows to ask about by default, if not all the validation rows.
            proxy: A cheaper backend that answers the first rounds of a search.
        """
        scorer = cls.__new__(cls)
        scorer.problem = problem
        scorer.validation = problem.validation if validation is None else validation
        scorer._attach(session, proxy)
        return scorer

    async def __aenter__(self) -> Self:
        task = self.problem.task
        async with AsyncExitStack() as stack:
            backend = await stack.enter_async_context(open_backend(self._connection, task))
            fingerprint = await off_loop(lambda: self.problem.fingerprint)
            journal = stack.enter_context(closing(self._open_journal(backend, fingerprint)))
            self._claim(journal, _Fingerprints(fingerprint, backend.identity))
            warn_if_outdated(backend, task, journal.answers.required_version())
            opening = open_session(self._connection, backend, journal, self._budget)
            self._attach(await stack.enter_async_context(opening), proxy=None)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._rounds = None  # the session stays, so that `calls` can still be read
        await self._stack.aclose()

    @property
    def classes(self) -> Labels | None:
        """The class of each column of an answer. None in regression."""
        return self.problem.classes

    @property
    def calls(self) -> int:
        """Attempts that may have been billed, with earlier ones in the same run folder."""
        return self._session.tracker.calls if self._session else 0

    async def score(self, contexts: Iterable[Context], queries: Any = None) -> list[Score]:
        """Score these contexts. The same context and queries are paid for only once.

        Args:
            contexts: The contexts to score.
            queries: The rows to ask about, as positions in `problem`: one array for all the
                contexts, or a list with an array for each. By default, the validation rows.

        Returns:
            A `Score` for each context, in the order given.

        Raises:
            VipcopError: A context or a query row is not in the table, has no label, or is too
                large for the model, or the budget does not cover them all. Nothing was paid. Or
                else the backend is down or out of quota, and the answers so far are kept.
        """
        if self._rounds is None:
            raise InputError(_NOT_OPEN)
        contexts = list(contexts)
        self._check_contexts(contexts)
        query_rows = self._queries_for_each(queries, len(contexts))
        outcomes = await self.answer(contexts, query_rows)
        return await off_loop(lambda: list(map(self._as_score, contexts, query_rows, outcomes)))

    # What follows is for strategies and workflows, whose contexts need no checking.

    async def answer(
        self,
        contexts: Sequence[Context],
        queries: Sequence[Ints],
        quantiles: tuple[float, ...] = (),
    ) -> list[Outcome]:
        """Like `score`, without the metric: each context's answer, or its error.

        `quantiles` are only for a backend that has them. See `Request.quantiles`. Where the mean
        alone is already paid for, that is the answer.
        """
        return await self.rounds.answer(partial(self._ask, contexts, queries, quantiles=quantiles))

    async def fits(self, context: Context, queries: Ints, quantiles: tuple[float, ...] = ()) -> bool:
        """Whether the main model takes a call this large. It may use the final check's budget."""
        ask = partial(self._ask, [context], [queries], quantiles=quantiles)
        (outcome,) = await self.rounds.answer_for_check(ask)
        return not isinstance(outcome, TooLarge)

    async def price(self, shape: Shape) -> int:
        """The tokens of a call to the main model, or 0 where it states no prices."""
        return await self.session.price(shape)

    @property
    def limits(self) -> Limits:
        """The most that the main model takes in one call."""
        return self.session.backend.limits

    @property
    def session(self) -> Session:
        """The main backend, with its journal and budget."""
        if self._session is None:
            raise InputError(_NOT_OPEN)
        return self._session

    @property
    def proxy_session(self) -> Session | None:
        """The proxy backend's session, even after it has handed over."""
        return self._proxy_session

    @property
    def rounds(self) -> Rounds:
        """Numbers the rounds of a search, and knows which backend answers them."""
        if self._rounds is None:
            raise InputError(_NOT_OPEN)
        return self._rounds

    async def _ask(
        self,
        contexts: Sequence[Context],
        queries: Sequence[Ints],
        session: Session,
        round_: Round,
        quantiles: tuple[float, ...] = (),
    ) -> list[Outcome]:
        identity = _answerer(session.backend, self.problem, round_)
        build = partial(pending_requests, self.problem, identity, contexts, queries)
        requests = await off_loop(partial(build, is_draft=round_.is_draft))
        if quantiles:
            fuller = await off_loop(partial(build, is_draft=round_.is_draft, quantiles=quantiles))
            requests = [
                plain if session.journal.answers.get(plain.key) is not None else full
                for plain, full in zip(requests, fuller, strict=True)
            ]
        context_log = session.journal.contexts
        if context_log.is_kept and not isinstance(session.journal, CacheJournal):
            asked = list(map(Asked, [request.key for request in requests], contexts, queries))
            context_log.write(await off_loop(context_log.add_statements, asked))
        return await session.answer(requests, round_)

    def _attach(self, session: Session, proxy: Session | None) -> None:
        self._session = session
        self._proxy_session = proxy
        self._rounds = Rounds(session, proxy)

    def _open_journal(self, backend: Backend, fingerprint: str) -> Journal:
        if self._journal_path or not backend.host:
            return Journal(self._journal_path)
        for number in itertools.count():  # scorers that are open at once each need their own file
            path = cache_journal_path(digest(fingerprint, backend.identity, str(number)))
            with suppress(JournalBusy):
                journal = CacheJournal(path)
                break
        journal.restart(latest_version(backend, self.problem.task), may_switch=True)
        return journal

    def _claim(self, journal: Journal, fingerprints: _Fingerprints) -> None:
        """Refuse a journal that has paid for answers about other data, or from another model."""
        recorded = journal.load(_Fingerprints)
        if journal.attempts.count() and recorded != fingerprints:
            changed = "data" if recorded.data != fingerprints.data else "model"
            problem = f"{self._journal_path} was recorded with different {changed}."
            raise RunFolderError(f"{problem} Use a new folder.")
        journal.save(fingerprints)

    def _check_contexts(self, contexts: list[Context]) -> None:
        problem = self.problem
        is_labelled = np.zeros(problem.original_rows + problem.synthetic_rows, bool)
        is_labelled[problem.labelled] = True
        for context in contexts:
            if not isinstance(context, Context):
                given = type(context).__name__
                raise InputError(f"Scorer.score takes Context(rows, columns) objects, not {given}.")
            _require_within("row", context.rows, len(is_labelled))
            _require_within("column", context.columns, len(problem.columns))
            unlabelled = context.rows[~is_labelled[context.rows]]
            if len(unlabelled):
                raise InputError(f"A context names row {unlabelled[0]:,}, which has no label.")
            self.session.backend.require_fit(len(context.rows), len(context.columns))

    def _queries_for_each(self, queries: Any, count: int) -> list[Ints]:
        if queries is None:
            return [self.validation] * count
        problem = self.problem
        is_labelled = np.zeros(len(problem.y), bool)
        is_labelled[np.concatenate([problem.train, problem.validation, problem.holdout])] = True
        is_one_for_all = not np.iterable(queries) or np.ndim(next(iter(queries), 0)) == 0
        if is_one_for_all:
            return [_query_positions(queries, is_labelled)] * count
        if len(queries) != count:
            raise InputError(f"There are {len(queries):,} lists of queries for {count:,} contexts.")
        return [_query_positions(rows, is_labelled) for rows in queries]

    def _as_score(self, context: Context, queries: Ints, outcome: Outcome) -> Score:
        queries = queries.view()
        queries.flags.writeable = False  # the other scores, and the problem, share these positions
        if isinstance(outcome, VipcopError):
            return Score(context, None, error=outcome, queries=queries)
        value = self.problem.measure(queries, outcome)
        error = None
        if value is None:
            error = ModelFailed(f"The metric {self.problem.metric.name} has no finite value.")
        return Score(context, value, outcome, error, queries)


def _answerer(backend: Backend, problem: Problem, round_: Round) -> str:
    """The backend's identity, with whatever else its answers depend on besides the table."""
    identity = backend.identity
    if backend.reads_names:
        identity = digest(identity, problem.target)
    if round_.is_draft:
        identity = digest(identity, "draft")
    return identity


def _require_within(axis: str, positions: Ints, count: int) -> None:
    last = positions.max()
    if last >= count:
        raise InputError(f"A context names {axis} {last:,}, and X has {count:,} {axis}s.")


def _query_positions(given: Any, is_labelled: np.ndarray) -> Ints:
    rows = np.asarray(given)
    if rows.ndim != 1 or not rows.size or rows.dtype.kind not in "iu" or rows.min() < 0:
        raise InputError("queries must be a non-empty list of integer positions, counted from 0.")
    if rows.max() >= len(is_labelled):
        size = f"there are {len(is_labelled):,} rows with the validation ones"
        raise InputError(f"The queries name row {rows.max():,}, and {size}.")
    unlabelled = rows[~is_labelled[rows]]
    if len(unlabelled):
        raise InputError(f"The queries name row {unlabelled[0]:,}, which has no label.")
    return rows.astype(np.int64)  # the type is part of a request's key
