"""Writes the assets whose names end in 0.3.0. Run it from a checkout of that version."""

import pickle
import sys
from pathlib import Path

import joblib
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.fakes.models import Spy, messy, table
from vipcop_remote import Budget, ContextClassifier, ContextRegressor, Guided, connect, optimize
from vipcop_remote.errors import QuotaSpent

ASSETS = Path(__file__).parent
SMALL = {"max_rows": 20, "budget": Budget(calls=6)}


def write_pickles(folder):
    frame, labels = messy(150)
    classifier = ContextClassifier(connect("builtin"), strategy=Guided(), ignore=["count"], **SMALL)
    classifier.fit(frame, labels)
    (folder / "classifier.pkl").write_bytes(pickle.dumps(classifier))
    (folder / "result.pkl").write_bytes(pickle.dumps(classifier.result_))
    x, y = table(150, classes=0)
    pipeline = make_pipeline(StandardScaler(), ContextRegressor(**SMALL)).fit(x, y)
    joblib.dump(pipeline[-1], folder / "regressor.joblib", compress=3)
    expected = {
        "probability": classifier.predict_proba(frame[:5])[:, 0],
        "number": pipeline[-1].predict(x[:5]),
    }
    pd.DataFrame(expected).to_csv(folder / "expected.csv", index=False)


def write_runs(folder):
    def spend_quota(number, _, answer):
        if number > 10:
            raise QuotaSpent("No credit")
        return answer

    x, y = table(200)
    options = {"max_rows": 20, "budget": Budget(calls=30)}
    for name, strategy in (("guided", "guided"), ("vipcop", "vipcop"), ("killed", "guided")):
        backend = connect(Spy(spend_quota), concurrency=1)
        optimize(x.round(6), y, backend=backend, strategy=strategy, run_dir=folder / name, **options)
    for path in (folder / "killed").iterdir():  # a killed run has only these two files
        if path.name not in ("run.json", "journal.sqlite"):
            path.unlink()
    for path in folder.glob("*/report.html"):
        path.unlink()


if __name__ == "__main__":
    if "0.3.0" not in Path("pyproject.toml").read_text():
        sys.exit(__doc__)
    write_pickles(ASSETS / "pickles-0.3.0")
    write_runs(ASSETS / "unfinished-0.3.0")
