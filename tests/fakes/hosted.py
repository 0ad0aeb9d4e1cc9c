"""A self-hosted TabPFN container, as far as its one route goes."""

import email
import hashlib
import io
import json

import numpy as np
import pandas as pd

from tests.fakes.http import Outgoing
from tests.fakes.models import neighbours
from tests.fakes.service import Service
from vipcop_remote import connect


class Hosted(Service):
    version = "10.5.0"

    @property
    def url(self):
        return f"{self.base}/predict"

    def connect(self, **options):
        return connect(self.url, **{"token": self.token, **options})

    def route(self, request):
        if request.method != "POST":
            return Outgoing(405, {"detail": "Method Not Allowed"})
        refusal = self.bill()
        if refusal:
            return refusal
        body = self.last = _fields(request)
        unknown = set(body) - {"task_config", "x_train", "y_train", "x_test", "model_version"}
        if unknown:
            return Outgoing(422, {"message": f"Unknown key {unknown}"})
        x = np.array(body["x_train"], float)
        y = np.ravel(body["y_train"])
        queries = np.array(body["x_test"], float)
        self.asked.append(hashlib.sha1(x.tobytes() + queries.tobytes()).hexdigest())
        answer = neighbours(x, y, queries, body["task_config"]["task"] == "classification")
        return Outgoing(
            body={"prediction": answer.tolist(), "metadata": {"package_version": self.version}},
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
