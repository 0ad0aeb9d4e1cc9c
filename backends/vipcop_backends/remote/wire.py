"""How tables and predictions are written in Prior Labs' two protocols."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from vipcop_remote.backend import Request
from vipcop_remote.errors import Transient

T = TypeVar("T")

JSON = {"Content-Type": "application/json"}
CACHED_QUERY_SETS = 4  # enough for the few rounds that are in flight at once
# So small a table is encoded in a few milliseconds, and a thread would only add to its wait.
CELLS_ON_THE_LOOP = 5_000
COLUMNS_ON_THE_LOOP = 200
_ROWS_WORTH_COMPRESSING = 32  # each column is compressed alone, and a short one only grows


def to_json(body: Any) -> bytes:
    """Strict JSON, in which NaN becomes null.

    Example:
        >>> to_json({"x": np.array([1.5, np.nan])})
        b'{"x":[1.5,null]}'
    """
    return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY, default=np.ascontiguousarray)


def to_parquet(table: np.ndarray) -> bytes:
    """A Parquet file whose columns are named by position, as the vendor's client names them."""
    columns = np.ascontiguousarray(table.reshape(len(table), -1).T)
    cells = pa.array(columns.ravel(), from_pandas=True)  # one conversion is quicker than many
    arrays = [cells.slice(position * len(table), len(table)) for position in range(len(columns))]
    names = [str(position) for position in range(len(columns))]
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table(arrays, names),
        sink,
        compression="zstd" if len(table) >= _ROWS_WORTH_COMPRESSING else "none",
        use_dictionary=False,
        write_statistics=False,
        store_schema=False,
    )
    return sink.getvalue().to_pybytes()


class RequestEncoder:
    """Encodes requests without holding up the event loop.

    Queries that several contexts share are encoded once.
    """

    def __init__(self) -> None:
        self._cached_queries: dict[str, bytes] = {}
        self._lock = asyncio.Lock()

    async def run(self, encode: Callable[[], T], *tables: np.ndarray) -> T:
        """Run `encode`, in a thread unless its `tables` are small."""
        if all(map(_is_small, tables)):
            return encode()
        return await self.in_thread(encode)

    async def in_thread(self, encode: Callable[[], T]) -> T:
        """Run `encode` in a thread. One runs at a time, so the first of a burst leaves at once."""
        async with self._lock:
            return await asyncio.to_thread(encode)

    def queries(self, request: Request, encode: Callable[[np.ndarray], bytes]) -> bytes:
        """The encoded queries, from the cache if they were sent lately."""
        key = request.queries_key
        if not key:
            return encode(request.queries)
        encoded = self._cached_queries.get(key)
        if encoded is None:
            encoded = encode(request.queries)
            # A new dict, because the thread of a cancelled call may still be reading the old one.
            recent = [*self._cached_queries.items(), (key, encoded)]
            self._cached_queries = dict(recent[-CACHED_QUERY_SETS:])
        return encoded


def _is_small(table: np.ndarray) -> bool:
    return table.size <= min(CELLS_ON_THE_LOOP, COLUMNS_ON_THE_LOOP * len(table))


def model_config(config: Mapping[str, Any] | None, n_estimators: int | None) -> dict[str, Any]:
    """The user's entries of `tabpfn_config`."""
    entries = dict(config or {})
    if n_estimators:
        entries["n_estimators"] = n_estimators
    return entries


def task_config(
    request: Request,
    config: dict[str, Any],
    *,
    predict: bool = True,
) -> dict[str, Any]:
    """The `task_config` object of a request to predict, or else to fit."""
    config = {"random_state": 0, **config}
    if request.categorical:
        config["categorical_features_indices"] = list(request.categorical)
    body: dict[str, Any] = {"task": request.task, "tabpfn_config": config}
    if predict:
        body["predict_params"] = _predict_params(request)
    return body


def _predict_params(request: Request) -> dict[str, Any]:
    if request.quantiles:  # "main" has the mean too, so that one call gives both
        return {"output_type": "main", "quantiles": list(request.quantiles)}
    return {"output_type": "probas" if request.task == "classification" else "mean"}


def read_prediction(prediction: Any, classes: Any, request: Request) -> Any:
    """A reply's prediction, in the form that the runtime asked for.

    Args:
        classes: As for `in_class_order`.

    Raises:
        Transient: It is not an answer to this request.
    """
    if not request.quantiles:
        return in_class_order(prediction, classes, request)
    try:
        if isinstance(prediction, dict):  # its quantiles are a list for each level
            return np.array([prediction["mean"], *prediction["quantiles"]], float).T
        # The server knows only the mean. Quantiles without any spread tell the caller so.
        means = np.array(prediction, float).reshape(-1, 1)
        return np.repeat(means, 1 + len(request.quantiles), axis=1)
    except (KeyError, TypeError, ValueError):
        raise Transient("The reply lacks a mean and quantiles for each row.") from None


def in_class_order(prediction: Any, classes: Any, request: Request) -> Any:
    """The probability columns in ascending order of class.

    Args:
        classes: The class of each column, as the reply names them. None means ascending order.

    Raises:
        Transient: The classes are not those of the context.
    """
    if classes is None or request.task == "regression":
        return prediction
    try:
        labels = np.array([float(label) for label in classes])
        probabilities = np.array(prediction, float)
    except (TypeError, ValueError):
        raise Transient("The reply's classes or probabilities are not numbers.") from None
    if not np.array_equal(np.sort(labels), np.arange(request.y.max() + 1)):
        raise Transient("The reply's classes are not those of the context.")
    if probabilities.shape[1:] != labels.shape:
        return probabilities  # the runtime refuses it, and names the shape
    return probabilities[:, np.argsort(labels)]


def get_path(body: Any, path: str) -> Any:
    """The value at a dotted path in parsed JSON, or None.

    Example:
        >>> get_path({"metadata": {"classes": [0, 1]}}, "metadata.classes")
        [0, 1]
    """
    for key in path.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body
