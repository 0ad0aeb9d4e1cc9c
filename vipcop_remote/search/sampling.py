"""Drawing items by value, with every class kept."""

import numpy as np

from vipcop_remote.context import Floats, Ints


def top(values: Floats, count: int) -> Ints:
    """The positions of the `count` largest values, ascending."""
    if count >= len(values):
        return np.arange(len(values))
    return np.sort(np.argpartition(-values, count)[:count])


def noisy(log_weights: Floats, rng: np.random.Generator) -> Floats:
    """Keys whose `top` is a draw without replacement from the softmax of these weights (Gumbel top-k)."""
    return log_weights - np.log(rng.standard_exponential(len(log_weights)))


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
    spread = values.std()
    return (values - values.mean()) / spread if spread > 0 else np.zeros(len(values))
