"""Drawing items by value, with every class kept."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints


def top(values: Floats, count: int) -> Ints:
    """The positions of the `count` largest values, ascending."""
    if count >= len(values):
        return np.arange(len(values))
    return np.sort(np.argpartition(-values, count)[:count])


def ranks(values: Floats) -> Ints:
    """Each value's place, from 0 for the largest. Of equal values, the earlier comes first."""
    return np.argsort(np.argsort(-values, kind="stable"))


def gumbel_keys(log_weights: Floats, rng: np.random.Generator) -> Floats:
    """Keys whose `top` is a draw without replacement from the softmax of these weights (Gumbel top-k)."""
    return log_weights - np.log(rng.standard_exponential(len(log_weights)))


class SoftmaxSampler:
    """Many draws without replacement from one softmax, each in time that grows with its size and not with the urn's.

    Every item has an exponential clock whose rate is its weight, and a draw is the first `count` to ring. The heaviest
    items' clocks are drawn one by one. The rest ring as one Poisson process, of which only the start is needed.
    """

    def __init__(self, log_weights: Floats, count: int, strata: Ints | None = None) -> None:
        self._log_weights, self._count, self._strata = log_weights, count, strata
        self._is_large = len(log_weights) > 100 * max(count, 1000)
        if self._is_large:
            self._heavy = top(log_weights, count)
            self._edge = log_weights[self._heavy].min()
            light = log_weights - self._edge
            np.exp(np.clip(light, -500, 0, out=light), out=light)
            light[self._heavy] = 0
            self._ends = np.cumsum(light, out=light)
            self._kinds = 0 if strata is None else int(strata.max()) + 1

    def draw(self, rng: np.random.Generator) -> Ints:
        """Ascending positions. With `strata`, each of them is there."""
        count, strata = self._count, self._strata
        if not self._is_large:
            keys = gumbel_keys(self._log_weights, rng)
            return top(keys, count) if strata is None else top_covering(keys, count, strata)
        items, keys = self._heavy, gumbel_keys(self._log_weights[self._heavy] - self._edge, rng)
        now, rate = 0.0, self._ends[-1]
        while not now or (keys > -np.log(now)).sum() < count:
            times = now + rng.standard_exponential(2 * count).cumsum() / rate
            rung = np.searchsorted(self._ends, rng.random(2 * count) * rate, side="right")
            items, first = np.unique(np.concatenate([items, rung]), return_index=True)
            keys, now = np.concatenate([keys, -np.log(times)])[first], times[-1]
        if strata is None:
            return items[top(keys, count)]
        for stratum in np.setdiff1d(np.arange(self._kinds), strata[items]):
            if len(members := np.flatnonzero(strata == stratum)):
                items = np.append(items, members[gumbel_keys(self._log_weights[members], rng).argmax()])
                keys = np.append(keys, -np.inf)
        return np.sort(items[top_covering(keys, count, strata[items])])


def weighted_sample(weights: Floats, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """A draw without replacement, and each drawn item's chance of being drawn."""
    if count >= len(weights):
        return np.arange(len(weights)), np.ones(len(weights))
    waits = rng.standard_exponential(len(weights)) / weights
    drawn = top(-waits, count)
    return drawn, -np.expm1(-weights[drawn] * np.partition(waits, count)[count])


def top_covering(values: Floats, count: int, strata: Ints, floor: int = 1) -> Ints:
    """Like `top`, but with the best `floor` items of every stratum, as far as they fit."""
    chosen, sizes = top(values, count), np.bincount(strata)
    floors = np.minimum(sizes, max(1, min(floor, count // int(np.count_nonzero(sizes)))))
    held = np.bincount(strata[chosen], minlength=len(sizes))
    if (held >= floors).all():
        return chosen
    shortlist = [chosen]
    for stratum in np.flatnonzero(held < floors):
        members = np.flatnonzero(strata == stratum)
        shortlist.append(members[top(values[members], floors[stratum])])
    ranked = np.unique(np.concatenate(shortlist))
    ranked = ranked[np.argsort(-values[ranked], kind="stable")]
    spare = rank_within(strata[ranked]) >= floors[strata[ranked]]
    return np.sort(ranked[np.argsort(spare, kind="stable")[:count]])


def rank_within(strata: Ints) -> Ints:
    """For each item, how many earlier items share its stratum."""
    sizes, rank = np.bincount(strata), np.empty(len(strata), np.int64)
    rank[np.argsort(strata, kind="stable")] = np.arange(len(strata)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return rank


def stratified(rows: Ints, count: int, strata: Ints, rng: np.random.Generator, floor: int = 1) -> Ints:
    """`count` of these rows, with each stratum's share kept, and at least `floor` of each where it has them."""
    rows = rng.permutation(rows)
    groups = strata[rows]
    lateness = (rank_within(groups) + 0.5) / np.bincount(groups)[groups]
    return np.sort(rows[top_covering(-lateness, count, groups, floor)])


def standardised(values: Floats) -> Floats:
    centred = values - values.mean()
    spread = np.sqrt(np.square(centred).mean())
    return np.divide(centred, spread, out=centred) if spread > 0 else np.zeros(len(values))
