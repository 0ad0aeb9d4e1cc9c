"""Every option of a search and of a comparison, each declared once.

To add one, add a field here and use it. The signatures and docstrings of the functions and
estimators, the commands' flags, the keys of a TOML file and the settings in a run folder all follow
from its declaration. See `declaring.option`.

`vipcop --help` imports this module, so it must not import NumPy or anything else that is slow.
"""

# ruff: noqa: RUF009 (`option` returns a dataclass field)

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from vipcop_remote.errors import InputError, whole_number
from vipcop_remote.options.costs import checked_costs
from vipcop_remote.options.declaring import Flag, OptionSet, option

if TYPE_CHECKING:
    from vipcop_remote.core.context import Task
    from vipcop_remote.core.metrics import MetricLike
    from vipcop_remote.data.augment import Augment
    from vipcop_remote.data.roles import Name
    from vipcop_remote.runs.folder import HasSavedRun
    from vipcop_remote.scoring.budget import Budget
    from vipcop_remote.scoring.progress import Progress
    from vipcop_remote.search.strategy import Strategy
    from vipcop_remote.strategies.guided.sizing import AutoRows
    from vipcop_remote.workflows.quotes import Price

MODEL_PANEL = "Model"
COST_PANEL = "Cost in money"
_ONE_COLUMN = Flag(str, metavar="COLUMN", panel="Columns")
_COLUMNS = Flag(list[str], metavar="COLUMN", panel="Columns")


@dataclass(frozen=True, kw_only=True)
class RunOptions(OptionSet):
    """The options that mean the same for a search and for a comparison."""

    max_columns: int | None = option(
        None,
        "The most columns in a context. By default 100, or as many as the model takes for about the same price.",
        least=1,
        flag=Flag(int),
    )
    metric: MetricLike = option(
        None,
        "A name, a scikit-learn scorer or a function. By default roc_auc, or rmse for regression.",
        flag=Flag(
            str,
            "roc_auc (the default), average_precision, balanced_accuracy, accuracy, log_loss; "
            "rmse, mae; or a scikit-learn scoring name, such as f1_macro or r2.",
        ),
    )
    costs: Mapping[Any, float] | None = option(
        None,
        'What missing a class costs, such as `{"fraud": 10}`. Any other class costs 1. The metric '
        "is then the mean cost of a row, and `predict` makes the cheapest decision.",
        flag=Flag(
            list[str],
            "What missing a class costs, such as fraud=10. Any other class costs 1.",
            name="cost",
            metavar="CLASS=COST",
        ),
    )
    task: Task | None = option(
        None,
        "classification or regression. By default it follows from the metric, or from the labels.",
        flag=Flag(str),
        in_estimators=False,
    )
    budget: Budget | None = option(
        None,
        "Hard caps on the whole run, retries and final checks included. By default, each search gets 32 calls.",
        flag=None,
        in_file=False,
        is_setting=False,
    )
    validation: tuple[Any, Any] | None = option(
        None,
        "`(X_val, y_val)`. By default a fifth of `X` is set aside.",
        flag=Flag(Path, "A file of your own validation rows, with the same columns."),
        in_file=False,
        in_estimators=False,
        is_setting=False,
    )
    time: Name | None = option(
        None,
        "A column to split by, so that contexts are judged on the latest rows.",
        flag=_ONE_COLUMN,
    )
    group: Name | None = option(
        None,
        "A column to split by, so that contexts are judged on groups, such as customers, that they do not hold.",
        flag=_ONE_COLUMN,
    )
    id: Name | None = option(
        None,
        "A column that names the rows. It is carried into the outputs.",
        flag=_ONE_COLUMN,
    )
    ignore: Sequence[Name] | None = option(
        None,
        "Columns that no model gets. The time, group and id columns are ignored unless kept.",
        flag=_COLUMNS,
    )
    keep: Sequence[Name] | None = option(None, "Columns that every context holds.", flag=_COLUMNS)
    categorical: Sequence[Name] | None = option(
        None,
        "Columns that hold categories though they look like numbers, such as postcodes.",
        flag=_COLUMNS,
    )
    augment: str | Augment | None = option(
        None,
        '"learned", "rows", "columns", "both" or an `Augment`, to add made items to the candidates.',
        flag=Flag(str, "Add made candidates: learned (a booster's logits), rows, columns or both."),
    )
    run_dir: str | Path | None = option(
        None,
        "Where to save the run. The same call again resumes it.",
        flag=Flag(Path, "The run folder. By default, one under ./runs.", name="out"),
        in_file=False,
        is_setting=False,
    )
    on_progress: Callable[[Progress], None] | None = option(
        None,
        "Called with a `Progress` after every answer and every round. Without it, the blocking "
        "functions draw a bar if standard error is a terminal.",
        flag=None,
        in_file=False,
        in_estimators=False,
        is_setting=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "costs", checked_costs(self.costs, self.metric))

    @property
    def objective(self) -> MetricLike:
        """The metric, or the costs that stand in its place."""
        from vipcop_remote.core.metrics import Costs  # it loads NumPy

        return Costs(self.costs) if self.costs else self.metric


@dataclass(frozen=True, kw_only=True)
class Options(RunOptions):
    """The options of `optimize`."""

    backend: Any = option(
        "builtin",
        "The model: anything that `connect` takes, or its result.",
        flag=None,
        is_setting=False,
    )
    max_rows: int | Literal["auto"] | AutoRows | None = option(
        None,
        "The rows in a context. By default 1,000, or as many as the model takes for about the same "
        'price. A table that then fits is sent whole, with no search. "auto", or an `AutoRows`, '
        "finds the cheapest size that is about as good as the best.",
        flag=Flag(
            str,
            "Rows in the context. By default 1,000, or as many as the model takes for about the "
            "same price. auto finds the cheapest size that is about as good.",
            metavar="N|auto",
        ),
    )
    strategy: str | Strategy = option(
        "guided",
        "A name, or a strategy object such as `Routed(contexts=8)`.",
        flag=Flag(help="guided, routed, vipcop, random, balanced, ensemble, full, kmeans or tree."),
    )
    start_from: str | Path | HasSavedRun | None = option(
        None,
        "An earlier run's folder, or its `Result`. The search starts from its context, and the "
        "verdict says whether that was beaten.",
        flag=Flag(Path, "An earlier run, to start from and to compare with."),
        in_file=False,
        is_setting=False,
    )
    seed: int = option(0, "One seed gives one result, at any concurrency.", least=0)
    search_backend: Any = option(
        None,
        "A cheaper model for the first `search_calls` calls. `backend` then answers only the last "
        "rounds and the final check. `budget` is for `backend` alone, and is 11 calls by default.",
        flag=Flag(
            str,
            "A cheaper model for the first rounds. Its options follow after commas.",
            panel=MODEL_PANEL,
        ),
        in_estimators=False,
        is_setting=False,
    )
    search_calls: int = option(
        32,
        "The most calls to the search backend.",
        least=1,
        flag=Flag(panel=MODEL_PANEL),
        in_estimators=False,
    )


@dataclass(frozen=True, kw_only=True)
class DryRunOptions(Options):
    """The options of `dry_run`."""

    prices: Price | None = option(
        None,
        "What the model charges. The estimate then has a `cost` in that currency.",
        flag=None,
        in_file=False,
        is_setting=False,
    )


@dataclass(frozen=True, kw_only=True)
class CompareOptions(RunOptions):
    """The options of `compare`."""

    backends: Sequence[Any] = option(
        ("builtin",),
        "The models. Each is anything that `connect` takes, or its result.",
        flag=Flag(
            list[str],
            "A model to compare. Its own options follow after commas: 'tabpfn,n_estimators=2'.",
            name="backend",
        ),
        is_setting=False,
    )
    strategies: Sequence[str | Strategy] = option(
        ("guided",),
        "Names or objects. `random` and `balanced` are added, as the baselines.",
        flag=Flag(list[str], "A strategy. random and balanced are added.", name="strategy"),
    )
    seeds: Sequence[int] = option(
        (0,),
        "Each seed gives a new split, which every model and strategy shares.",
        flag=Flag(list[int], name="seed"),
    )
    # Every model gets the same size. What each could take beyond it is the row `largest`.
    max_rows: int = option(1000, "The rows in a context.", least=2)
    max_columns: int = option(100, "The most columns in a context.", least=1)
    test: tuple[Any, Any] | None = option(
        None,
        "`(X_test, y_test)` to judge on, in place of half the validation rows.",
        flag=None,
        is_setting=False,
    )
    noise: str | None = option(
        None,
        "Spoil the training data with one of the paper's protocols: S1, S2, F1, F2 or F.",
        flag=Flag(str),
    )
    draws: int = option(
        15,
        "Random contexts to average, with up to three balanced ones. A tight budget lowers it.",
        least=1,
        is_setting=False,
    )
    largest: bool = option(
        True,
        "Also try the largest context that each model takes for the same price.",
        is_setting=False,
    )
    boosting: bool = option(
        True,
        "Also fit gradient boosting on the whole table, as a reference.",
        is_setting=False,
    )
    prices: Price | Sequence[Price | None] | None = option(
        None,
        "One `Price` for every remote model, or a `Price` or None for each backend.",
        flag=None,
        is_setting=False,
    )
    monthly_rows: int | None = option(
        None,
        "Rows to predict each month. With prices, it gives the monthly cost and the payback.",
        least=1,
        flag=Flag(int, panel=COST_PANEL),
        is_setting=False,
    )
    batch_rows: int | None = option(
        None,
        "How many of the monthly rows arrive at a time. By default, all.",
        least=1,
        flag=Flag(int, panel=COST_PANEL),
        is_setting=False,
    )

    def __post_init__(self) -> None:
        for name in ("backends", "strategies", "seeds"):
            value = getattr(self, name)
            may_be_empty = name == "strategies"  # the baselines are always added
            if not isinstance(value, list | tuple | range) or not (value or may_be_empty):
                raise InputError(f"{name} must be a list with at least one entry.")
        super().__post_init__()
        for seed in self.seeds:
            whole_number("Each seed", seed, 0)
        if self.prices is None and self.monthly_rows is not None:
            raise InputError("A monthly cost needs both prices and monthly_rows.")
        if isinstance(self.prices, Sequence) and len(self.prices) != len(self.backends):
            raise InputError("prices must be one Price, or hold a Price or None for each backend.")
