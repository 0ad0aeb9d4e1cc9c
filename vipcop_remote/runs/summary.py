"""Everything known about a run but its tables. Every form of its report comes from this."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from vipcop_remote.core.context import Floats, Task
from vipcop_remote.core.metrics import Costs, Labels
from vipcop_remote.core.routing import Router
from vipcop_remote.core.schema.columns import Column
from vipcop_remote.data.boosted_trees import BoostedTrees
from vipcop_remote.data.projection import Projection
from vipcop_remote.data.roles import Roles
from vipcop_remote.errors import StopReason
from vipcop_remote.runs.model import ModelRecord
from vipcop_remote.scoring.tracker import Spend
from vipcop_remote.search.calibration import Calibration, Calibrator
from vipcop_remote.search.correction import Correction
from vipcop_remote.search.drift import Profile
from vipcop_remote.search.plan import Size, Step
from vipcop_remote.search.spread import Spread, means_of
from vipcop_remote.search.verdicts import Check


@dataclass(frozen=True)
class Part:
    """One context, as positions in the saved table."""

    rows: list[int]
    columns: list[int]
    class_weights: list[float] | None = None
    """What its probabilities are weighed by, so that routed contexts agree on the class shares."""


@dataclass(frozen=True)
class Predictor:
    """How new rows become answers. Its positions refer to `columns`, which is the saved table's order."""

    inputs: list[Column]
    """The user's columns that new rows must have."""
    projection: Projection | None
    columns: list[Column]
    """Those of `inputs` that a context or the router uses, and then the synthetic ones."""
    parts: list[Part]
    router: Router | None
    calibration: Calibration | None
    """For classes. It is None in regression."""
    correction: Correction | None = None
    """For numbers, if the validation rows showed that one helps."""
    boosted: BoostedTrees | None = None
    """Gives the last of the synthetic columns, after those of `projection`."""
    spread: Spread | None = None
    """For quantiles and intervals. None unless a regression run made its final check."""

    @property
    def calibrator(self) -> Calibrator:
        """Whichever of the two this run has, for `as_delivered`."""
        return self.calibration or self.correction

    def decide(self, answer: Floats, classes: Labels | None) -> Labels:
        """What `predict` gives for the model's own answer."""
        if self.calibration and classes is not None:
            return classes[self.calibration.decision_scores(answer).argmax(1)]
        means = means_of(answer)
        return self.correction.apply(means) if self.correction else means.copy()

    def table(self, answer: Floats, classes: Labels | None) -> pd.DataFrame:
        """What `predict_table` gives for the model's own answer."""
        table = pd.DataFrame({"prediction": self.decide(answer, classes)})
        if self.calibration is None or classes is None:
            return table
        names = [f"probability_{label}" for label in classes]
        return table.join(pd.DataFrame(self.calibration.probabilities(answer), columns=names))


@dataclass(frozen=True)
class ValuedColumn:
    name: str
    value: float
    chosen: bool
    searched: bool = True
    error: float | None = None


@dataclass(frozen=True)
class ValuedRow:
    row: int
    value: float
    chosen: bool
    label: str
    cells: list[str]
    id: str = ""
    error: float | None = None
    label_quality: float | None = None


@dataclass(frozen=True)
class ColumnShift:
    """A column whose distribution in the context is not that in the table."""

    name: str
    distance: float
    """The largest difference in the share of rows that are in a category, or below a number."""
    change: str
    """Its direction and size, in words. It may quote a cell."""


@dataclass(frozen=True)
class Differences:
    """How the chosen rows differ from the table. Each pair is the table's, then the context's."""

    columns: list[ColumnShift]
    label_quality: list[float] | None = None
    target_means: list[float] | None = None
    target_spreads: list[float] | None = None


@dataclass(frozen=True)
class Highlights:
    """What a report shows of the values and the data. The rows and `differences` hold cells."""

    columns: list[ValuedColumn]
    shares_before: list[float]
    shares_after: list[float]
    cell_names: list[str]
    best_rows: list[ValuedRow]
    worst_rows: list[ValuedRow]
    doubtful_rows: list[ValuedRow] = field(default_factory=list)
    are_effects: bool = False
    """Whether the values are estimated effects on the metric. Before format 3 they were not."""
    differences: Differences | None = None


@dataclass(frozen=True)
class Summary:
    run_id: str
    model: ModelRecord
    model_version: str | None
    """What the service's replies said of the model, if anything."""
    search_model: ModelRecord | None
    strategy: str
    task: Task
    metric: str
    greater_is_better: bool
    seed: int
    target: str
    classes: list[Any] | None
    table_rows: int
    table_columns: list[str]
    made_rows: int
    made_columns: list[str]
    rows: list[int]
    """The rows of the saved table, as positions in the user's."""
    predictor: Predictor
    check: Check | None
    trace: list[Step]
    highlights: Highlights
    spend: Spend
    search_spend: Spend | None
    stop_reason: StopReason
    stop_detail: str
    notes: list[str]
    sizes: list[Size] | None = None
    """Those that `max_rows="auto"` tried."""
    roles: Roles = field(default_factory=Roles)
    metric_signature: str | None = None
    """Tells a user's metrics of one name apart. Empty for a named one; None before format 3."""
    positive_class: int | None = None
    """Its position in `classes`, where the metric had to choose one."""
    target_column: Column | None = None
    """For regression, how the training labels were parsed. None before format 3."""
    costs: dict[str, float] | None = None
    """What missing each class costs, by the text of its label, if the user said so."""
    profiles: list[Profile] = field(default_factory=list)
    """How the table's columns were distributed, for `evaluate` to find drift. They hold cells."""
    rows_to_hold_out: list[int] | None = None
    """For the intervals of a whole table with groups or times, as positions in the saved table."""

    @property
    def named_metric(self) -> str | Costs:
        """The run's metric as `choose_metric` takes it, unless it was the user's own code."""
        return Costs(self.costs) if self.costs else self.metric

    @property
    def ran_its_course(self) -> bool:
        return self.stop_reason in ("finished", "plateau", "fits", "budget")

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.predictor.columns]
