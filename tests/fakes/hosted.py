"""A self-hosted TabPFN container, as far as its one route goes."""

import email
import hashlib
import io
import json
import uuid
from statistics import NormalDist

import numpy as np
import pandas as pd

from tests.fakes.http import Outgoing
from tests.fakes.models import neighbours
from tests.fakes.service import Service
from vipcop_remote import connect

DEFAULT_LEVELS = [level / 10 for level in range(1, 10)]


def prediction_for(x, y, queries, task_config):
    """The `prediction` of a reply, in the vendor's form for the output that was asked for."""
    answer = neighbours(x, y, queries, task_config["task"] == "classification")
    params = task_config.get("predict_params") or {}
    if params.get("output_type") not in ("main", "quantiles"):
        return answer.tolist()
    spread = np.sqrt(np.maximum(neighbours(x, np.square(y), queries, False) - answer**2, 0))
    scores = [NormalDist().inv_cdf(level) for level in params.get("quantiles") or DEFAULT_LEVELS]
    quantiles = [(answer + score * spread).tolist() for score in scores]
    if params["output_type"] == "quantiles":
        return quantiles
    return dict.fromkeys(("mean", "median", "mode"), answer.tolist()) | {"quantiles": quantiles}


class Hosted(Service):
    """With `cache=False` it is SAP's build, which refuses to keep a fit."""

    version = "10.5.0"

    def __init__(self, *, cache=True, **options):
        super().__init__(**options)
        self.cache = cache
        self.fits = {}

    @property
    def url(self):
        return f"{self.base}/predict"

    def connect(self, **options):
        return connect(self.url, **{"token": self.token, **options})

    def route(self, request):
        if request.method != "POST":
            return Outgoing(405, {"detail": "Method Not Allowed"})
        body = self.last = _fields(request)
        unknown = set(body) - {"task_config", "x_train", "y_train", "x_test", "model_version", "context"}
        if unknown:
            return Outgoing(422, {"message": f"Unknown key {unknown}"})
        keeps_fit = body["task_config"]["tabpfn_config"].get("fit_mode") == "fit_with_cache"
        model_id = body.get("context", {}).get("model_id")
        if (keeps_fit or model_id) and not self.cache:
            return Outgoing(400, {"message": "This image has no cache", "error_code": "USER_ERROR"})
        if model_id and model_id not in self.fits:
            return Outgoing(404, {"message": "Unknown model_id", "error_code": "NOT_FOUND"})
        refusal = self.bill()
        if refusal:
            return refusal
        x, y = self.fits[model_id] if model_id else (np.array(body["x_train"], float), np.ravel(body["y_train"]))
        if keeps_fit and not model_id:
            model_id = uuid.uuid4().hex
            self.fits[model_id] = (x, y)
        queries = np.array(body["x_test"], float)
        self.asked.append(hashlib.sha1(x.tobytes() + queries.tobytes()).hexdigest())
        answer = prediction_for(x, y, queries, body["task_config"])
        return Outgoing(
            body={"prediction": answer, "metadata": {"package_version": self.version}, "model_id": model_id},
            delay=self.latency,
        )


def _fields(request):
    kind = request.headers["content-type"]
    if not kind.startswith("multipart"):
        return {name.lower(): value for name, value in request.json().items()}
    message = email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + request.body)
    parts = {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
        for part in message.get_payload()
    }
    head = json.loads(parts.pop("request"))
    return head | {name: pd.read_parquet(io.BytesIO(data)).to_numpy() for name, data in parts.items()}
