"""From finished trials to the entries of a comparison."""

from collections import defaultdict
from collections.abc import Iterable, Sized
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.stats import spearmanr

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.runs.findings import BOOSTING, Entry, Matchup, Model, Transfer
from vipcop_remote.search.check import BASELINES
from vipcop_remote.search.judge import Judge
from vipcop_remote.search.verdicts import Gain, interval_of
from vipcop_remote.workflows.compare.latency import latencies, size_of
from vipcop_remote.workflows.compare.money import bill
from vipcop_remote.workflows.compare.trial import Trial
from vipcop_remote.workflows.quotes import Price

Key = tuple[int, str]
"""A model's position and a strategy's label. Its group is the trials of all seeds and draws."""


class Aggregator:
    """Averages each group of trials, and compares the groups with each other.

    Args:
        judge: Decides the verdicts.
        trials: All the trials, finished or not.
        boosted: For each seed, the holdout and bootstrap scores of gradient boosting.
    """

    def __init__(self, judge: Judge, trials: list[Trial], boosted: list[Floats]) -> None:
        self.groups = _finished_groups(trial for trial in trials if not trial.source)
        self._judge = judge
        self._metric = judge.problem.metric
        self._trials = trials
        self._boosted = boosted
        self._latencies = latencies(trials)
        self._scores = {key: _mean_scores(group) for key, group in self.groups.items()}

    def entries(
        self,
        prices: list[Price | None],
        use: dict[Key, tuple[float, float]],
    ) -> list[Entry]:
        """`use` holds the monthly calls and tokens of the groups whose model has a price."""
        sign = self._metric.sign
        best = max(self._scores, key=lambda key: sign * self._scores[key][0], default=None)
        monthly = {}
        for key, (calls, tokens) in use.items():
            price = prices[key[0]]
            if price:
                monthly[key] = price.of(calls, tokens)

        entries = []
        for key, group in self.groups.items():
            model, _ = key
            rivals = {name: (model, name) for name in BASELINES} | {"best": best or key}
            rivals = {name: rival for name, rival in rivals.items() if rival != key}
            entry = self._entry(key, group, self._gains(self._scores[key], rivals))
            price = prices[model]
            if price and key in monthly:
                search_cost = price.of(entry.calls, entry.tokens) / len(group)
                alternatives = self._as_good_for_free(key, monthly) if entry.searches else None
                entry = replace(entry, bill=bill(search_cost, monthly[key], alternatives))
            entries.append(entry)
        if self._boosted:
            entries.append(self._boosting_entry({"best": best} if best else {}))
        return entries

    def matchups(self, models: list[Model]) -> list[Matchup]:
        """Each pair of models under each strategy. A hosted one is held against a local one."""
        local_first = sorted(range(len(models)), key=lambda model: bool(models[model].host))
        found = []
        for rival, model in combinations(local_first, 2):
            for label in [label for each, label in self._scores if each == model]:
                if (rival, label) in self._scores:
                    # Both models got the same draws of a baseline, so a draw's luck cancels out.
                    own = self._scores[model, label]
                    gain = self._judge.against_one(label, own, self._scores[rival, label])
                    found.append(Matchup(label, model, rival, float(own[0]), gain))
        return found

    def transfers(self) -> list[Transfer]:
        by_source = defaultdict(list)
        for trial in self._trials:
            if trial.source:
                by_source[trial.source.model].append(trial)
        return [
            self._transfer(source, key, group)
            for source, trials in by_source.items()
            for key, group in _finished_groups(trials).items()
            if key in self.groups
        ]

    def _transfer(self, source: int, key: Key, group: list[Trial]) -> Transfer:
        target, label = key
        pairs = [
            (moved.plan, own.plan)
            for moved, own in zip(group, self.groups[key], strict=True)
            if moved.plan and own.plan
        ]
        scores = _mean_scores(group)
        shared_rows = [np.isin(moved.rows, own.rows).mean() for moved, own in pairs]
        row_values = [(moved.row_values, own.row_values) for moved, own in pairs]
        column_values = [(moved.column_values, own.column_values) for moved, own in pairs]
        return Transfer(
            strategy=label,
            source=source,
            target=target,
            value=float(scores[0]),
            gains=self._gains(scores, {"own search": key, "balanced": (target, "balanced")}),
            shared_rows=float(np.mean(shared_rows)),
            row_agreement=_agreement(row_values),
            column_agreement=_agreement(column_values),
        )

    def _gains(self, scores: Floats, rivals: dict[str, Key]) -> list[Gain]:
        """The gain on each of the rivals that has a result."""
        finished = {name: key for name, key in rivals.items() if key in self._scores}
        return [self._gain(name, scores, key) for name, key in finished.items()]

    def _gain(self, name: str, scores: Floats, rival: Key) -> Gain:
        if rival[1] not in BASELINES:
            return self._judge.against_one(name, scores, self._scores[rival])
        by_draw = defaultdict(list)
        for trial in self.groups[rival]:
            by_draw[trial.draw].append(trial)
        draws = [_mean_scores(trials) for trials in by_draw.values()]
        return self._judge.against_draws(name, scores, draws)

    def _as_good_for_free(self, key: Key, monthly: dict[Key, float]) -> dict[str, float]:
        """The monthly costs of this model's strategies that need no search, and are not worse."""
        free = {
            label: (model, label)
            for model, label in monthly
            if model == key[0] and self.groups[model, label][0].cost.calls == 0
        }
        gains = self._gains(self._scores[key], free)
        as_good = [gain.baseline for gain in gains if gain.verdict != "better"]
        return {label: monthly[free[label]] for label in as_good}

    def _entry(self, key: Key, group: list[Trial], gains: list[Gain]) -> Entry:
        plans = [trial.plan for trial in group if trial.plan]
        firsts = [plan.contexts[0] for plan in plans]
        spends = [trial.spend for trial in group if trial.spend]
        tables = [trial.split.data for trial in group]
        value, low, high = interval_of(self._metric, self._scores[key])
        return Entry(
            model=key[0],
            strategy=key[1],
            searches=group[0].cost.calls != 0,
            value=value,
            low=low,
            high=high,
            raw_value=float(np.mean([trial.raw_value for trial in group])),
            gains=gains,
            contexts=_mean_length([plan.contexts for plan in plans]),
            rows=_mean_length([context.rows for context in firsts]),
            columns=_mean_length([context.columns for context in firsts]),
            calls=sum(spend.calls for spend in spends),
            tokens=sum(spend.tokens for spend in spends),
            seconds=float(np.mean([spend.seconds for spend in spends])),
            latency=self._latencies.get(size_of(group[0])),
            bytes_sent=sum(spend.bytes_sent for spend in spends),
            junk_rows=_junk_share(
                [plan.rows for plan in plans],
                [table.junk_rows for table in tables],
            ),
            junk_columns=_junk_share(
                [table.problem.sources(context.columns) for table, context in zip(tables, firsts, strict=True)],
                [table.junk_columns for table in tables],
            ),
        )

    def _boosting_entry(self, rivals: dict[str, Key]) -> Entry:
        scores = np.mean(self._boosted, axis=0)
        problem = self._trials[0].split.problem.without_synthetic()
        value, low, high = interval_of(self._metric, scores)
        return Entry(
            model=None,
            strategy=BOOSTING,
            searches=False,
            value=value,
            low=low,
            high=high,
            raw_value=value,
            gains=self._gains(scores, rivals),
            contexts=0,
            rows=len(problem.train),
            columns=len(problem.usable),
        )


def _finished_groups(trials: Iterable[Trial]) -> dict[Key, list[Trial]]:
    """A group is left out unless all its trials finished, so that means stay comparable."""
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.model, trial.label].append(trial)
    return {key: group for key, group in groups.items() if all(trial.values is not None for trial in group)}


def _mean_scores(group: list[Trial]) -> Floats:
    return np.mean([trial.values for trial in group if trial.values is not None], axis=0)


def _mean_length(collections: list[Sized]) -> int:
    return round(float(np.mean([len(each) for each in collections])))


def _junk_share(chosen: list[Ints], junk: list[Ints]) -> float | None:
    if not len(junk[0]):
        return None
    return float(np.mean([np.isin(*pair).mean() for pair in zip(chosen, junk, strict=True)]))


def _agreement(pairs: list[tuple[Floats | None, Floats | None]]) -> float | None:
    """The mean rank correlation, over the items that both models gave a value."""
    correlations = []
    for first, second in pairs:
        if first is None or second is None:
            continue
        valued = (first != 0) & (second != 0)
        if valued.sum() > 2 and np.ptp(first[valued]) and np.ptp(second[valued]):
            correlations.append(spearmanr(first[valued], second[valued]).statistic)
    return float(np.mean(correlations)) if correlations else None
