"""One round's questions about rows, and what the answers say about contexts and about rows."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.search.sampling import weighted_sample
from vipcop_remote.search.state import Search
from vipcop_remote.strategies.guided.priors.forest_prior import ForestPrior
from vipcop_remote.strategies.guided.priors.pool import CandidatePool

FADING = 4  # under a metric of labels, how fast a probe stops mattering with its distance from the decision


class QueryBatch:
    """Fresh rows of a field (probes), and then some validation rows.

    Probes favour rare classes and rows near a boundary, and are weighted back to what the metric cares about. They
    come from outside the contexts, but for `rare` rows, which no context leaves out.
    """

    def __init__(
        self, search: Search, guide: ForestPrior, field: CandidatePool, inside: Ints, rare: np.ndarray, validation: Ints
    ) -> None:
        self._field, self._problem, labelling = field, search.problem, guide.labelling
        outside = np.ones(len(field.rows), bool)
        outside[inside] = False
        rows = np.flatnonzero(field.askable & (outside | rare))
        drawn, chance = weighted_sample(field.interest[rows], search.queries - len(validation), search.rng)
        self.probes, self._rare = rows[drawn], rare[rows[drawn]]
        self.queries = np.concatenate([field.rows[self.probes], validation])
        self.unseen = np.concatenate([outside[self.probes], np.ones(len(validation), bool)])
        self.judged = np.isin(self.queries, search.validation)
        weights = field.weights[self.probes] / chance
        weights *= len(weights) / (weights.sum() or 1)
        weights = np.concatenate([weights, labelling.weights(validation, guide.class_weights)])
        self.weights = weights / weights.sum()
        self.target = np.vstack([field.target[self.probes], labelling.of(validation)])

    def losses(self, answer: Floats) -> Floats:
        """Each query's part in a smooth loss, for an answer in the form of labels."""
        if self._problem.metric.on_labels:
            sharp = np.square(np.square(answer))  # a smooth imitation of taking the likeliest class
            return self.weights * (1 - np.einsum("ij,ij->i", sharp, self.target) / np.einsum("ij->i", sharp))
        return self.weights * ((answer - self.target) ** 2).sum(1)

    def gains(self, context: Ints, answer: Floats) -> Floats:
        """For every row of the field, how far its label would pull the answers for its neighbours the right way.

        A row's pull on a probe is residual . (label - answer), shared with the context's rows in their region.
        """
        field, count = self._field, len(self.probes)
        said, target = answer[:count], self.target[:count]
        residual = (target - said) * self.weights[:count, None]
        if self._problem.metric.on_labels:  # little can be won on a probe that is safely right, or hopelessly wrong
            right = target.argmax(1)[:, None] == np.arange(target.shape[1])
            lead = said[right] - np.where(right, 0, said).max(1)
            residual *= np.exp(-FADING * np.maximum(lead, -0.5 * lead * ~self._rare))[:, None]
        crowd = field.regions[context].sum(0) + 1
        pulls = field.regions[self.probes].T @ np.column_stack([residual, (residual * said).sum(1)]) / crowd[:, None]
        return field.agreement(pulls)
