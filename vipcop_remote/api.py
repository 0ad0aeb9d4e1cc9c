"""The functions that users call. Their options are declared in `options`."""

from pathlib import Path
from typing import Any

from vipcop_remote.core.threads import blocking, off_loop, uninterrupted
from vipcop_remote.options import CompareOptions, DryRunOptions, Options
from vipcop_remote.options.config_file import BUDGET_KEYS, COMMAND_KEYS, ConfigFile
from vipcop_remote.options.declaring import takes_options
from vipcop_remote.report.bar import with_bar
from vipcop_remote.report.cost_estimate import CostEstimate
from vipcop_remote.result import Comparison, Result
from vipcop_remote.scoring.budget import Budget
from vipcop_remote.scoring.connection import connect
from vipcop_remote.workflows.compare.run import ComparisonRun
from vipcop_remote.workflows.optimize import SearchRun
from vipcop_remote.workflows.quotes import quoted
from vipcop_remote.workflows.streaming import Stream


@takes_options(Options)
async def aoptimize(X: Any, y: Any, **options: Any) -> Result:
    """Find the rows and columns of `X` that make the best context for a model.

    Args:
        X: A DataFrame as it is, with text, missing values and dates, or an array.
        y: Its labels.
        **options

    Returns:
        A `Result`, which holds the context and predicts with it. A search that the budget, a
        quota or Ctrl-C ends early gives its best context so far.

    Raises:
        VipcopError: The table or an option is wrong, `run_dir` holds another run, or the backend
            failed before it had given any answer.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = optimize(X, y, max_rows=50, budget=Budget(calls=8))
        >>> len(result.rows)
        50
        >>> result.predict_proba(X[:3]).shape
        (3, 2)
    """
    search = await off_loop(SearchRun, X, y, Options.from_keywords(options))
    saved = await search.run()
    return await uninterrupted(off_loop(Result, saved, search.folder, search.connections[0]))


@takes_options(DryRunOptions)
async def adry_run(X: Any, y: Any, **options: Any) -> CostEstimate:
    """Say what `optimize` would cost and send. Nothing is billed or uploaded.

    Args:
        X: The table, as for `optimize`.
        y: Its labels.
        **options

    Returns:
        A `CostEstimate`. `print` gives it in words.

    Raises:
        VipcopError: The table or an option is wrong, or the backend cannot be opened.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> dry_run(X, y, max_rows=50).calls
        32
    """
    given = DryRunOptions.from_keywords(options)
    search = await off_loop(SearchRun, X, y, given)
    (estimate,) = await search.estimate_cost()
    return quoted(estimate, given.prices)


def stream(X: Any, y: Any, **options: Any) -> Stream[Result]:
    """Run `aoptimize` as a stream of `Progress` events, each with the best contexts so far.

    Args:
        X: The table, as for `optimize`.
        y: Its labels.
        options: Those of `optimize`, but for `on_progress`.

    Returns:
        A stream to open with `async with`. Iterating over it raises what `aoptimize` would.

    Example:
        >>> import asyncio
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> async def main():
        ...     async with stream(X, y, max_rows=50, budget=Budget(calls=8)) as search:
        ...         stages = {progress.stage async for progress in search}
        ...         return sorted(stages), len((await search.result()).rows)
        >>> asyncio.run(main())
        (['Checking', 'Searching'], 50)
    """
    return Stream(lambda listener: aoptimize(X, y, **options, on_progress=listener))


def read_options(path: str | Path, **changes: Any) -> dict[str, Any]:
    """Read the options of `optimize` from a TOML file.

    Args:
        path: The file.
        changes: Options that win over the file's. A backend's name is looked up in the file.

    Returns:
        Keyword arguments for `optimize`.

    Raises:
        VipcopError: The file cannot be read, or it holds an unknown option or a token.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = Path(folder, "team.toml").write_text("calls = 64")
        ...     read_options(Path(folder, "team.toml"), seed=1)
        {'seed': 1, 'budget': Budget(calls=64, seconds=None, tokens=None)}
    """
    config = ConfigFile.read(path)
    options = {name: value for name, value in config.defaults.items() if name not in COMMAND_KEYS}
    options |= changes
    caps = {name: options.pop(name) for name in BUDGET_KEYS if name in options}
    if caps:
        options.setdefault("budget", Budget(**caps))
    for name in ("backend", "search_backend"):
        if options.get(name) is not None:
            backend, backend_options = config.resolve(options[name])
            options[name] = connect(backend, **backend_options)
    return options


@takes_options(CompareOptions)
async def acompare(X: Any, y: Any, **options: Any) -> Comparison:
    """Compare models and strategies on the same splits, under one budget.

    Args:
        X: The table, as for `optimize`.
        y: Its labels.
        **options

    Returns:
        A `Comparison`. `print` gives the report, and `table()` a row for each model and strategy.

    Raises:
        VipcopError: The table or an option is wrong, the budget is too small, `run_dir` holds
            another run, or no model gave any answer.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> found = compare(X, y, strategies=["tree"], max_rows=50, draws=2, boosting=False)
        >>> sorted(found.table()["strategy"])
        ['balanced', 'largest', 'random', 'tree']
    """
    comparison = await off_loop(ComparisonRun, X, y, CompareOptions.from_keywords(options))
    findings = await comparison.run()
    return Comparison(findings, comparison.folder)


@takes_options(CompareOptions)
async def adry_run_compare(X: Any, y: Any, **options: Any) -> list[CostEstimate]:
    """Say what `compare` would cost and send. Nothing is billed or uploaded.

    Args:
        X: The table, as for `optimize`.
        y: Its labels.
        **options

    Returns:
        A `CostEstimate` for each model.

    Raises:
        VipcopError: The table or an option is wrong, or the budget is too small.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> [each.calls for each in dry_run_compare(X, y, max_rows=50, budget=Budget(calls=60))]
        [60]
    """
    comparison = await off_loop(ComparisonRun, X, y, CompareOptions.from_keywords(options))
    return await comparison.estimate_cost()


optimize = with_bar(blocking(aoptimize))
dry_run = blocking(adry_run)
compare = with_bar(blocking(acompare))
dry_run_compare = blocking(adry_run_compare)
