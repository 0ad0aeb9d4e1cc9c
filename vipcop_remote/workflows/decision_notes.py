"""Saying so when `predict` never names a class."""

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.core.metrics import Labels
from vipcop_remote.data.frames import some
from vipcop_remote.search.calibration import Calibration

FEWEST_MISSED = 20  # with fewer rows of a class, naming none of them may be chance
FEWEST_MISSED_IN_A_TABLE = 50  # a warning interrupts, so it waits for more


def never_predicted(
    calibration: Calibration,
    classes: Labels,
    answer: Floats,
    y: Labels | None = None,
) -> str | None:
    """A sentence on the classes that many of these rows have, and that none is predicted to have.

    Without the true classes `y`, it goes by how many rows the probabilities expect in each.
    """
    probabilities = calibration.probabilities(answer)
    decisions = (probabilities * calibration.decision_weights).argmax(1)
    is_common = probabilities.sum(0) >= FEWEST_MISSED_IN_A_TABLE
    if y is not None:
        is_common = np.bincount(y, minlength=len(classes)) >= FEWEST_MISSED
    is_named = np.bincount(decisions, minlength=len(classes)) > 0
    missed = classes[is_common & ~is_named].tolist()
    if not missed:
        return None
    rows = "these rows" if y is None else f"the {len(y):,} rows of the final check"
    which = "The class {} is" if len(missed) == 1 else "The classes {} are"
    return (
        f"{which.format(some([str(label) for label in missed]))} never predicted for {rows}, "
        "since another is always the safer guess. Say what missing a class costs, with costs= or "
        "--cost CLASS=10, or rank the rows by their probabilities."
    )
