"""SAP AI Core with RPT deployments. It refuses whatever SAP's specification and guides rule out.

The model behind it is a stand-in. Its confidences are rounded to two places, as live ones are.
"""

import gzip
import json
import time
import uuid
from urllib.parse import parse_qs

import numpy as np
import pandas as pd

from tests.fakes.http import Outgoing, listening
from tests.fakes.models import neighbours
from tests.fakes.service import Service
from vipcop_remote import connect
from vipcop_remote.backend import Request

CLIENT_ID = "sb-7d1c!b42|aicore!b540"
CLIENT_SECRET = "5e0f-77aa$Zm9v+YmFy/cXV4="

# Context rows, columns and query rows.
LIMITS = {
    "sap-rpt-1-small": (2048, 100, 128),
    "sap-rpt-1-large": (65536, 256, 128),
    "sap-rpt-1.5": (2048, 100, 512),
    "sap-rpt-1.5-large": (65536, 256, 512),
    "sap-rpt-1.6": (2048, 100, 512),
    "sap-rpt-1.6-large": (65536, 256, 512),
}
_BODY_KEYS = {"prediction_config", "rows", "columns", "data_schema", "index_column", "parse_data_types"}
_TARGET_KEYS = {"name", "prediction_placeholder", "task_type", "top_k"}


class Invalid(Exception):
    """A message, and the status to refuse with."""


def require(condition, message, status=422):
    if not condition:
        raise Invalid(message, status)


def vote(request):
    return neighbours(request.x, request.y, request.queries, request.task == "classification")


class Rpt(Service):
    """The AI API, and a token service on another port.

    Args:
        models: The model of each running deployment, oldest first. Their ids are d0, d1 and so on.
        token_life: Seconds.
        most_queries: In place of the model's published limit.
        model: From a `Request` to its answer.
    """

    def __init__(
        self,
        *,
        models=("sap-rpt-1.6",),
        resource_group="default",
        token_life=7199,
        most_queries=None,
        model=vote,
        **options,
    ):
        super().__init__(token=None, **options)
        self.models = list(models)
        self.revision = "1"
        self.resource_group = resource_group
        self.token_life = token_life
        self.most_queries = most_queries
        self.model = model
        self.client_secret = CLIENT_SECRET
        self.tokens = {}
        """When each expires."""
        self.logins = []
        self.unauthorized = 0
        self.cells = 0

    def __enter__(self):
        self.login_base = self._stack.enter_context(listening(self.log_in))
        return super().__enter__()

    @property
    def service_key(self):
        return {
            "clientid": CLIENT_ID,
            "clientsecret": CLIENT_SECRET,
            "url": self.login_base,
            "serviceurls": {"AI_API_URL": self.base},
        }

    @property
    def environment(self):
        return {
            "AICORE_CLIENT_ID": CLIENT_ID,
            "AICORE_CLIENT_SECRET": CLIENT_SECRET,
            "AICORE_AUTH_URL": self.login_base,
            "AICORE_BASE_URL": self.base,
        }

    @property
    def arguments(self):
        return {"backend": "sap-rpt", "service_key": self.service_key}

    def connect(self, **options):
        return connect(**self.arguments | options)

    def log_in(self, request):
        self.logins.append(request)
        if (request.method, request.path) != ("POST", "/oauth/token"):
            return Outgoing(404, {"error": "not_found"})
        if request.headers["content-type"] != "application/x-www-form-urlencoded":
            return Outgoing(415, {"error": "invalid_request"})
        form = {name: value for name, (value,) in parse_qs(request.body.decode()).items()}
        if form.get("grant_type") != "client_credentials":
            return Outgoing(400, {"error": "unsupported_grant_type"})
        if (form.get("client_id"), form.get("client_secret")) != (CLIENT_ID, self.client_secret):
            return Outgoing(401, {"error": "unauthorized", "error_description": f"Bad: {form}"})
        token = f"eyJ.{uuid.uuid4().hex}"
        with self._lock:
            self.tokens[token] = time.time() + self.token_life
            reply = {"access_token": token, "token_type": "bearer", "expires_in": self.token_life}
            return self.spoil(Outgoing(body=reply))

    def route(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self.tokens.get(token, 0) < time.time():
            self.unauthorized += 1
            return Outgoing(401, {"error": {"message": f"Jwt {token} is expired"}})
        group = request.headers["ai-resource-group"]
        if not group:
            return Outgoing(400, {"error": {"message": "Missing header parameter 'AI-Resource-Group'"}})
        models = self.models if group == self.resource_group else []
        if (request.method, request.path) == ("GET", "/v2/lm/deployments"):
            return self._list(models, request.query.get("status"))
        for number, model in enumerate(models):
            if (request.method, request.path) == ("POST", f"/v2/inference/deployments/d{number}/predict"):
                try:
                    return self._predict(request, model)
                except Invalid as invalid:
                    message, status = invalid.args
                    detail = [{"loc": [], "msg": message, "type": "value_error"}]
                    return Outgoing(status, {"status": {"code": 2, "message": "Invalid input"}, "detail": detail})
        return Outgoing(404, {"error": {"message": "Deployment not found"}})

    def _list(self, models, status):
        resources = [self._resource(f"d{number}", model, number) for number, model in enumerate(models)]
        resources += [self._resource("chat", "gpt-4o", 20), self._resource("old", "sap-rpt-1.6", 21, "STOPPED")]
        resources = [each for each in resources if status in (None, each["status"])]
        return Outgoing(body={"count": len(resources), "resources": resources})

    def _resource(self, name, model, hour, status="RUNNING"):
        details = {"model": {"name": model, "version": self.revision}}
        return {
            "id": name,
            "deploymentUrl": f"{self.base}/v2/inference/deployments/{name}",
            "configurationId": f"configuration-{name}",
            "configurationName": model,
            "scenarioId": "foundation-models",
            "status": status,
            "targetStatus": status,
            "createdAt": f"2026-12-01T{hour:02}:00:00Z",
            "modifiedAt": f"2026-12-01T{hour:02}:00:00Z",
            "details": {"resources": {"backendDetails": details, "backend_details": details}},
        }

    def _predict(self, request, model):
        require(request.headers["content-type"] == "application/json", "Expected JSON", 400)
        is_gzipped = request.headers["content-encoding"] == "gzip"
        text = gzip.decompress(request.body) if is_gzipped else request.body
        body = self.last = json.loads(text, parse_constant=lambda word: require(False, f"{word} is not JSON", 400))
        target = _checked_target(body, model)
        table = _checked_table(body)
        require(target["name"] in table, "The target is not a column")
        is_query = (table[target["name"]] == target["prediction_placeholder"]).to_numpy()

        most_rows, most_columns, most_queries = LIMITS[model]
        most_queries = self.most_queries or most_queries
        require(0 < is_query.sum() < len(table), "Both context rows and query rows are needed", 400)
        require(is_query.sum() <= most_queries, f"Too many query rows provided. Maximum is {most_queries}.", 400)
        require((~is_query).sum() <= most_rows, f"Too many context rows provided. Maximum is {most_rows}.", 400)
        require(table.shape[1] <= most_columns, f"Too many columns provided. Maximum is {most_columns}.", 400)

        asked, classes = _as_request(table, is_query, target, body["data_schema"])
        refusal = self.bill()
        if refusal:
            return refusal
        self.cells += table.size + len(asked.queries)
        entries = _entries(self.model(asked), classes, target.get("top_k") or 1)
        metadata = {"num_rows": len(table), "num_columns": table.shape[1]}
        reply = {
            "id": str(uuid.uuid4()),
            "status": {"code": 0, "message": "ok"},
            "predictions": [{target["name"]: each} for each in entries],
            "metadata": metadata | {"num_predictions": len(entries), "num_query_rows": len(entries)},
        }
        return Outgoing(body=reply, delay=self.latency)

    def garble(self, body, kind):
        if "predictions" not in body:
            return None
        first, *rest = body["predictions"]
        if kind == "shape":
            return body | {"predictions": rest}
        ((target, entries),) = first.items()
        field = "prediction" if entries[0]["confidence"] is None else "confidence"
        return body | {"predictions": [{target: [entry | {field: None} for entry in entries]}, *rest]}


def _checked_target(body, model):
    require(set(body) <= _BODY_KEYS, "Extra inputs are not permitted")
    config = body["prediction_config"]
    known = {"target_columns", "context_mode"} if model == "sap-rpt-1.6-large" else {"target_columns"}
    require(set(config) <= known, "Extra inputs are not permitted")
    (target,) = config["target_columns"]
    require(set(target) <= _TARGET_KEYS, "Extra inputs are not permitted")
    # The service would guess these two, and might guess differently for each context.
    require(target.get("task_type") in ("classification", "regression"), "The task is not stated")
    require(body.get("data_schema"), "The types are not stated")
    require("top_k" not in target or target["task_type"] == "classification", "top_k is for classes")
    return target


def _checked_table(body):
    require(("rows" in body) != ("columns" in body), "Provide either rows or columns")
    require(len({len(cells) for cells in body.get("columns", {}).values()}) <= 1, "Columns differ in length")
    table = pd.DataFrame(body.get("columns") or body["rows"], dtype=object)
    require(set(body["data_schema"]) == set(table), "The schema and the table differ")
    (target,) = body["prediction_config"]["target_columns"]
    for name, described in body["data_schema"].items():
        require(described in ({"dtype": "string"}, {"dtype": "numeric"}), "Unknown dtype")
        allowed = {str} if described["dtype"] == "string" else {int, float}
        cells = set(table[name].tolist()) - {None}
        require(name == target["name"] or target["prediction_placeholder"] not in cells, "Stray placeholder")
        require({type(cell) for cell in cells - {target["prediction_placeholder"]}} <= allowed, "Wrong type")
    return table


def _as_request(table, is_query, target, schema):
    """The table as numbers, and its classes. Text is numbered by the context alone."""
    names = [name for name in table if name != target["name"]]
    categorical = tuple(at for at, name in enumerate(names) if schema[name]["dtype"] == "string")
    columns = []
    for position, name in enumerate(names):
        cells = table[name]
        if position in categorical:
            words = sorted(cells[~is_query].dropna().unique())
            cells = cells.map({word: code for code, word in enumerate(words)})
        columns.append(cells.to_numpy(float, na_value=np.nan))
    x = np.column_stack(columns)
    labels = table[target["name"]].to_numpy()[~is_query]
    if target["task_type"] == "regression":
        return Request("regression", x[~is_query], labels.astype(float), x[is_query], categorical), None
    classes, y = np.unique(labels, return_inverse=True)
    require((target.get("top_k") or 1) <= len(classes), "top_k exceeds the number of classes")
    return Request("classification", x[~is_query], y, x[is_query], categorical), classes


def _entries(answer, classes, top_k):
    if classes is None:
        return [
            [{"prediction": value, "confidence": None, "confidence_interval": [value - 1, value + 1]}]
            for value in answer.tolist()
        ]
    rankings = np.argsort(-answer, axis=1, kind="stable")[:, :top_k].tolist()
    return [
        [{"prediction": classes[code], "confidence": shares[code], "confidence_interval": None} for code in ranking]
        for ranking, shares in zip(rankings, answer.round(2).tolist(), strict=True)
    ]
