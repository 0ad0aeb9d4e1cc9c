"""The rows that one round asks about, and the loss that its contexts are raced on."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.sampling import weighted_sample
from vipcop_remote.search.settings import SETTINGS
from vipcop_remote.search.vip.pool import CandidatePool


class QueryBatch:
    """Fresh rows of the pool, and then some validation rows.

    Fresh queries keep a search from fitting the same few rows. They favour rare classes and rows
    near a boundary, and are weighted back to what the metric cares about.

    The loss is a smooth stand-in for the metric. Following the metric's own slopes chose worse
    contexts, by 0.5 points, since those rest on the few queries at the decision.

    Args:
        count: How many fresh rows to ask about.
        available: For each row of the pool, whether it may be asked about in this round.
        rare: For each row of the pool, whether its class is so rare that every context holds it.
        validation: The positions in the pool of the rows that every round asks about.
    """

    def __init__(
        self,
        problem: Problem,
        pool: CandidatePool,
        count: int,
        available: np.ndarray,
        rare: np.ndarray,
        validation: Ints,
        rng: np.random.Generator,
    ) -> None:
        self._on_labels = problem.metric.on_labels
        offered = np.flatnonzero(available)
        # Weights that are a little flatter than the metric's give a steadier estimate.
        interest = pool.weights[offered] ** 0.7 * np.exp(pool.hard[offered] * (problem.classes is not None))
        drawn, chances = weighted_sample(interest, count, rng)
        fresh = offered[drawn]

        self.fresh_count = len(fresh)
        asked = np.concatenate([fresh, validation])
        self.queries = pool.rows[asked]
        self.target = pool.target[asked]
        self.is_rare = rare[asked]

        fresh_weights = pool.weights[fresh] / chances
        fresh_weights *= len(fresh) / (fresh_weights.sum() or 1)
        weights = np.concatenate([fresh_weights, pool.weights[validation]])
        self.weights = weights / weights.sum()

    def losses(self, answer: Floats) -> Floats:
        """Each query's part of the loss, for an answer in the form of labels."""
        if not self._on_labels:
            return self.weights * np.square(answer - self.target).sum(1)
        sharp = np.square(np.square(answer))  # a smooth imitation of taking the likeliest class
        return self.weights * (1 - (sharp * self.target).sum(1) / sharp.sum(1))

    def slopes(self, answer: Floats) -> Floats:
        """Which way, and how strongly, each query's answer should move."""
        shortfall = (self.target - answer) * self.weights[:, None]
        if not self._on_labels:
            return shortfall
        # Little can be won on a query that is safely right, or hopelessly wrong.
        is_right = self.target.argmax(1)[:, None] == np.arange(answer.shape[1])
        lead = answer[is_right] - np.where(is_right, 0, answer).max(1)
        distance = np.maximum(lead, -lead / 2 * ~self.is_rare)
        return shortfall * np.exp(-SETTINGS.fading * distance)[:, None]
