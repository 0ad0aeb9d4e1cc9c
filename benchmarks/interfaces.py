"""CPU seconds for each feature through each interface, on a table with text, gaps and dates.

    python -m benchmarks.interfaces [FEATURE ...] [--rows 3000 100000] [--interfaces blocking]

Commands are timed as whole processes, on a CSV file, and their peak memory is shown in brackets.
The model is `builtin`, and its time is included.
"""

import argparse
import asyncio
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tests.fakes.commands import COMMAND
from tests.fakes.models import messy
from vipcop_remote import (
    ContextClassifier,
    ContextRegressor,
    Limits,
    VipcopWarning,
    acompare,
    adry_run,
    aoptimize,
    compare,
    connect,
    dry_run,
    load,
    optimize,
)
from vipcop_remote.strategies.registry import STRATEGIES

INTERFACES = ("command", "blocking", "async", "estimator")
SINGLE_ROWS = 100  # one row takes too little time to show
LIVE_CALLERS = 2000

# A small process starts each command, since a child would inherit this one's peak memory.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{used.ru_utime + used.ru_stime:.1f} ({used.ru_maxrss // 1000} MB)")
"""


def make_tables(rows):
    """Each table has 20 columns, and an `outcome`."""
    rng = np.random.default_rng(7)
    plain, labels = messy(rows, seed=7)
    plain[[f"x{at}" for at in range(14)]] = rng.normal(size=(rows, 14)).round(5)
    signal = plain["size"].fillna(0) + plain["x0"] * plain["x1"] + rng.normal(size=rows)

    shops = plain.drop(columns=["x12", "x13"])
    effect = np.zeros(rows)
    for name, count in {"shop": rows // 30, "product": rows // 2}.items():
        codes = rng.permutation(rows) % count
        shops[name] = [f"{name} {code}" for code in codes]
        effect += 2 * rng.normal(size=count)[codes]
    shops["joined"] = shops["joined"].ffill().bfill()
    return {
        "plain": plain.assign(outcome=labels),
        "shops": shops.assign(outcome=np.where(signal + effect > 2, "churn", "stay")),
        "amounts": plain.assign(outcome=np.exp(signal / 2).round(4)),
        "kinds": plain.assign(outcome=pd.qcut(signal, 30, labels=False).map("kind {}".format)),
    }


SEARCHES = {  # name: the table, the options in Python, and the same as flags
    **{name: ("plain", {"strategy": name}, ["--strategy", name]) for name in STRATEGIES},
    "many categories": ("shops", {}, []),
    "time": ("shops", {"time": "joined"}, ["--time", "joined"]),
    "group": ("shops", {"group": "shop"}, ["--group", "shop"]),
    "learned": ("shops", {"augment": "learned"}, ["--augment", "learned"]),
    "costs": ("plain", {"costs": {"churn": 10}}, ["--cost", "churn=10"]),
    "regression": ("amounts", {}, []),
    "30 classes": ("kinds", {}, []),
    "output codes": ("kinds", {"limits": Limits(classes=10)}, ["--limits", "classes=10"]),
    "split queries": ("plain", {"limits": Limits(queries=128)}, ["--limits", "queries=128"]),
}


class Features:
    """Each method names what is timed for each interface: a command line, or a function.

    The runs that they need are made on first use, in the current folder, and are not timed.
    """

    def __init__(self, rows):
        self.tables = make_tables(rows)
        for name, table in self.tables.items():
            table.to_csv(f"{name}.csv", index=False)
        self._folders = (f"folder{number}" for number in itertools.count())
        self._runs = {}

    def all(self):
        found = {f"search: {name}": partial(self.search, name) for name in SEARCHES}
        for feature in (self.dry_run, self.compare, self.resume, self.report):
            found[feature.__name__] = feature
        for name in ("guided", "many categories", "learned", "output codes", "split queries"):
            found[f"predict: {name}"] = partial(self.predict, name)
        for name in ("guided", "many categories", "learned"):
            for feature in (self.load, self.single_rows, self.live, self.export, self.exported):
                found[f"{feature.__name__}: {name}"] = partial(feature, name)
        found["quantiles"] = self.quantiles
        found["intervals"] = self.intervals
        found["dry_run of predict"] = self.dry_run_of_predict
        found["evaluate"] = partial(self.evaluate, "guided")
        found["evaluate: by 3 values"] = partial(self.evaluate, "guided", "colour")
        found["evaluate: by shop"] = partial(self.evaluate, "many categories", "shop")
        found["evaluate: 30 classes by 9 values"] = partial(self.evaluate, "30 classes", "count")
        found["evaluate: regression by 9 values"] = partial(self.evaluate, "regression", "count")
        return found

    def search(self, name):
        x, y = self._table(name)
        return {
            "command": lambda: [*COMMAND, "optimize", *self._file(name), *SEARCHES[name][2]],
            "blocking": lambda: partial(self._search, name),
            "async": lambda: partial(aoptimize, x, y, **self._options(name)),
            "estimator": lambda: partial(self._estimator(name).fit, x, y),
        }

    def dry_run(self):
        x, y = self._table("many categories")
        return {
            "command": lambda: [*COMMAND, "optimize", *self._file("many categories"), "--dry-run"],
            "blocking": lambda: partial(dry_run, x, y),
            "async": lambda: partial(adry_run, x, y),
        }

    def compare(self):
        x, y = self._table("guided")
        return {
            "command": lambda: [*COMMAND, "compare", *self._file("guided")],
            "blocking": lambda: partial(compare, x, y),
            "async": lambda: partial(acompare, x, y),
        }

    def resume(self):
        def finished_run():
            folder = next(self._folders)
            measure([*COMMAND, "optimize", *self._file("many categories"), "--out", folder])
            return [*COMMAND, "resume", folder]

        return {"command": finished_run}

    def report(self):
        return {
            "command": lambda: [*COMMAND, "report", self._run("many categories")],
            "blocking": lambda: load(self._run("many categories")).report,
        }

    def predict(self, name):
        x, _ = self._table(name)
        return {
            "command": lambda: self._on_run("predict", name, "--out", "said.csv"),
            "blocking": lambda: partial(self._result(name).predict, x),
            "async": lambda: partial(self._result(name).apredict, x),
            "estimator": lambda: partial(self._fitted(name).predict, x),
        }

    def load(self, name):
        return {
            "blocking": lambda: partial(load, self._run(name)),
            "estimator": lambda: partial(pickle.loads, pickle.dumps(self._fitted(name))),
        }

    def single_rows(self, name):
        """A hundred, one after another. The async figure is the live predictor's."""
        x = self._table(name)[0][:SINGLE_ROWS]

        def one_by_one(model):
            return [model.predict(x[at : at + 1]) for at in range(len(x))]

        async def live(result, rows):
            async with result.predictor() as predictor:
                return [await predictor.predict(row) for row in rows]

        return {
            "blocking": lambda: partial(one_by_one, self._result(name)),
            "async": lambda: partial(live, self._result(name), x.to_dict("records")),
            "estimator": lambda: partial(one_by_one, self._fitted(name)),
        }

    def live(self, name):
        async def at_once(result, rows):
            async with result.predictor() as predictor:
                await asyncio.gather(*map(predictor.predict, rows))

        rows = self._table(name)[0][:LIVE_CALLERS].to_dict("records")
        return {"async": lambda: partial(at_once, self._result(name), rows)}

    def export(self, name):
        return {
            "command": lambda: [*COMMAND, "export", self._run(name), "--out", next(self._folders)],
            "blocking": lambda: partial(self._result(name).export, next(self._folders)),
            "async": lambda: partial(self._result(name).aexport, next(self._folders)),
        }

    def exported(self, name):
        def script():
            folder = self._result(name).export(next(self._folders))
            return [sys.executable, folder / "predict.py", self._file(name)[0], "--out", "said.csv"]

        return {"command": script}

    def quantiles(self):
        name = "regression"
        x, _ = self._table(name)
        flags = ("--quantiles", "0.1,0.5,0.9", "--out", "said.csv")
        return {
            "command": lambda: self._on_run("predict", name, *flags),
            "blocking": lambda: partial(self._result(name).predict_quantiles, x),
            "async": lambda: partial(self._result(name).apredict_quantiles, x),
            "estimator": lambda: partial(self._fitted(name).predict_quantiles, x),
        }

    def intervals(self):
        name = "regression"
        x, _ = self._table(name)
        return {
            "blocking": lambda: partial(self._result(name).predict_interval, x),
            "async": lambda: partial(self._result(name).apredict_interval, x),
            "estimator": lambda: partial(self._fitted(name).predict_interval, x),
        }

    def dry_run_of_predict(self):
        name = "learned"
        x, _ = self._table(name)
        return {
            "command": lambda: self._on_run("predict", name, "--dry-run"),
            "blocking": lambda: partial(self._result(name).dry_run, x),
            "async": lambda: partial(self._result(name).adry_run, x),
        }

    def evaluate(self, name, by=None):
        """Each includes the check for drift."""
        x, y = self._table(name)
        return {
            "command": lambda: self._on_run("evaluate", name, *(["--by", by] if by else [])),
            "blocking": lambda: partial(self._result(name).evaluate, x, y, by=by),
            "async": lambda: partial(self._result(name).aevaluate, x, y, by=by),
        }

    def _table(self, name):
        table = self.tables[SEARCHES[name][0]]
        return table.drop(columns="outcome"), table["outcome"]

    def _file(self, name):
        return [f"{SEARCHES[name][0]}.csv", "--target", "outcome"]

    def _options(self, name):
        options = dict(SEARCHES[name][1])
        if "limits" in options:
            options["backend"] = connect("builtin", limits=options.pop("limits"))
        return options

    def _search(self, name):
        folder = next(self._folders)
        optimize(*self._table(name), **self._options(name), run_dir=folder)
        self._runs[name] = folder

    def _run(self, name):
        if name not in self._runs:
            self._search(name)
        return self._runs[name]

    def _result(self, name):
        """Opened anew, so that it remembers no answer."""
        return load(self._run(name), backend=self._options(name).get("backend"))

    def _on_run(self, command, name, *flags):
        return [*COMMAND, command, self._run(name), self._file(name)[0], *flags]

    def _estimator(self, name):
        kind = ContextRegressor if name == "regression" else ContextClassifier
        return kind(**self._options(name))

    def _fitted(self, name):
        """It finds the finished run in the folder, and does not search again."""
        return self._estimator(name).set_params(run_dir=self._run(name)).fit(*self._table(name))


def measure(work):
    """The CPU seconds of a command line, or of a function on all its threads."""
    if isinstance(work, list):
        done = subprocess.run([sys.executable, "-c", LAUNCHER, *work], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout.strip()
    began = time.process_time()
    outcome = work()
    if asyncio.iscoroutine(outcome):
        asyncio.run(outcome)
    return f"{time.process_time() - began:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("features", nargs="*", help="the start of each name")
    parser.add_argument("--rows", nargs="+", type=int, default=[3000, 100_000])
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    args = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path.cwd()), str(Path("backends").resolve())])
    warnings.simplefilter("ignore", VipcopWarning)
    for rows in args.rows:
        print(f"{rows:,} rows".ljust(34), *(each.rjust(15) for each in args.interfaces), flush=True)
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            optimize(*messy(), max_rows=100)  # so that the first feature does not pay for the imports
            for name, feature in Features(rows).all().items():
                if not name.startswith(tuple(args.features) or ("",)):
                    continue
                prepare = feature()
                cells = [measure(prepare[each]()) if each in prepare else "" for each in args.interfaces]
                print(name.ljust(34), *(cell.rjust(15) for cell in cells), flush=True)


if __name__ == "__main__":
    main()
