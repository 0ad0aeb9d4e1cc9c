"""One round's questions for `guided`, and what the answers say about contexts and about rows."""

import numpy as np

from vipcop_remote.context import Floats, Ints
from vipcop_remote.search.base import Search
from vipcop_remote.search.guide import Guide
from vipcop_remote.search.sampling import weighted_sample

SHARPNESS = 4  # how closely a metric of labels is imitated by one that is smooth


class Exam:
    """Fresh training rows from outside the contexts (probes), and then some validation rows.

    Probes favour rare classes and rows near a boundary, and are weighted back to what the metric cares about.
    """

    def __init__(self, search: Search, guide: Guide, inside: Ints, validation: Ints) -> None:
        self._guide, self._problem, self._validation = guide, search.problem, validation
        classify = search.problem.classes is not None
        outside = np.ones(len(guide.pool), bool)
        outside[inside] = outside[guide.real :] = False  # a made row is no test of anything
        rows = np.flatnonzero(outside)
        interest = guide.weights[rows] ** 0.7 * np.exp(guide.hard[rows] * classify)
        drawn, chance = weighted_sample(interest, search.queries - len(validation), search.rng)
        self.probes = rows[drawn]
        self.queries = np.concatenate([guide.pool[self.probes], validation])
        weights, labels = guide.weights[self.probes] / chance, guide.as_labels(validation)
        weights *= len(weights) / (weights.sum() or 1)
        self._weights = np.concatenate([weights, labels @ guide.class_weights if classify else np.ones(len(labels))])
        self._target = np.vstack([guide.target[self.probes], labels])

    def loss(self, answer: Floats) -> float:
        metric = self._problem.metric
        if metric.custom:
            return -metric.sign * metric(self._problem.y[self._validation], answer[len(self.probes) :])
        if metric.on_labels:
            sharp = answer**SHARPNESS
            return -self._weights @ ((sharp * self._target).sum(1) / sharp.sum(1))
        return self._weights @ ((self._guide.as_answer(answer) - self._target) ** 2).sum(1)

    def gains(self, context: Ints, answer: Floats) -> Floats:
        """For every row of the pool, how far its label would pull the answers for its neighbours the right way.

        A row's pull on a probe is residual . (label - answer), shared with the context's rows in their region.
        """
        guide, count = self._guide, len(self.probes)
        said, target = guide.as_answer(answer[:count]), self._target[:count]
        residual = (target - said) * self._weights[:count, None]
        if self._problem.metric.on_labels:  # a probe that is already safely right has little more to give
            right = target.argmax(1)[:, None] == np.arange(target.shape[1])
            lead = said[right] - np.where(right, 0, said).max(1)
            residual *= np.exp(-SHARPNESS * np.maximum(lead, 0))[:, None]
        crowd = guide.regions[context].sum(0) + 1
        pulls = guide.regions[self.probes].T @ np.column_stack([residual, (residual * said).sum(1)]) / crowd[:, None]
        near = guide.regions @ pulls
        return (near[:, :-1] * guide.labels).sum(1) - near[:, -1]
