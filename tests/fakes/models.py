"""Quick stand-in models and tables."""

import asyncio

import numpy as np
import pandas as pd

from vipcop_remote import Backend


def neighbours(x, y, queries, classify=True):
    """A weighted vote of the context's rows: quick, deterministic, and changed by every row."""
    x, queries = np.nan_to_num(np.asarray(x, float)), np.nan_to_num(np.asarray(queries, float))
    scale = x.std(0) + 1e-9
    x, queries = np.ascontiguousarray(x / scale), np.ascontiguousarray(queries / scale)
    squares = (queries**2).sum(1)[:, None] + (x**2).sum(1) - 2 * queries @ x.T
    weights = 1 / (0.5 + np.maximum(squares, 0)) ** 3
    y = np.ravel(y)
    labels = (y[:, None] == np.unique(y)) if classify else y.astype(float)
    return weights / weights.sum(1, keepdims=True) @ labels


class Spy(Backend):
    """Records its requests. `twist(number, request, answer)` may raise, or return another answer."""

    def __init__(self, twist=None, delay=0.0):
        self.requests = []
        self.active = 0
        self.peak = 0
        self.twist = twist
        self.delay = delay

    @property
    def identity(self):
        """A twist or a delay stands for a fault of the service, and does not make it another model."""
        return f"{self.name} at {self.host}"

    async def predict(self, request):
        self.requests.append(request)
        number = len(self.requests)
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            await asyncio.sleep(self.delay(number) if callable(self.delay) else self.delay)
            answer = neighbours(
                request.x,
                request.y,
                request.queries,
                request.task == "classification",
            )
            return self.twist(number, request, answer) if self.twist else answer
        finally:
            self.active -= 1


def table(rows=600, columns=4, classes=2, seed=0, noise=0.3):
    """The first two columns carry the signal. With `classes=0`, a regression target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    signal = x[:, 0] + 0.7 * x[:, 1] + noise * rng.normal(size=rows)
    return x, np.digitize(
        signal,
        np.quantile(signal, np.linspace(0, 1, classes + 1)[1:-1]),
    ) if classes else signal


def messy(rows=600, seed=0):
    """A frame with text, gaps, dates and nullable types, and labels that are words."""
    rng = np.random.default_rng(seed)
    size = rng.normal(size=rows)
    colour = rng.choice(["red", "green", "NA"], rows)
    frame = pd.DataFrame(
        {
            "size": size.round(4),
            "colour": pd.array(colour, "string"),
            "count": pd.array(rng.integers(0, 9, rows), "Int64"),
            "member": pd.array(rng.random(rows) < 0.5, "boolean"),
            "plan": pd.Categorical(rng.choice(["basic", "pro"], rows)),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 10**8, rows), "s"),
        }
    )
    labels = np.where(
        size + 2 * (colour == "red") + 0.3 * rng.normal(size=rows) > 1,
        "churn",
        "stay",
    )
    return frame.mask(rng.random(frame.shape) < 0.05), pd.Series(labels, name="outcome")
