"""The Prior Labs cloud API, with storage on a second port. Request bodies are checked by the vendor's own models."""

import base64
import hashlib
import io
import time
import uuid

import numpy as np
import pandas as pd
from tabpfn_client import api_models

from tests.fakes.hosted import prediction_for
from tests.fakes.http import Outgoing, listening
from tests.fakes.service import RESET, Service
from vipcop_remote import connect

SIGNATURE = "sig-9c1e7"
INLINE = "x_test_parquet_base64"
NO_ROUTE = Outgoing(404, {"message": "Not Found", "error_code": "NOT_FOUND"})
LIMIT = {
    "train_set_max_rows": 50_000,
    "train_set_max_cells": 20_000_000,
    "train_set_max_upload_cells": 20_000_000,
    "test_set_max_rows": 1_000_000,
    "test_set_max_cells": 200_000_000,
    "test_set_max_rows_w_full_regression_output": 400,
    "max_classes": 10,
    "max_cols": 500,
    "predict_row_pairs_budget": 250_000_000_000,
}
BODIES = {
    "prepare_train_set_upload": api_models.PrepareTrainSetUploadRequest,
    "prepare_test_set_upload": api_models.PrepareTestSetUploadRequest,
    "fit": api_models.FitRequest,
    "submit_fit_job": api_models.SubmitFitJobRequest,
    "get_fit_status": api_models.GetFitStatusRequest,
    "predict": api_models.PredictRequest,
    "submit_predict_job": api_models.PredictRequest,
    "estimate_cost": api_models.EstimateCostRequest,
}
LANES = {
    "prepare_train_set_upload": ("upload", 2),
    "prepare_test_set_upload": ("upload", 2),
    "fit": ("fit", 1),
}


def tariff(version, rows, columns, estimators=None):
    if version.startswith("v2"):
        return max(5000, rows * columns * (estimators or 8))
    return int(
        max(
            10_000,
            (estimators or 8) / 8 * (5418.62 + 1.943981e-6 * rows**2 + 1.295988e-3 * rows * min(columns, 768)),
        )
    )


class Cloud(Service):
    """`quirks` switches on rarer replies: chunks, slow fit, fit job, 202, download, reversed classes, refit.

    With "jobs" it runs predictions in the background, and with "no inline" it takes only uploaded queries.
    """

    def __init__(self, *quirks, **options):
        super().__init__(**options)
        self.quirks = set(quirks)
        self.default_version = "v3"
        self.inline_bytes = 0 if "no inline" in quirks else 2_000_000
        self.finishes = {}
        self.uploads = {}
        self.files = {}
        self.fits = {}
        self.results = {}
        self.hashes = {}
        self.tokens_billed = 0
        self.tokens_at_storage = 0
        self.versions = []

    def __enter__(self):
        self.storage = self._stack.enter_context(listening(self._store, self.open_connections))
        return super().__enter__()

    def connect(self, **options):
        return connect("priorlabs", **{"url": self.base, "token": self.token, **options})

    def forget(self, uploads=False):
        """Drop every fit, as a new release of the service does."""
        with self._lock:
            self.fits.clear()
            for upload in list(self.uploads) if uploads else []:
                self._delete_dataset({"dataset_uid": upload})

    def route(self, request):
        name = request.path.strip("/").removeprefix("tabpfn/") or "protected"
        if not hasattr(self, f"_{name}"):
            return NO_ROUTE
        refusal = self.throttle(*LANES[name]) if name in LANES else None
        if refusal:
            return refusal
        body = request.json() if request.body else request.query
        if name in BODIES:
            checked = dict(body)
            if name == "predict" and checked.pop(INLINE, None):  # later than the installed client's models
                assert "test_set_upload_id" not in body
                checked["test_set_upload_id"] = uuid.uuid4()
            assert set(checked) <= set(BODIES[name].model_fields), checked
            BODIES[name].model_validate(checked)
        reply = getattr(self, f"_{name}")(body)
        return reply if isinstance(reply, Outgoing) else Outgoing(body=reply)

    def _store(self, request):
        with self._lock:
            self.received += len(request.body)
            self.tokens_at_storage += "authorization" in request.headers
            if request.query.get("signature") != SIGNATURE:
                return Outgoing(403, b"")
            if request.method == "GET":
                return self.spoil(Outgoing(body=self.results[request.path[1:]]))
            if request.headers.get("x-required") != "yes":
                return Outgoing(400, b"")
            _, name, piece = request.path.split("/")
            self.files.setdefault(name, {})[int(piece)] = request.body
            return self.spoil(Outgoing(body=b""))

    def _signed(self, name):
        urls = [
            f"{self.storage}/{name}/{at}?signature={SIGNATURE}" for at in range(3 if "chunks" in self.quirks else 1)
        ]
        return {"signed_urls": urls, "expires_at": 4e9, "required_headers": {"x-required": "yes"}}

    def _read(self, name):
        return pd.read_parquet(
            io.BytesIO(b"".join(piece for _, piece in sorted(self.files[name].items()))),
        )

    def _protected(self, _):
        return {"message": "ok"}

    def _retrieve_greeting_messages(self, _):
        return {"messages": []}

    def _get_settings(self, _):
        thresholds = {"train_rows": 100_000, "test_rows": 100_000}
        jobs = {"predict_use_above": thresholds, "thinking_predict_use_above": thresholds}
        return {
            "default_model_version": self.default_version,
            "model_limits": dict.fromkeys(("v2", "v3", "v3.5"), LIMIT),
            "max_model_limit": LIMIT,
            "dataset_max_size_bytes": 2**31,
            "async_settings": {
                "use_above_trainset_size_bytes": 1 if "fit job" in self.quirks else 50 << 20,
                "poll_timeout_secs": 60,
                **(jobs if "jobs" in self.quirks else {}),
            },
            "inline_test_set_max_parquet_bytes": self.inline_bytes,
        }

    def _estimate_cost(self, body):
        rows = body["train_rows"] + body.get("test_rows", 0)
        cost = tariff(
            body.get("model_version", self.default_version),
            rows,
            body["raw_columns"],
            body.get("n_estimators"),
        )
        return {"estimated_cost": cost, "pricing_version": "quota_v3", "inputs": body}

    def _get_api_usage(self, _):
        limit = -1 if self.quota is None else self.quota * 10_000
        return {"current_usage": self.tokens_billed, "usage_limit": limit, "reset_time": RESET}

    def _prepare_train_set_upload(self, body):
        known = self.hashes.get(
            (body["x_train_info"].get("hash"), body["y_train_info"].get("hash")),
        )
        if known in self.uploads and not body.get("force_reupload"):
            return Outgoing(
                409,
                {
                    "message": "Known",
                    "error_code": "DUPLICATE_TRAIN_SET_UPLOAD",
                    "train_set_upload_id": known,
                },
            )
        upload = str(uuid.uuid4())
        self.uploads[upload] = {"description": body.get("description"), "tests": []}
        if body["x_train_info"].get("hash"):
            self.hashes[body["x_train_info"]["hash"], body["y_train_info"]["hash"]] = upload
        return {
            "train_set_upload_id": upload,
            "x_train_info": self._signed(f"x{upload}"),
            "y_train_info": self._signed(f"y{upload}"),
        }

    def _fit(self, body):
        if body["train_set_upload_id"] not in self.uploads:
            return Outgoing(404, {"message": "Train set not found", "error_code": "NOT_FOUND"})
        fitted = str(uuid.uuid4())
        self.fits[fitted] = body["train_set_upload_id"]
        return {
            "fitted_train_set_id": fitted,
            "status": "pending" if "slow fit" in self.quirks else "completed",
        }

    def _submit_fit_job(self, body):
        reply = self._fit(body)
        return reply if isinstance(reply, Outgoing) else {"fitted_train_set_id": reply["fitted_train_set_id"]}

    def _get_fit_status(self, body):
        waited = self.results.setdefault(body["fitted_train_set_id"], [])
        waited.append(True)
        return {
            **body,
            "status": "completed" if len(waited) > 1 else "warming up",
            "retry_in_secs": 0.01,
        }

    def _prepare_test_set_upload(self, body):
        if self.fits.get(body["fitted_train_set_id"]) not in self.uploads:
            return Outgoing(404, {"message": "No such fit", "error_code": "NOT_FOUND"})
        upload = str(uuid.uuid4())
        self.uploads[self.fits[body["fitted_train_set_id"]]]["tests"].append(upload)
        return {"test_set_upload_id": upload, "x_test_info": self._signed(upload)}

    def _predict(self, body):
        if "refit" in self.quirks:
            self.quirks.remove("refit")
            del self.fits[body["fitted_train_set_id"]]
            return Outgoing(409, {"message": "Fit again", "error_code": "NEEDS_REFITTING"})
        if INLINE in body and not self.inline_bytes:
            return Outgoing(403, {"message": "Upload it", "error_code": "INLINE_TEST_SET_NOT_ENABLED"})
        inline = base64.b64decode(body.get(INLINE, ""), validate=True)
        if len(inline) > self.inline_bytes:
            return Outgoing(413, {"message": "The inline test set is too large", "error_code": "USER_ERROR"})
        train = self.fits.get(body["fitted_train_set_id"])
        if train not in self.uploads:
            return Outgoing(404, {"message": "No such fit", "error_code": "NOT_FOUND"})
        refusal = self.bill()
        if refusal:
            return refusal
        x, y = (self._read(name).to_numpy() for name in (f"x{train}", f"y{train}"))
        queries = pd.read_parquet(io.BytesIO(inline)) if inline else self._read(body["test_set_upload_id"])
        queries = queries.to_numpy()
        task = body["task_config"]["task"]
        config = body["task_config"].get("tabpfn_config", {})
        version = (config.get("model_path") or self.default_version).removesuffix("_default")
        self.last = body
        self.versions.append(version)
        self.asked.append(hashlib.sha1(x.tobytes() + queries.tobytes()).hexdigest())
        self.tokens_billed += tariff(
            version,
            len(x) + len(queries),
            x.shape[1],
            config.get("n_estimators"),
        )
        answer = prediction_for(x, y, queries, body["task_config"])
        metadata = {
            "task": task,
            "test_set_num_rows": len(queries),
            "test_set_num_cols": x.shape[1],
        }
        metadata |= {
            "package_version": "10.5.0",
            "tabpfn_config": config,
            "billing_model_version": version,
        }
        if task == "classification":
            order = slice(None, None, -1 if "reversed classes" in self.quirks else 1)
            answer, metadata["classes"] = np.array(answer)[:, order].tolist(), np.unique(y)[order].tolist()
        job = str(uuid.uuid4())
        reply = {"prediction": answer, "metadata": metadata, "fitted_test_set_id": job}
        if "download" in self.quirks:
            self.results[f"d{job}"] = reply.pop("prediction")
            reply |= {
                "prediction_uri": f"{self.storage}/d{job}?signature={SIGNATURE}",
                "prediction_uri_expires_in_secs": 60,
            }
        self.results[job] = reply
        self.uploads[train]["tests"].append(job)
        if "202" in self.quirks:
            return Outgoing(202, {"fitted_test_set_id": job, "retry_in_secs": 0.01})
        return Outgoing(body=reply, delay=self.latency)

    def _submit_predict_job(self, body):
        if "jobs" not in self.quirks:
            return NO_ROUTE
        reply = self._predict(body)
        if reply.status >= 400:
            return reply
        job = reply.body["fitted_test_set_id"]
        self.finishes[job] = time.monotonic() + self.latency
        return {"fitted_test_set_id": job}

    def _get_predict_result(self, body):
        job = body["fitted_test_set_id"]
        if job not in self.results:
            return Outgoing(404, {"message": "Prediction not found", "error_code": "NOT_FOUND"})
        if time.monotonic() < self.finishes.get(job, 0):
            return {**body, "status": "pending", "retry_in_secs": 0.01}
        return {"status": "completed", **self.results[job]}

    def _get_data_summary(self, _):
        return {
            "datasets": [{"dataset_uid": uid, "description": each["description"]} for uid, each in self.uploads.items()]
        }

    def _delete_dataset(self, query):
        upload = query["dataset_uid"]
        if upload not in self.uploads:
            return {"deleted_dataset_uids": []}
        tests = self.uploads.pop(upload)["tests"]
        for name in (f"x{upload}", f"y{upload}", *tests):
            self.files.pop(name, None)
            self.results.pop(name, None)
        return {"deleted_dataset_uids": [upload, *tests]}
