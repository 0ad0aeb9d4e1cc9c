"""What a user might do in place of any context: untuned gradient boosting on the whole table."""

import numpy as np

from vipcop_remote.core.context import Floats, Ints
from vipcop_remote.data.problem import Problem
from vipcop_remote.search.booster import Booster
from vipcop_remote.search.calibration import as_delivered, calibrate
from vipcop_remote.search.sampling import stratified
from vipcop_remote.workflows.compare.trial import Split


def boosted_answers(problem: Problem, validation: Ints, holdout: Ints, seed: int) -> Floats:
    """Its answers for the holdout, calibrated as a context's are, on these validation rows."""
    train = problem.original_train
    booster = Booster(problem, train, seed)
    calibration = calibrate(problem, train, (validation, booster.answer(validation)))
    return as_delivered(problem.metric, calibration, booster.answer(holdout))


def boosted_for(split: Split) -> Floats:
    """The same, on as many validation rows as the split's contexts get."""
    problem = split.problem
    rng = np.random.default_rng(split.seed)
    validation = stratified(problem.validation, split.queries, problem.strata, rng)
    return boosted_answers(problem, validation, split.holdout, split.seed)
