"""The numbers that tune the searches. They are not options: changing one changes what a seed gives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """Each with its reason. Ablations are of mean balanced accuracy with `builtin`, in points."""

    rounds: int = 6
    """A budget is spread over this many rounds, of up to `batch` calls. Fourteen gain only 0.1."""
    batch: int = 4
    """More contexts in a round end a search sooner, but each call then teaches less."""
    candidates: int = 100_000
    """The most rows that a search chooses among, which bounds its time and memory."""

    first_swap: float = 0.25
    """The share of the context that the first round's largest swap replaces. Later ones shrink."""
    memory: float = 0.6
    """How much of a row's earlier effects is kept. Without it, a round fits its own queries: -0.4."""
    greed: float = 3
    """Rows are drawn by their effect to this power. Half and twice as much both lose 0.2."""
    fading: float = 4
    """Under a metric of labels, how fast a query stops mattering with its distance from the decision."""
    class_floor: float = 0.5
    """The part of an equal share that each class keeps, or rare classes would be swapped out."""
    evidence: float = 1.5
    """The standard errors by which dropping columns must help. Twice as many undo a harmful round."""
    plateau: float = 4e-4
    """A search ends once a round removes less than this share of the loss."""
    reach_power: float = 2
    """With no prior, rows are drawn by this power of the queries that they reach. With half the rows
    junk, it cuts the junk chosen from 37% to 22%, at no cost on clean tables."""

    trees: int = 48
    """In the forest prior. Its time is half of a search's own, and grows with this."""
    rows_a_tree: int = 10_000
    """A tree of a tall table draws this many rows, since its beliefs hardly improve beyond."""
    slight_importance: float = 0.1
    """Columns are tried without only while they hold less than this share of the importance."""
    confidence: float = 0.8
    """Under a metric of ranking, the local models' beliefs are sharpened to this mean certainty."""
    outlier_penalty: float = 3
    """A row that alone would double a column's variance in the context is disfavoured by this log factor."""
    recency: float = 3
    """In a table with a time order, the last row is favoured over the first by this log factor."""

    folds: int = 3
    """Columns look good on the rows that picked them, so a round asks about a fold that did not."""
    race_rounds: int = 2
    """Rounds that race a wide table's rankings and widths. One loses 0.3, and more gain nothing."""
    widths: int = 9
    """They are half an octave apart, down to a sixteenth; madelon does best at about an eighth."""
    ranking_rows: int = 4500
    """The most rows that the rankings see, which bounds their time."""
    ranking_trees: int = 20
    """In each pass of the forest that ranks columns, which takes most of the rankings' time."""
    split_share: float = 0.25
    """The columns tried at a split. The usual square root seldom tries two that matter together."""
    net_columns: int = 1500
    """The elastic nets see this many, by their correlation with the labels. Others hardly enter."""
    net_passes: int = 10
    """Of coordinate descent at each penalty. A ranking needs no converged fit."""
    l1_ratios: tuple[float, float] = (0.9, 0.2)
    """A sparse net and a dense one. One between them loses a point on 20,000 columns."""

    neighbour_weight: float = 0.3
    """`routed` favours a row just outside a leaf this much, so that answers hold up at the cuts."""
    prior_shift: float = 0.7
    """A model follows its context's class shares only in part: by about this power."""


SETTINGS = Settings()
