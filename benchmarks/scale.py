"""Time, peak memory and the longest hold on the event loop, as tables grow. Each case has a process of its own.

python -m benchmarks.scale [CASE ...]
"""

import argparse
import asyncio
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

from vipcop_remote import Backend, Budget, aoptimize


class Instant(Backend):
    """A nearest-mean rule, so that the search's own work is what is timed."""

    async def predict(self, request):
        means = np.array([request.x[request.y == each, :4].mean(0) for each in range(request.y.max() + 1)])
        odds = np.exp(request.queries[:, :4] @ means.T)
        return odds / odds.sum(1, keepdims=True)


CATEGORIES = (300, 5000, 50_000, 200_000)
LONG = {"strategy": "vipcop", "budget": Budget(calls=5610), "backend": Instant()}
CASES = {
    "100,000 by 50": (100_000, 50, 2, {}),
    "1,000,000 by 50": (1_000_000, 50, 2, {}),
    "10,000,000 by 20": (10_000_000, 20, 2, {}),
    "2,000 by 20,000": (2000, 20_000, 2, {}),
    "100 classes": (100_000, 50, 100, {}),
    "1,000 classes": (100_000, 5, 1000, {}),
    "1,000,000 by 50, with categories": (1_000_000, 50, 2, {}),
    "a 10,000-row context": (200_000, 50, 2, {"max_rows": 10_000, "backend": Instant()}),
    "routed on 1,000,000": (1_000_000, 50, 2, {"strategy": "routed", "budget": Budget(calls=128)}),
    "vipcop on 1,000,000": (1_000_000, 50, 2, {**LONG, "budget": Budget(calls=650)}),
    "a 5,600-call journal": (50_000, 20, 2, LONG),
}


async def timed(x, y, options):
    longest = 0.0

    async def watch():
        nonlocal longest
        while True:
            asleep = time.perf_counter()
            await asyncio.sleep(0.005)
            longest = max(longest, time.perf_counter() - asleep - 0.005)

    watcher, began = asyncio.create_task(watch()), time.perf_counter()
    result = await aoptimize(x, y, **options)
    seconds = time.perf_counter() - began
    watcher.cancel()
    return result, seconds, longest


def make_table(rows, columns, classes, categories):
    """The last columns are text, one for each count in `categories`, and each adds to the signal."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns - len(categories)))
    signal = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(3 * x[:, 3]) + 0.3 * rng.standard_normal(rows)
    if categories:
        x = pd.DataFrame(x, copy=False).add_prefix("x")
    for count in categories:
        codes = rng.integers(count, size=rows)
        x[f"one of {count}"] = pd.array([f"kind {code}" for code in range(count)]).take(codes)
        signal += rng.standard_normal(count)[codes]
    return x, np.digitize(signal, np.quantile(signal, np.linspace(0, 1, classes + 1)[1:-1]))


def run(name):
    *shape, options = CASES[name]
    x, y = make_table(*shape, CATEGORIES if "categories" in name else ())
    if "classes" in name:  # so many whole numbers would be taken for amounts
        options = {**options, "task": "classification"}
    with tempfile.TemporaryDirectory() as folder:
        options = {**options, "run_dir": folder}
        began = time.process_time()
        result, seconds, longest = asyncio.run(timed(x, y, options))
        found = {
            "seconds": seconds,
            "CPU seconds": time.process_time() - began,
            "own ms a call": 1000 * (seconds - result.summary.spend.model_seconds) / result.calls,
            "loop held, ms": 1000 * longest,
            "table MB": pd.DataFrame(x, copy=False).memory_usage(deep=True).sum() / 1e6,
            "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
        }
        if "journal" in name:  # another budget, or the saved result would be returned as it is
            options["budget"] = Budget(calls=options["budget"].calls + 1)
            found["replay seconds"] = asyncio.run(timed(x, y, options))[1]
        return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help="the start of each name")
    starts, found = tuple(parser.parse_args().cases) or ("",), {}
    for name in (name for name in CASES if name.startswith(starts)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found[name] = pool.submit(run, name).result()
    print(pd.DataFrame(found).T.round(1).to_string(na_rep=""))


if __name__ == "__main__":
    main()
