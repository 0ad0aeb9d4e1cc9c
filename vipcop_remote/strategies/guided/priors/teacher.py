"""What a good answer for each row would be, going by local models of the whole table.

A label is one noisy draw. Racing contexts against these answers instead tells them apart from far
fewer queries, and points swaps at what a context lacks and not at noise.
"""

import numpy as np
from scipy.special import expit, softmax

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.splitting import lateness
from vipcop_remote.search.booster import Booster

PRIOR_DEVIATION = 0.3  # of a model's share in a blend, around a half
POWERS = 2 ** np.arange(0, 2.1, 0.25)
SAMPLE_ROWS = 2000  # enough to tell how sure the answers are on average


def boosted_answer(problem: Problem, booster: Booster, rows: Ints) -> Floats:
    """The booster's answer. Where its logits are columns, it is the one that the model sees there."""
    if not problem.boosted or (problem.classes is not None and len(booster.model.classes_) < len(problem.classes)):
        return booster.answer(rows)
    logits = problem.cells(rows, np.arange(problem.first_logit, problem.width))
    if problem.classes is None:
        return logits[:, 0]
    return softmax(logits, 1) if logits.shape[1] > 1 else expit(logits * [-1, 1])


def latest_rows(problem: Problem) -> Ints:
    """The last quarter of the training rows, if they have times. After drift, only they still hold."""
    rows = problem.original_train
    return rows[:0] if problem.times is None else rows[lateness(problem.times[rows]) >= 3 / 4]


def share_of_second(first: Floats, second: Floats, labels: Floats, weights: Floats, clusters: Ints | None) -> float:
    """The blend of two answers about validation rows that is nearest the labels, shrunk to a half.

    A booster usually beats a forest. It does not after drift, on groups that it has learned by
    heart, or on a wide table whose columns matter only together.
    """
    difference = second - first
    agreements = weights * (difference * (labels - (first + second) / 2)).sum(1)
    spread = weights @ np.square(difference).sum(1)
    if spread <= 0:
        return 0.5
    lead = agreements.sum() / spread
    if clusters is not None:
        agreements = np.bincount(np.unique(clusters, return_inverse=True)[1], agreements)
    variance = len(agreements) * agreements.var() / spread**2
    return float(np.clip(0.5 + lead / (1 + variance / PRIOR_DEVIATION**2), 0, 1))


def sharpened(belief: Floats, weights: Floats, least_confidence: float) -> Floats:
    """The same ranking, made about as sure as a context of clean rows makes a model.

    To match a hesitant belief, a search would fill the context with rows that contradict each other.
    """
    belief = belief / belief.max(1, keepdims=True)
    sample = slice(None, None, 1 + len(belief) // SAMPLE_ROWS)
    for power in POWERS:
        confidence = np.average(1 / (belief[sample] ** power).sum(1), weights=weights[sample])
        if confidence > least_confidence:
            break
    sharp = belief**power
    return sharp / sharp.sum(1, keepdims=True)
