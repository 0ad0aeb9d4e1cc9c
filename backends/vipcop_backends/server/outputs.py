"""What a request asks for in `predict_params`, and its answer in that form."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.errors import InputError

OUTPUT_TYPES = {
    "classification": ("probas", "preds"),
    "regression": ("mean", "median", "quantiles", "main"),
}
DEFAULT_LEVELS = [tenth / 10 for tenth in range(1, 10)]  # the container's own
MOST_LEVELS = 1000  # each level makes the reply longer by a number for each query
MEDIAN = 0.5


@dataclass(frozen=True)
class Output:
    """An `output_type`, with its quantile levels if it has any.

    Example:
        >>> output = Output.parse("regression", {"output_type": "main", "quantiles": [0.9]})
        >>> output.model_levels
        (0.5, 0.9)
        >>> output.of_numbers(np.array([[5.0, 4.0, 8.0]]))["quantiles"].tolist()
        [[8.0]]
    """

    kind: str
    levels: tuple[float, ...] = ()

    @classmethod
    def parse(cls, task: str, params: dict[str, Any]) -> "Output":
        """Raises `InputError` if the task has no such output, or the levels are not valid."""
        kind = params.get("output_type") or OUTPUT_TYPES[task][0]
        if kind not in OUTPUT_TYPES[task]:
            known = ", ".join(OUTPUT_TYPES[task])
            raise InputError(f"For {task}, output_type must be one of {known}.")
        if kind not in ("quantiles", "main"):
            return cls(kind)
        levels = params.get("quantiles") or DEFAULT_LEVELS
        is_list = isinstance(levels, list) and len(levels) <= MOST_LEVELS
        if not is_list or not all(isinstance(each, float) and 0 < each < 1 for each in levels):
            raise InputError(f"quantiles must be up to {MOST_LEVELS:,} numbers between 0 and 1.")
        return cls(kind, tuple(levels))

    @property
    def model_levels(self) -> tuple[float, ...]:
        """The levels to ask the model for, in ascending order."""
        median = [MEDIAN] if self.kind in ("median", "main") else []
        return tuple(sorted({*self.levels, *median}))

    def of_numbers(self, answer: Floats) -> Any:
        """The prediction in regression, from the model's answer for `model_levels`."""
        if self.kind == "mean":
            return answer
        by_level = dict(zip(self.model_levels, answer.T[1:], strict=True))
        if self.kind == "median":
            return by_level[MEDIAN]
        quantiles = np.array([by_level[level] for level in self.levels])
        if self.kind == "quantiles":
            return quantiles
        return {"mean": answer[:, 0], "median": by_level[MEDIAN], "quantiles": quantiles}

    def of_probabilities(self, answer: Floats, classes: list[Any]) -> Any:
        """The prediction in classification."""
        return answer if self.kind == "probas" else [classes[code] for code in answer.argmax(1)]
