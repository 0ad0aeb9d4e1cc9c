"""Getting ready to predict quantiles: checking the levels, and finding a `Spread` for the run.

A searched run has one from its final check. A table that fitted whole had no check, so it pays one
call here: a third of its rows are held out, and predicted from the rest.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.folds import Folds
from vipcop_remote.data.problem import Problem
from vipcop_remote.errors import InputError, VipcopWarning
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.report.words import counted
from vipcop_remote.runs.summary import Part, Summary
from vipcop_remote.scoring.budget import Budget, Ledger
from vipcop_remote.search.spread import FEWEST_ROWS, MODEL_LEVELS, Spread, fit_spread
from vipcop_remote.workflows.predict import Prediction, fitting_once

FEWEST_FOLDS = 3  # one is held out; a smaller context would make the intervals too wide
MOST_HELD_OUT = 3000  # with these, coverage is right to about half a point
CONFORMALIZE = "pass labelled rows that the context does not hold to result.conformalize(X, y)"
DRIFT_NOTE = (
    "Quantiles and intervals hold only while new rows are like the latest ones here. After a change, "
    "such as a new season, calibrate them on fresh labels with result.conformalize(X, y)."
)
EXTRA_CALL_NOTE = (
    "No rows were set aside, so the first quantiles or intervals cost a further call, which "
    "predicts some of the rows from the others."
)


def checked_levels(levels: Any) -> tuple[float, ...]:
    """The user's quantile levels, in the order given. One number is a list of one."""
    listed = list(levels) if np.iterable(levels) and not isinstance(levels, str) else [levels]
    if not listed or not all(map(_is_share, listed)):
        example = "such as [0.1, 0.5, 0.9]"
        raise InputError(f"Quantile levels must lie between 0 and 1, {example}, not {levels!r}.")
    return tuple(map(float, listed))


def parsed_levels(text: str) -> tuple[float, ...]:
    """The levels in text such as "0.1,0.5,0.9"."""
    try:
        return checked_levels([float(word) for word in text.replace(",", " ").split()])
    except ValueError:
        raise InputError(f"Write levels between 0 and 1, such as 0.1,0.5,0.9, and not {text!r}.") from None


def interval_levels(coverage: Any) -> tuple[float, float]:
    """The levels of the ends of an interval with the user's coverage."""
    if not _is_share(coverage):
        raise InputError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
    tail = round((1 - float(coverage)) / 2, 15)  # 0.05, and not 0.04999999999999999
    return tail, 1 - tail


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1


def require_regression(summary: Summary) -> None:
    if summary.classes is not None:
        problem = "This is a classification run, so there are no quantiles or intervals."
        raise InputError(f"{problem} Use predict_proba.")


def warn_of_far_levels(spread: Spread, levels: Sequence[float]) -> None:
    least = spread.smallest_level
    if min(levels) < least or max(levels) > 1 - least:
        warnings.warn(
            f"This run's labelled rows only show the levels from {least:.2g} to {1 - least:.4g}. "
            f"Those beyond are extrapolated, and may be far off. For more, {CONFORMALIZE}.",
            VipcopWarning,
            stacklevel=1,
        )


def rows_to_hold_out(problem: Problem, rows: Ints, seed: int) -> list[int] | None:
    """Where rows depend on each other, some whole groups or the latest, as positions in `rows`."""
    if problem.groups is None and problem.times is None:
        return None
    folds = Folds.of(problem, rows, _fold_count(len(rows)), np.random.default_rng(seed))
    return np.flatnonzero(folds.of_row == folds.of_row.max()).tolist()


def _fold_count(rows: int) -> int:
    return max(FEWEST_FOLDS, -(-rows // MOST_HELD_OUT))


@dataclass(frozen=True)
class HeldOut:
    """Some rows of a table that fitted whole, to be predicted from its other rows."""

    prediction: Prediction
    y: Floats

    @classmethod
    def of(cls, prediction: Prediction) -> "HeldOut":
        """From any prediction of the run. It raises unless the saved rows are a fair sample."""
        saved = prediction.saved
        summary = saved.summary
        held = _held_out(summary)
        others = np.setdiff1d(np.arange(len(saved.y)), held)
        if min(len(held), len(others)) < FEWEST_ROWS:
            problem = "This run has too few rows, groups or dates to tell how far off its predictions are"
            raise InputError(f"{problem}. For intervals, {CONFORMALIZE}.")
        part = Part(others.tolist(), summary.predictor.parts[0].columns)
        predictor = replace(summary.predictor, parts=[part])
        smaller = replace(saved, summary=replace(summary, predictor=predictor))
        asking = replace(prediction, saved=smaller, queries=saved.x[held], levels=MODEL_LEVELS)
        return cls(asking, saved.y[held])

    async def estimate_cost(self) -> CostEstimate:
        return await self.prediction.estimate_cost()

    async def fit(self, budget: Budget) -> tuple[Spread, int]:
        """The spread, and the calls that it cost. A call to a remote model is announced first."""
        if self.prediction.connection.backend.host:
            estimate = await self.estimate_cost()
            if estimate.calls:
                warnings.warn(
                    "This run set no rows aside, so its intervals are now calibrated with "
                    f"{counted(estimate.calls, 'further call')} to {estimate.model}.",
                    VipcopWarning,
                    stacklevel=1,
                )
        async with fitting_once():  # its own, since a caller's block is for the whole context
            answer, calls = await self.prediction.answers(budget)
        spread = await off_loop(fit_spread, self.y, answer)
        assert spread is not None
        return spread, calls

    async def fit_before(self, later: Prediction, budget: Budget) -> tuple[Spread, int, Budget]:
        """Like `fit`, if the budget also covers the `later` prediction. It adds what is left."""
        if budget == Budget():
            return *await self.fit(budget), budget
        ledger = Ledger(budget, "The")
        own = await self.estimate_cost()
        rest = await replace(later, levels=MODEL_LEVELS).estimate_cost()
        ledger.require(own.calls + rest.calls, (own.tokens or 0) + (rest.tokens or 0))
        spread, calls = await self.fit(budget)

        ledger.calls = calls  # retries may have made them more than was estimated
        ledger.tokens = -(-(own.tokens or 0) * calls // max(1, own.calls))
        ledger.require(rest.calls, rest.tokens or 0)
        # A cap cannot be 0. If nothing is left of one, then the later answers are cached.
        seconds = ledger.seconds_left()
        left = Budget(
            calls=budget.calls and max(1, budget.calls - ledger.calls),
            seconds=None if seconds is None else max(seconds, np.finfo(float).tiny),
            tokens=budget.tokens and max(1, budget.tokens - ledger.tokens),
        )
        return spread, calls, left


def _held_out(summary: Summary) -> Ints:
    if summary.rows_to_hold_out is not None:
        return np.array(summary.rows_to_hold_out, np.int64)
    is_independent = summary.roles.time is None and summary.roles.group is None
    if summary.stop_reason == "fits" and is_independent and not summary.made_rows:
        count = len(summary.rows)
        order = np.random.default_rng(summary.seed).permutation(count)
        return np.sort(order[:: _fold_count(count)])

    # Chosen rows are cleaner than new ones, so they would give intervals that are too narrow.
    raise InputError(
        "This run has no validation answers to calibrate intervals on: it is from an older version, "
        "or it ended before its final check. Resume it with more calls (vipcop resume RUN --calls N), "
        f"or {CONFORMALIZE}."
    )


def quantile_table(spread: Spread, answer: Floats, levels: Sequence[float]) -> pd.DataFrame:
    """A column such as `quantile_0.9` for each distinct level."""
    named = {f"quantile_{level:.15g}": level for level in levels}  # 0.3, and not 0.30000000000000004
    return pd.DataFrame(spread.quantiles(answer, list(named.values())), columns=list(named))
