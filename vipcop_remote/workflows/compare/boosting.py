"""What a user might do in place of any context: untuned gradient boosting on the whole table."""

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.search.booster import boost
from vipcop_remote.search.calibration import as_delivered, calibrate
from vipcop_remote.search.sampling import stratified
from vipcop_remote.workflows.compare.trial import Split


def boosted_answers(split: Split) -> Floats:
    """Its answers for the holdout, calibrated as a context's are, on as many validation rows."""
    problem = split.problem
    train = problem.original_train
    rng = np.random.default_rng(split.seed)
    validation = stratified(problem.validation, split.queries, problem.strata, rng)
    answer = boost(problem, train, np.concatenate([validation, split.holdout]), split.seed)
    on_validation, on_holdout = np.split(answer, [len(validation)])
    calibration = calibrate(problem, train, (validation, on_validation))
    return as_delivered(problem.metric, calibration, on_holdout)
