"""From finished cells to the entries of a comparison."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import spearmanr

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.runs.findings import BOOSTING, Entry, Transfer
from vipcop_remote.search.check import BASELINES
from vipcop_remote.search.judge import Judge
from vipcop_remote.search.plan import Plan
from vipcop_remote.search.verdicts import Gain, interval_of
from vipcop_remote.workflows.compare.money import Price, bill
from vipcop_remote.workflows.compare.trial import Trial

Key = tuple[int, str]


def whole_groups(cells: Iterable[Trial]) -> dict[Key, list[Trial]]:
    """Cells by model and label. A group is left out unless all its cells finished, so that means stay comparable."""
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.model, cell.label].append(cell)
    return {key: group for key, group in groups.items() if all(cell.values is not None for cell in group)}


@dataclass
class Aggregator:
    judge: Judge
    cells: list[Trial]
    boosted: list[Floats]

    def __post_init__(self) -> None:
        self.metric = self.judge.problem.metric
        self.groups = whole_groups(cell for cell in self.cells if not cell.source)
        self._values = {key: _mean(group) for key, group in self.groups.items()}

    def entries(self, prices: list[Price | None], use: dict[Key, tuple[float, float]]) -> list[Entry]:
        """`use` holds the monthly calls and tokens of the groups whose model has a price."""
        best = max(self._values, key=lambda key: self.metric.sign * self._values[key][0], default=None)
        monthly = {key: price.of(*each) for key, each in use.items() if (price := prices[key[0]])}
        entries = []
        for key, group in self.groups.items():
            others = {name: (key[0], name) for name in BASELINES} | {"best": best or key}
            entry = self._entry(
                key, group, self._gains(self._values[key], {n: k for n, k in others.items() if k != key})
            )
            if key in monthly and (price := prices[key[0]]):
                search = price.of(entry.calls, entry.tokens) / len(group)
                entry = replace(
                    entry, bill=bill(search, monthly[key], self._rivals(key, monthly) if entry.searches else None)
                )
            entries.append(entry)
        return entries + ([self._boosting({"best": best} if best else {})] if self.boosted else [])

    def _boosting(self, rivals: dict[str, Key]) -> Entry:
        values, problem = np.mean(self.boosted, axis=0), self.cells[0].ground.data.problem.without_synthetic()
        value, low, high = interval_of(self.metric, values)
        gains, rows, columns = self._gains(values, rivals), len(problem.train), len(problem.usable)
        return Entry(None, BOOSTING, False, value, low, high, value, gains, contexts=0, rows=rows, columns=columns)

    def transfers(self) -> list[Transfer]:
        found = []
        for source in dict.fromkeys(cell.source.model for cell in self.cells if cell.source):
            moved = whole_groups(cell for cell in self.cells if cell.source and cell.source.model == source)
            for (target, label), group in moved.items():
                if (target, label) not in self.groups:
                    continue
                pairs = [
                    (mine.plan, own.plan)
                    for mine, own in zip(group, self.groups[target, label], strict=True)
                    if mine.plan and own.plan
                ]
                gains = self._gains(_mean(group), {"own search": (target, label), "balanced": (target, "balanced")})
                shared = float(np.mean([np.isin(mine.rows, own.rows).mean() for mine, own in pairs]))
                rows = _agreement(pairs, lambda plan: plan.row_values)
                columns = _agreement(pairs, lambda plan: plan.column_values)
                found.append(Transfer(label, source, target, float(_mean(group)[0]), gains, shared, rows, columns))
        return found

    def _gains(self, own: Floats, others: dict[str, Key]) -> list[Gain]:
        return [self._gain(name, own, key) for name, key in others.items() if key in self._values]

    def _gain(self, name: str, own: Floats, rival: Key) -> Gain:
        if rival[1] not in BASELINES:
            return self.judge.against_one(name, own, self._values[rival])
        draws = defaultdict(list)
        for cell in self.groups[rival]:
            draws[cell.draw].append(cell)
        return self.judge.against_draws(name, own, [_mean(seeds) for seeds in draws.values()])

    def _rivals(self, key: Key, monthly: dict[Key, float]) -> dict[str, float]:
        free = {other[1]: other for other in monthly if other[0] == key[0] and self.groups[other][0].cost.calls == 0}
        return {
            gain.baseline: monthly[free[gain.baseline]]
            for gain in self._gains(self._values[key], free)
            if gain.verdict != "better"
        }

    def _entry(self, key: Key, group: list[Trial], gains: list[Gain]) -> Entry:
        plans, spends = [cell.plan for cell in group if cell.plan], [cell.spend for cell in group if cell.spend]
        answered = sum(spend.calls - spend.failed_calls - spend.lost_calls for spend in spends)
        value, low, high = interval_of(self.metric, self._values[key])

        def mean(of: Callable[[Plan], int]) -> int:
            return round(float(np.mean([of(plan) for plan in plans])))

        return Entry(
            model=key[0],
            strategy=key[1],
            searches=group[0].cost.calls != 0,
            value=value,
            low=low,
            high=high,
            raw_value=float(np.mean([cell.raw_value for cell in group])),
            gains=gains,
            contexts=mean(lambda plan: len(plan.contexts)),
            rows=mean(lambda plan: len(plan.contexts[0].rows)),
            columns=mean(lambda plan: len(plan.contexts[0].columns)),
            calls=sum(spend.calls for spend in spends),
            tokens=sum(spend.tokens for spend in spends),
            seconds=float(np.mean([spend.seconds for spend in spends])),
            latency=sum(spend.model_seconds for spend in spends) / answered if answered else None,
            bytes_sent=sum(spend.bytes_sent for spend in spends),
            junk_rows=_share_in([plan.rows for plan in plans], [cell.ground.data.junk_rows for cell in group]),
            junk_columns=_share_in(
                [plan.contexts[0].columns for plan in plans], [cell.ground.data.junk_columns for cell in group]
            ),
        )


def _mean(group: list[Trial]) -> Floats:
    return np.mean([cell.values for cell in group if cell.values is not None], axis=0)


def _share_in(chosen: list[Ints], junk: list[Ints]) -> float | None:
    return float(np.mean([np.isin(*pair).mean() for pair in zip(chosen, junk, strict=True)])) if len(junk[0]) else None


def _agreement(pairs: list[tuple[Plan, Plan]], values: Callable[[Plan], Floats | None]) -> float | None:
    correlations = []
    for first, second in (map(values, pair) for pair in pairs):
        if first is not None and second is not None:
            valued = (first != 0) & (second != 0)
            if valued.sum() > 2 and np.ptp(first[valued]) and np.ptp(second[valued]):
                correlations.append(spearmanr(first[valued], second[valued]).statistic)
    return float(np.mean(correlations)) if correlations else None
