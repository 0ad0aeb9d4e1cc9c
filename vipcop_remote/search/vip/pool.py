"""The rows that one context is chosen from and tested on, with whatever a prior says of them."""

from dataclasses import dataclass, fields, replace

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.labels import MOST_LABEL_CELLS, Labelling
from vipcop_remote.search.sampling import stratified
from vipcop_remote.search.settings import SETTINGS


@dataclass(frozen=True, eq=False)
class CandidatePool:
    """Each array has an entry for each of `rows`: the candidates, and then the validation rows."""

    rows: Ints
    strata: Ints
    weights: Floats
    """How much a row matters to the metric."""
    clean: Floats
    """The log of how well its label agrees with the prior. 0 is the best."""
    hard: Floats
    """The log of how unsure the prior is there."""
    target: Floats
    """What a good answer for it would be: its label, or a blend with the prior's belief."""
    favour: Floats
    """A log weight for choosing the row, and minus infinity if it cannot be chosen."""
    askable: np.ndarray
    """Whether it may be a fresh query."""

    @classmethod
    def without_prior(cls, problem: Problem, candidates: Ints, validation: Ints) -> "CandidatePool":
        """Rows of which only the labels are known. No candidate is asked about."""
        labelling = Labelling(problem)
        rows = np.concatenate([candidates, validation])
        return cls(
            rows=rows,
            strata=problem.strata[rows],
            weights=labelling.weights(rows, labelling.class_weights(candidates)),
            clean=np.zeros(len(rows)),
            hard=np.zeros(len(rows)),
            target=labelling.of(rows),
            favour=np.where(np.arange(len(rows)) < len(candidates), 0, -np.inf),
            askable=np.zeros(len(rows), bool),
        )

    def only(self, positions: Ints) -> "CandidatePool":
        return replace(self, **{each.name: getattr(self, each.name)[positions] for each in fields(self)})


def choose_candidates(problem: Problem, size: int, rng: np.random.Generator) -> Ints:
    """The training rows, or a stratified sample of them that keeps the rare classes whole."""
    most = min(SETTINGS.candidates, MOST_LABEL_CELLS // (Labelling(problem).classes or 1))
    return stratified(problem.train, max(most, 4 * size), problem.strata, rng, floor=size)
