"""Which subgroups of the holdout a search's report shows. It costs no call.

Every column of a few distinct values is looked at, whether the context holds it or not. The report
gets those few in which some subgroup fares worst, beside the whole holdout or beside a baseline.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.core.schema.text import word_for
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.subgroups import (
    FEWEST_ROWS,
    QUICK_RESAMPLES,
    Slice,
    SubgroupScorer,
    slices_of,
)
from vipcop_remote.search.verdicts import Subgroup

SHOWN_COLUMNS = 3
MOST_COLUMNS = 40  # that are looked at; each one more makes every alarm harder to raise
MOST_SUBGROUPS = 20  # the largest of each column
MOST_NUMBERS = 20  # a column with more distinct numbers is a quantity, and not a list of codes
LABEL_LENGTH = 60


def break_down(
    problem: Problem,
    holdout: Ints,
    chosen: Floats,
    baselines: Mapping[str, Sequence[Floats]],
    seed: int,
) -> list[Subgroup]:
    """The subgroups to report, column by column. It blocks.

    Args:
        problem: The table and its metric.
        holdout: The rows that were answered.
        chosen: The chosen context's answers, as delivered.
        baselines: The same for each draw of each baseline.
        seed: For the bootstrap.
    """
    y = problem.y[holdout]
    clusters = problem.clusters_of(holdout)
    scorer = SubgroupScorer(problem.metric, y, chosen, clusters, seed, QUICK_RESAMPLES)
    columns = []
    for slices in _candidates(problem, holdout):
        large = [each for each in slices if scorer.has_enough_rows(each.rows)]
        large = sorted(large, key=lambda each: -len(each.rows))[:MOST_SUBGROUPS]
        if any(len(each.rows) <= len(holdout) - FEWEST_ROWS for each in large):
            columns.append(large)
        if len(columns) == MOST_COLUMNS:
            break

    overall = problem.metric(y, chosen)
    first_draws = [draws[0] for draws in baselines.values()]

    def concern(part: Slice) -> float:
        """How far it falls short, in rough standard errors."""
        references = [overall, *(scorer.value(part.rows, draw) for draw in first_draws)]
        shortfalls = problem.metric.sign * (np.array(references) - scorer.value(part.rows, chosen))
        return float(np.nan_to_num(shortfalls).max() * np.sqrt(len(part.rows)))

    looked_at = sum(map(len, columns))
    columns.sort(key=lambda slices: -max(map(concern, slices)))
    # A user's metric is called once for each bootstrap sample, which takes far longer.
    shown = columns[: 1 if problem.metric.custom else SHOWN_COLUMNS]
    return [each for slices in shown for each in scorer.score(slices, looked_at, baselines)]


def _candidates(problem: Problem, holdout: Ints) -> Iterator[list[Slice]]:
    """The slices of each column of categories, and then of each with a few numbers."""
    positions = problem.without_synthetic().usable.tolist()
    for position in sorted(positions, key=lambda at: problem.columns[at].kind != "category"):
        column = problem.columns[position]
        cells = problem.x[holdout, position]
        is_known = ~np.isnan(cells)
        if column.kind != "category" and len(np.unique(cells[is_known][:FEWEST_ROWS])) > MOST_NUMBERS:
            continue  # a glance spares a wide table the sorting of every column
        values, sizes = np.unique(cells[is_known], return_counts=True)
        if column.kind != "category" and len(values) > MOST_NUMBERS:
            continue
        common = values[sizes >= FEWEST_ROWS]
        labels = [word_for(cell)[:LABEL_LENGTH] for cell in column.decode(common)]
        codes = np.where(np.isin(cells, common), common.searchsorted(cells), len(common))
        yield slices_of(column.name, np.where(is_known, codes, -1), labels)
