"""Drawing items by value, with every class kept."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints

# The Poisson process sorts what it draws, so it is used only to draw a small part of the items.
ITEMS_PER_DRAWN = 100
FEWEST_ITEMS = 100_000  # below this, a key for every item is quick enough
LEAST_LOG_WEIGHT = -500  # its exponential is still above 0, so every item can be drawn


def top(values: Floats, count: int) -> Ints:
    """The positions of the `count` largest values, ascending."""
    if count >= len(values):
        return np.arange(len(values))
    return np.sort(np.argpartition(-values, count)[:count])


def ranks(values: Floats) -> Ints:
    """Each value's rank, from 0 for the largest. Of equal values, the earlier comes first."""
    return np.argsort(np.argsort(-values, kind="stable"))


def gumbel_keys(log_weights: Floats, rng: np.random.Generator) -> Floats:
    """Keys whose `top` is a draw without replacement from the softmax (Gumbel top-k)."""
    return log_weights - np.log(rng.standard_exponential(len(log_weights)))


class SoftmaxSampler:
    """Many draws without replacement from one softmax, each in time that grows only with `count`.

    Every item has an exponential clock whose rate is its weight, and a draw is the first `count`
    to ring. The heaviest items' clocks are drawn one by one. The rest ring as one Poisson process,
    of which only the start is needed.

    Args:
        log_weights: One for each item.
        count: The items in a draw.
        strata: Each item's stratum, if every draw must hold each stratum.
    """

    def __init__(self, log_weights: Floats, count: int, strata: Ints | None = None) -> None:
        self._log_weights = log_weights
        self._count = count
        self._strata = strata
        self._is_large = len(log_weights) > max(ITEMS_PER_DRAWN * count, FEWEST_ITEMS)
        if self._is_large:
            self._heavy = top(log_weights, count)
            self._offset = log_weights[self._heavy].min()
            light = log_weights - self._offset
            np.exp(np.clip(light, LEAST_LOG_WEIGHT, 0, out=light), out=light)
            light[self._heavy] = 0
            self._cumulative_weights = np.cumsum(light, out=light)
            self._stratum_count = 0 if strata is None else int(strata.max()) + 1

    def draw(self, rng: np.random.Generator) -> Ints:
        """The positions of one draw, ascending."""
        count = self._count
        strata = self._strata
        if not self._is_large:
            keys = gumbel_keys(self._log_weights, rng)
            return top(keys, count) if strata is None else top_covering(keys, count, strata)

        items, keys = self._first_to_ring(rng)
        if strata is None:
            return items[top(keys, count)]
        for stratum in np.setdiff1d(np.arange(self._stratum_count), strata[items]):
            members = np.flatnonzero(strata == stratum)
            if len(members):
                first = gumbel_keys(self._log_weights[members], rng).argmax()
                items = np.append(items, members[first])
                keys = np.append(keys, -np.inf)
        return np.sort(items[top_covering(keys, count, strata[items])])

    def _first_to_ring(self, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Some items, with the first `count` among them, and their keys: minus the log time."""
        items = self._heavy
        keys = gumbel_keys(self._log_weights[items] - self._offset, rng)
        rate = self._cumulative_weights[-1]
        rings = 2 * self._count  # some items ring twice, so that `count` would seldom be enough
        now = 0.0
        while not now or (keys > -np.log(now)).sum() < self._count:
            times = now + rng.standard_exponential(rings).cumsum() / rate
            rung = np.searchsorted(self._cumulative_weights, rng.random(rings) * rate, side="right")
            items, first = np.unique(np.concatenate([items, rung]), return_index=True)
            keys = np.concatenate([keys, -np.log(times)])[first]
            now = times[-1]
        return items, keys


def weighted_sample(weights: Floats, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """A draw without replacement, and each drawn item's chance of being drawn."""
    if count >= len(weights):
        return np.arange(len(weights)), np.ones(len(weights))
    waits = rng.standard_exponential(len(weights)) / weights
    drawn = top(-waits, count)
    first_left_out = np.partition(waits, count)[count]
    return drawn, -np.expm1(-weights[drawn] * first_left_out)


def top_covering(values: Floats, count: int, strata: Ints, floor: int = 1) -> Ints:
    """Like `top`, but with the best `floor` items of every stratum, as far as they fit."""
    chosen = top(values, count)
    sizes = np.bincount(strata)
    equal_share = count // int(np.count_nonzero(sizes))
    floors = np.minimum(sizes, max(1, min(floor, equal_share)))
    held = np.bincount(strata[chosen], minlength=len(sizes))
    if (held >= floors).all():
        return chosen

    shortlist = [chosen]
    for stratum in np.flatnonzero(held < floors):
        members = np.flatnonzero(strata == stratum)
        shortlist.append(members[top(values[members], floors[stratum])])
    ranked = np.unique(np.concatenate(shortlist))
    ranked = ranked[np.argsort(-values[ranked], kind="stable")]
    # The items that fill a floor come first, and the others follow by value.
    is_spare = rank_within(strata[ranked]) >= floors[strata[ranked]]
    return np.sort(ranked[np.argsort(is_spare, kind="stable")[:count]])


def rank_within(strata: Ints) -> Ints:
    """For each item, how many earlier items share its stratum."""
    sizes = np.bincount(strata)
    starts = sizes.cumsum() - sizes
    rank = np.empty(len(strata), np.int64)
    rank[np.argsort(strata, kind="stable")] = np.arange(len(strata)) - np.repeat(starts, sizes)
    return rank


def stratified(
    rows: Ints,
    count: int,
    strata: Ints,
    rng: np.random.Generator,
    floor: int = 1,
) -> Ints:
    """`count` of these rows. Each stratum keeps its share, and `floor` rows if it has them."""
    rows = rng.permutation(rows)
    row_strata = strata[rows]
    # Each stratum is spread evenly from 0 to 1, so that any cut takes the same share of each.
    quantiles = (rank_within(row_strata) + 0.5) / np.bincount(row_strata)[row_strata]
    return np.sort(rows[top_covering(-quantiles, count, row_strata, floor)])


def standardised(values: Floats) -> Floats:
    """With a mean of 0 and a deviation of 1, or all 0 if they are equal."""
    centred = values - values.mean()
    spread = np.sqrt(np.square(centred).mean())
    return np.divide(centred, spread, out=centred) if spread > 0 else np.zeros(len(values))
