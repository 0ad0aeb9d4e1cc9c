"""Encodings shared by Prior Labs' two protocols."""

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

PARQUET = "application/vnd.apache.parquet"
JSON = {"Content-Type": "application/json"}


def to_json(body: Any) -> bytes:
    """Strict JSON: NaN becomes null."""
    return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY, default=np.ascontiguousarray)


def to_parquet(table: np.ndarray) -> bytes:
    """Columns named by position, as the vendor's client names an array's."""
    columns = np.ascontiguousarray(table.reshape(len(table), -1).T)
    arrays = pa.table(
        [pa.array(column, from_pandas=True) for column in columns], [str(at) for at in range(len(columns))]
    )
    sink = pa.BufferOutputStream()
    pq.write_table(arrays, sink, compression="zstd", use_dictionary=False, write_statistics=False, store_schema=False)
    return sink.getvalue().to_pybytes()


class Encodings:
    """The last few sets of queries, encoded. The contexts of a round share theirs."""

    def __init__(self) -> None:
        self._recent: dict[str, bytes] = {}
        self._turn = asyncio.Lock()

    async def in_turn(self, encode: Callable[[], T]) -> T:
        """Off the loop and one at a time, so that the first of a burst is sent at once and not along with the last."""
        async with self._turn:
            return await asyncio.to_thread(encode)

    async def parquet(self, request: Request) -> tuple[bytes, bytes, bytes]:
        """The context, its labels and the queries."""
        return await self.in_turn(
            lambda: (to_parquet(request.x), to_parquet(request.y), self.queries(request, to_parquet))
        )

    def queries(self, request: Request, encode: Callable[[np.ndarray], bytes]) -> bytes:
        if not (key := request.queries_key):
            return encode(request.queries)
        if (encoded := self._recent.get(key)) is None:
            self._recent = dict(list(self._recent.items())[-3:]) | {key: (encoded := encode(request.queries))}
        return encoded


def model_config(config: Mapping[str, Any] | None, n_estimators: int | None) -> dict[str, Any]:
    return {**(config or {}), **({"n_estimators": n_estimators} if n_estimators else {})}


def task_config(request: Request, config: dict[str, Any], *, predict: bool = True) -> dict[str, Any]:
    config = {"random_state": 0, **config}
    if request.categorical:
        config["categorical_features_indices"] = list(request.categorical)
    output = {"predict_params": {"output_type": "probas" if request.task == "classification" else "mean"}}
    return {"task": request.task, "tabpfn_config": config, **(output if predict else {})}


def in_class_order(prediction: Any, classes: Any, request: Request) -> Any:
    """Probability columns in ascending order of class. Without `classes`, they are in that order already."""
    if classes is None or request.task == "regression":
        return prediction
    try:
        labels, answer = np.array([float(label) for label in classes]), np.array(prediction, float)
    except (TypeError, ValueError):
        raise Transient("The reply's classes or probabilities are not numbers.") from None
    if not np.array_equal(np.sort(labels), np.arange(request.y.max() + 1)):
        raise Transient("The reply's classes are not those of the context.")
    return answer[:, np.argsort(labels)] if answer.shape[1:] == labels.shape else answer


def dig(body: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    for key in path.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body
