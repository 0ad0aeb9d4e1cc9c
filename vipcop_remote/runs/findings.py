"""What a comparison found. Its terminal, JSON and HTML reports all come from `Findings`."""

from dataclasses import dataclass, field

from vipcop_remote.backend import Card
from vipcop_remote.errors import StopReason
from vipcop_remote.search.verdicts import Gain

BOOSTING = "gradient boosting"
LARGEST = "largest"


@dataclass(frozen=True)
class Model:
    name: str
    host: str | None
    card: Card


@dataclass(frozen=True)
class Bill:
    """Money, in the unit of the prices given."""

    search: float
    monthly: float
    payback_months: float | None
    payback: str


@dataclass(frozen=True)
class Entry:
    """One model with one strategy. Scores are means over seeds and draws, and spending is their total."""

    model: int | None
    """A position in `Findings.models`, or None for the reference that uses no context."""
    strategy: str
    searches: bool
    value: float
    low: float
    high: float
    raw_value: float
    """Without calibration, and with the likeliest class as the label."""
    gains: list[Gain]
    """On the same model's random and balanced contexts, and on the best entry of all."""
    contexts: int
    rows: int
    columns: int
    calls: int = 0
    tokens: int = 0
    seconds: float = 0
    latency: float | None = None
    """Seconds that a call with a context of this size took, while no other was in flight."""
    bytes_sent: int = 0
    junk_rows: float | None = None
    junk_columns: float | None = None
    bill: Bill | None = None


@dataclass(frozen=True)
class Transfer:
    """A context that was searched for on one model, and used on another."""

    strategy: str
    source: int
    target: int
    value: float
    gains: list[Gain]
    """On the target's own search, and on its balanced context."""
    shared_rows: float
    row_agreement: float | None
    """The rank correlation of what the two models' answers said of the rows."""
    column_agreement: float | None


@dataclass(frozen=True)
class Matchup:
    """One model against another, with the same strategy and on the same rows."""

    strategy: str
    model: int
    rival: int
    """The local one, if just one of the two is."""
    value: float
    gain: Gain
    """The rival's score, and the paired gain on it."""


@dataclass(frozen=True)
class Findings:
    target: str
    task: str
    metric: str
    greater_is_better: bool
    seeds: list[int]
    holdout_rows: int
    draws: int
    monthly_rows: int | None
    models: list[Model]
    entries: list[Entry]
    transfers: list[Transfer]
    calls: int
    new_calls: int
    tokens: int
    stop_reason: StopReason
    notes: list[str]
    columns: list[str] = field(default_factory=list)
    """Those that the notes name."""
    matchups: list[Matchup] = field(default_factory=list)
