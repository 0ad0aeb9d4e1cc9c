"""Kumo Tabular, as NVIDIA hosts it and as a container, with a stand-in for the model.

It refuses whatever NVIDIA's client and reference rule out, and answers the rows out of order.
"""

import json
import uuid

import numpy as np

from tests.fakes.http import Outgoing
from tests.fakes.models import neighbours
from tests.fakes.service import TOKEN, Service
from vipcop_remote import connect

HOSTED_BASE = "/v1/structured-data/nvidia/kumo-tabular"

_REQUIRED = {"model", "task", "schema", "context", "predict", "output"}
_OPTIONAL = {"inference", "metadata"}
_TYPES = {"float64": {float, int}, "int64": {int}, "string": {str}, "bool": {bool}}
_DTYPES = {"numerical": {"float64", "int64"}, "categorical": {"string", "int64", "bool"}}


class Invalid(Exception):
    """The reason for refusing a request."""


def require(condition, reason):
    if not condition:
        raise Invalid(reason)


def problem(status, code, detail, **more):
    return Outgoing(status, {"status": status, "code": code, "title": code.title(), "detail": detail, **more})


class KumoService(Service):
    """NVIDIA's service, which takes a bearer token."""

    route_path = f"{HOSTED_BASE}/predictions"

    def __init__(self, *, most_rows=10_000, most_queries=10_000, most_bytes=30 * 2**20, **options):
        super().__init__(**options)
        self.most_rows = most_rows
        self.most_queries = most_queries
        self.most_bytes = most_bytes

    @property
    def arguments(self):
        return {"backend": "kumo", "url": self.base + HOSTED_BASE, "token": self.token}

    def connect(self, **options):
        return connect(**self.arguments | options)

    def route(self, request):
        self.last_headers = request.headers
        if (request.method, request.path) != ("POST", self.route_path):
            return problem(404, "NOT_FOUND", "Not Found")
        if len(request.body) > self.most_bytes:
            return problem(413, "PAYLOAD_TOO_LARGE", f"The body exceeds {self.most_bytes} bytes.")
        try:
            require(request.headers["content-type"] == "application/json", "expected JSON")
            require(not request.headers["content-encoding"], "no encoding is documented")
            body = self.last = json.loads(request.body, parse_constant=lambda word: require(False, word))
            x, y, queries = _checked_tables(body)
        except Invalid as invalid:
            reasons = [{"name": "body", "reason": str(invalid)}]
            return problem(422, "VALIDATION_FAILED", "Request validation failed.", invalid_params=reasons)
        for name, size, limit in (("N_train", len(x), self.most_rows), ("N_test", len(queries), self.most_queries)):
            if size > limit:
                return problem(422, "UNSUPPORTED_SHAPE", f"{name} {size} exceeds limit {limit}")
        return self.bill() or Outgoing(body=_reply(body, x, y, queries), delay=self.latency)

    def garble(self, body, kind):
        first, *rest = body["predictions"]
        if kind == "shape":
            return body | {"predictions": [rest[0], *rest]}  # as many, but one row twice
        spoilt = first | {"prediction": None, "probabilities": dict.fromkeys(first.get("probabilities", ()))}
        return body | {"predictions": [spoilt, *rest]}


class KumoContainer(KumoService):
    """A container, behind a gateway that wants `key` as X-API-Key unless that is None."""

    route_path = "/v1/predictions"

    def __init__(self, *, key=TOKEN, **options):
        super().__init__(token=None, **options)
        self.key = key

    @property
    def arguments(self):
        return {"backend": "kumo", "url": self.base, "token": self.key}

    def route(self, request):
        if self.key and request.headers["x-api-key"] != self.key:
            return problem(401, "UNAUTHORIZED", f"Unknown key {request.headers['x-api-key']}")
        return super().route(request)


def _checked_tables(body):
    require(_REQUIRED <= set(body) <= _REQUIRED | _OPTIONAL, "a field is missing or unknown")
    require(body["model"] == "kumo-tabular", "unknown model")
    kind = body["task"]["kind"]
    target = body["task"]["target"]["column_name"]
    schema = body["schema"]["instance_table"]["columns"]
    require(kind in ("classification", "regression"), "unknown kind")
    require(body["task"]["target"]["dtype"] == schema[target]["dtype"], "the target's dtypes differ")
    require((schema[target]["stype"] == "categorical") == (kind == "classification"), "wrong stype for the target")
    offered = {"prediction", "probabilities" if kind == "classification" else "quantiles"}
    require(set(body["output"]["fields"]) <= offered, "this task has no such output")

    context = _checked_columns(body["context"], schema)
    queries = _checked_columns(body["predict"], schema)
    features = [name for name in schema if name != target]
    require(set(context) == set(schema), "the context and the schema differ")
    require(set(queries) == set(features), "the rows to predict must have the features alone")
    require(None not in context[target], "a label is missing")
    for name in features:
        if schema[name]["stype"] == "categorical":
            codes = {word: code for code, word in enumerate(sorted(set(context[name]) - {None}))}
            for table in (context, queries):
                table[name] = [codes.get(word) for word in table[name]]
    x, queries = (np.array([table[name] for name in features], float).T for table in (context, queries))
    return x, np.array(context[target]), queries


def _checked_columns(part, schema):
    table = part["instance_table"]
    require(set(table) == {"format", "columns", "rows"} and table["format"] == "arrays", "unknown format")
    require({len(row) for row in table["rows"]} == {len(table["columns"])}, "rows and columns differ")
    columns = dict(zip(table["columns"], zip(*table["rows"], strict=True), strict=True))
    for name, cells in columns.items():
        require(name in schema, "a column is not in the schema")
        dtype = schema[name]["dtype"]
        require(dtype in _DTYPES[schema[name]["stype"]], "the dtype cannot have this stype")
        require(set(map(type, cells)) - {type(None)} <= _TYPES[dtype], f"a value is not of type {dtype}")
    return columns


def _reply(body, x, y, queries):
    is_classification = body["task"]["kind"] == "classification"
    classes = np.unique(y).tolist()
    predictions = []
    for index, answer in enumerate(neighbours(x, y, queries, is_classification).tolist()):
        outputs = {"prediction": answer}
        if is_classification:
            ranked = sorted(zip(answer, classes, strict=True), reverse=True)
            outputs = {"prediction": ranked[0][1], "probabilities": {str(label): share for share, label in ranked}}
        asked_for = {field: outputs[field] for field in body["output"]["fields"]}
        predictions.append({"row_index": index, **asked_for})
    return {"id": str(uuid.uuid4()), "model": "kumo-tabular", "predictions": predictions[::-1], "metadata": {}}
