"""The functions that users call."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from vipcop_remote.core.config_file import BUDGET, COMMANDS_ONLY, ConfigFile
from vipcop_remote.core.context import Task
from vipcop_remote.core.metrics import MetricLike
from vipcop_remote.core.threads import blocking, off_loop
from vipcop_remote.data.augment import Augment
from vipcop_remote.data.roles import Name
from vipcop_remote.options import Options
from vipcop_remote.report.bar import with_bar
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.result import Result
from vipcop_remote.scoring.budget import Budget
from vipcop_remote.scoring.connection import connect
from vipcop_remote.scoring.progress import Progress
from vipcop_remote.search.strategy import Strategy
from vipcop_remote.strategies.guided.sizing import AutoRows
from vipcop_remote.workflows.compare.options import CompareOptions
from vipcop_remote.workflows.compare.run import Comparing, Comparison
from vipcop_remote.workflows.optimize import Job
from vipcop_remote.workflows.streaming import Stream


async def aoptimize(
    X: Any,
    y: Any,
    *,
    backend: Any = Options.backend,
    max_rows: int | Literal["auto"] | AutoRows = Options.max_rows,
    max_columns: int = Options.max_columns,
    strategy: str | Strategy = Options.strategy,
    metric: MetricLike = None,
    task: Task | None = None,
    budget: Budget | None = None,
    validation: tuple[Any, Any] | None = None,
    time: Name | None = None,
    group: Name | None = None,
    id: Name | None = None,
    ignore: Sequence[Name] | None = None,
    keep: Sequence[Name] | None = None,
    categorical: Sequence[Name] | None = None,
    run_dir: str | Path | None = None,
    start_from: str | Path | Result | None = None,
    seed: int = Options.seed,
    augment: str | Augment | None = None,
    search_backend: Any = None,
    search_calls: int = Options.search_calls,
    on_progress: Callable[[Progress], None] | None = None,
) -> Result:
    """Find the rows and columns of `X` that make the best context for a model.

    Args:
        X, y: A DataFrame as it is (text, gaps, dates) or an array, and its labels.
        backend: Anything that `connect` takes, or its result.
        max_rows, max_columns: The size of the context. `max_rows="auto"`, or an `AutoRows`, finds the cheapest
            size that is about as good as the best.
        strategy: A name, or a strategy object such as `Vipcop(rounds=16)`.
        metric: A name, a scikit-learn scorer or a function. By default roc_auc, or rmse for regression.
        task: "classification" or "regression". By default it follows from the metric, else from the labels.
        budget: Hard caps, retries and the final check included. By default `Budget(calls=32)`.
        validation: `(X_val, y_val)`. By default a fifth of `X` is set aside.
        time, group: A column to split by, so that contexts are judged on later rows, or on groups that they lack.
        id: A column that names the rows. It is carried into the outputs.
        ignore, keep: Columns that no model gets, and columns that every context holds. The three above are
            ignored unless they are kept.
        categorical: Columns that hold categories though they look like numbers, such as postcodes.
        run_dir: Where to save the run. The same call again resumes it.
        start_from: An earlier run. The search starts from its context, and the verdict says whether it was beaten.
        seed: One seed gives one result, at any concurrency.
        augment: "rows", "columns", "both" or an `Augment`, to add made items to the candidates.
        search_backend: A cheaper model for the first `search_calls` calls. `backend` then answers only the last
            rounds and the final check, and `budget`, which is its alone, is 11 calls by default.
        on_progress: Called with a `Progress` after every answer and every round. By default, `optimize`
            draws a bar if standard error is a terminal.
    """
    options = {name: value for name, value in locals().items() if name not in ("X", "y")}
    return await (await off_loop(Job, X, y, Options(**options))).run()


async def adry_run(X: Any, y: Any, **options: Any) -> CostEstimate:
    """What `optimize` would cost and send with these arguments. It makes no billable call and uploads nothing."""
    return await (await off_loop(Job, X, y, Options(**options))).quote()


optimize = with_bar(blocking(aoptimize))
dry_run = blocking(adry_run)


def stream(X: Any, y: Any, **options: Any) -> Stream:
    """`aoptimize` as a stream of `Progress` events, each with the best contexts so far.

    async with stream(X, y, backend=backend) as search:
        async for progress in search:
            ...
        result = await search.result()
    """
    return Stream(lambda listener: aoptimize(X, y, **options, on_progress=listener))


def read_options(path: str | Path, **changes: Any) -> dict[str, Any]:
    """Arguments for `optimize` from a TOML file, with these `changes`. A backend's name is looked up in the file."""
    team = ConfigFile.read(path)
    options = {name: value for name, value in team.defaults.items() if name not in COMMANDS_ONLY} | changes
    if caps := {name: options.pop(name) for name in BUDGET if name in options}:
        options.setdefault("budget", Budget(**caps))
    for name in {"backend", "search_backend"} & options.keys():
        backend, own = team.resolve(options[name])
        options[name] = None if backend is None else connect(backend, **own)
    return options


async def acompare(X: Any, y: Any, **options: Any) -> Comparison:
    """Compare models and strategies on the same splits. See `CompareOptions` for the options."""
    return await (await off_loop(Comparing, X, y, CompareOptions(**options))).run()


async def adry_run_compare(X: Any, y: Any, **options: Any) -> list[CostEstimate]:
    """What `compare` would cost and send, for each model."""
    return await (await off_loop(Comparing, X, y, CompareOptions(**options))).quotes()


compare = with_bar(blocking(acompare))
dry_run_compare = blocking(adry_run_compare)
