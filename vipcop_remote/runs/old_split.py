"""The split of a run folder of format 1 or 2.

A folder knows its table only by a fingerprint that covers the split, so a resume must split alike.
Those versions cut a numeric target into equal widths, and let copies of a row fall on both sides.
"""

from dataclasses import replace

import numpy as np

from vipcop_remote.data.problem import Problem
from vipcop_remote.data.splitting import leak_notes, split_by, with_copies


def old_split(problem: Problem, rng: np.random.Generator, seen: np.ndarray | None) -> Problem:
    """What `split` gave in those versions, with a note if it leaks."""
    strata = problem.y
    if problem.classes is None:
        known = problem.y[problem.train]
        strata = np.digitize(problem.y, np.linspace(known.min(), known.max(), 11)[1:-1])
    problem = with_copies(split_by(problem, strata, rng, seen))
    return replace(problem, notes=tuple(dict.fromkeys([*problem.notes, *leak_notes(problem)])))
