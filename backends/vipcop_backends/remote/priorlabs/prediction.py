"""One call to the cloud: upload the context, fit, upload the queries, predict."""

import asyncio
import time
import uuid
from functools import partial
from typing import Any

from vipcop_backends.remote.http.messages import safe_message
from vipcop_backends.remote.http.response import Response
from vipcop_backends.remote.priorlabs.api import Api
from vipcop_backends.remote.wire import get_path, in_class_order, task_config
from vipcop_remote.backend import Call, Reply, Request
from vipcop_remote.core.context import Floats
from vipcop_remote.errors import BackendError, ModelFailed, Stopped, Transient

TAG_PREFIX = "vipcop-remote-"
FIT_ATTEMPTS = 5  # a fit is free, but one that fails so often will not succeed
PAID_POLL_OUTAGES = 10  # of about ten seconds each: giving up would lose an answer that is paid for
SHORTEST_POLL_PAUSE = 0.3  # seconds, so that a server which asks for no pause is not flooded

# The vendor client's defaults.
SYSTEMS = ["preprocessing", "text"]
POLL_PAUSE = 5.0
POLL_TIMEOUT = 7200
LARGEST_DIRECT_FIT = 50 * 2**20  # bytes; a larger context is fitted as a job

_NEEDS_REFIT = ("NEEDS_REFITTING", "KV_CACHE_INVALID")
_STORAGE_REFUSALS = range(300, 408)  # from 408 on, another attempt may succeed


class CloudPrediction:
    """The requests that answer one `Request`. Only the last is billed.

    Files are uploaded without a hash. With one, the service could take a file for the user's own
    upload or for another call's, and our clean-up would then delete that.

    Args:
        settings: The service's reply to `get_settings`.
        config: The entries of `tabpfn_config`.
    """

    def __init__(
        self,
        api: Api,
        settings: dict[str, Any],
        config: dict[str, Any],
        request: Request,
        call: Call,
    ) -> None:
        self._api = api
        self._config = config
        self._request = request
        self._call = call
        self._poll_timeout = get_path(settings, "async_settings.poll_timeout_secs") or POLL_TIMEOUT
        job_threshold = get_path(settings, "async_settings.use_above_trainset_size_bytes")
        self._fit_as_job = request.x.nbytes > (job_threshold or LARGEST_DIRECT_FIT)
        self._queries_file = b""
        self._context_id = ""
        self._fit_id = ""
        self._queries_id = ""
        self._failed_fits = 0

    async def run(self) -> Floats:
        x, y, self._queries_file = await self._api.encoder.parquet(self._request)
        await self._upload_context(x, y)
        await self._fit()
        await self._upload_queries()
        return await self._call.paid("predict", self._predict, self._collect)

    async def _upload_context(self, x: bytes, y: bytes) -> None:
        # If a reply is lost, the upload that it named can be found again only by this tag.
        tag = TAG_PREFIX + uuid.uuid4().hex
        body = {"x_train_info": _file_info(x), "y_train_info": _file_info(y), "description": tag}
        path = "/tabpfn/prepare_train_set_upload"
        attempts = 0

        async def prepare() -> Any:
            nonlocal attempts
            if attempts == 0:
                self._call.remember(tag, until_the_end=True)
            attempts += 1
            response = await self._api.send("POST", path, body, allow=[409])
            if response.status == 409:  # it exists already, so it is not ours to delete
                reply = response.json("train_set_upload_id")
                return {"train_set_upload_id": reply["train_set_upload_id"]}
            reply = response.json("train_set_upload_id", "x_train_info", "y_train_info")
            self._call.remember(f"{reply['train_set_upload_id']} {tag}")
            return reply

        reply = await self._call.step("upload", prepare)
        if attempts == 1:  # no reply was lost
            self._call.forget(tag)
        self._context_id = reply["train_set_upload_id"]
        if "x_train_info" in reply:
            await self._put_files((x, reply["x_train_info"]), (y, reply["y_train_info"]))

    async def _put_files(self, *files: tuple[bytes, Any]) -> None:
        """Upload each file to its destination, in as many pieces as that has signed URLs."""
        puts = []
        for data, destination in files:
            urls = get_path(destination, "signed_urls")
            if not urls:
                raise ModelFailed("The service gave no URL to upload to.", billed=False)
            headers = destination.get("required_headers")
            for url, piece in zip(urls, _split(data, len(urls)), strict=True):
                puts.append(partial(self._put, url, piece, headers))
        steps = [self._call.step(None, put) for put in puts]
        # Every upload ends before a failure is raised, so that none outlives the clean-up.
        for outcome in await asyncio.gather(*steps, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _put(self, url: str, piece: bytes, headers: Any) -> None:
        """Storage gets the headers that it requires, and no token."""
        response = await self._api.client.send("PUT", url, piece, headers, allow=_STORAGE_REFUSALS)
        if not response.is_success:
            message = f"Storage refused an upload with status {response.status}."
            raise ModelFailed(message, billed=False)

    async def _fit(self) -> None:
        path = "/tabpfn/submit_fit_job" if self._fit_as_job else "/tabpfn/fit"
        body = {
            "train_set_upload_id": self._context_id,
            "task_config": task_config(self._request, self._config, predict=False),
            "tabpfn_systems": SYSTEMS,
        }
        send = partial(self._api.json, "POST", path, body, "fitted_train_set_id")
        await self._call.step("fit", send, self._wait_for_fit)

    async def _wait_for_fit(self, reply: Any) -> None:
        self._fit_id = reply["fitted_train_set_id"]
        job = await self._poll("/tabpfn/get_fit_status", "fitted_train_set_id", reply, outages=0)
        if job["status"] == "failed":
            self._failed_fits += 1
            kind = Transient if self._failed_fits < FIT_ATTEMPTS else ModelFailed
            raise _job_failure(job, "fit", kind)

    async def _upload_queries(self) -> None:
        async def prepare() -> Response:
            path = "/tabpfn/prepare_test_set_upload"
            file_info = _file_info(self._queries_file)
            body = {"fitted_train_set_id": self._fit_id, "x_test_info": file_info}
            return await self._api.send("POST", path, body, allow=[404, 409])

        async def put(response: Response) -> None:
            if response.status == 404:
                await self._fit()
                raise Transient("The service lost the fit.")
            reply = response.json("test_set_upload_id")
            self._queries_id = reply["test_set_upload_id"]
            if response.status != 409:  # with that status, the service has the file already
                await self._put_files((self._queries_file, reply.get("x_test_info")))

        await self._call.step("upload", prepare, put)

    async def _predict(self) -> Any:
        body = {
            "fitted_train_set_id": self._fit_id,
            "test_set_upload_id": self._queries_id,
            "task_config": task_config(self._request, self._config),
        }
        may_need_refit = [400, 404, 409, 410, 422]
        response = await self._api.send("POST", "/tabpfn/predict", body, allow=may_need_refit)
        if response.status == 202:  # accepted as a job
            return response.json("fitted_test_set_id")
        if response.is_success:
            return response.json()
        if response.status == 404 or any(code.encode() in response.body for code in _NEEDS_REFIT):
            error = "the service lost the fit"
            return {"status": "failed", "error": error, "error_code": _NEEDS_REFIT[0]}
        raise response.failure()

    async def _collect(self, reply: Any) -> Reply:
        """The prediction, which may be in the reply, in a job's result, or in storage."""
        if get_path(reply, "fitted_test_set_id") and get_path(reply, "prediction") is None:
            path = "/tabpfn/get_predict_result"
            reply = await self._poll(path, "fitted_test_set_id", reply, PAID_POLL_OUTAGES)
        if get_path(reply, "error_code") in _NEEDS_REFIT:  # get ready for the next attempt
            await self._fit()
            await self._upload_queries()
        if get_path(reply, "status") == "failed":
            raise _job_failure(reply, "prediction", Transient)

        prediction = get_path(reply, "prediction")
        url = get_path(reply, "prediction_uri")
        if prediction is None and url:
            prediction = await self._call.step(None, partial(self._download, url))
        if prediction is None:
            raise Transient(f"The reply holds no prediction. {safe_message(reply)}".strip())
        prediction = in_class_order(prediction, get_path(reply, "metadata.classes"), self._request)
        return Reply(prediction, get_path(reply, "metadata.billing_model_version"))

    async def _download(self, url: str) -> Any:
        response = await self._api.client.download(url)
        return response.json()

    async def _poll(self, path: str, id_key: str, reply: Any, outages: int) -> Any:
        """Ask until a job has completed or failed. An unfamiliar status counts as pending.

        Args:
            id_key: The field of `reply` that holds the job's id.
            outages: How many times the runtime may run out of retries before this gives up.
        """
        ask = partial(self._api.json, "POST", path, {id_key: reply[id_key]}, "status")
        deadline = time.monotonic() + self._poll_timeout
        pause = 0.0
        while reply.get("status") not in ("completed", "failed"):
            if reply.get("retry_in_secs") is not None:
                pause = max(SHORTEST_POLL_PAUSE, reply["retry_in_secs"])
            if time.monotonic() + pause > deadline:
                raise ModelFailed(f"The service had not finished after {self._poll_timeout:g} s.")
            await asyncio.sleep(pause)
            try:
                reply = await self._call.step("poll", ask)
                pause = pause or POLL_PAUSE
            except Stopped as stop:
                outages -= 1
                if stop.reason != "backend_failed" or outages < 0:
                    raise
        return reply


def _file_info(data: bytes) -> dict[str, Any]:
    return {"format": "parquet", "size_bytes": len(data)}


def _split(data: bytes, count: int) -> list[bytes]:
    """`count` pieces of one size, with the remainder in the last."""
    size = len(data) // count
    pieces = [data[index * size : (index + 1) * size] for index in range(count - 1)]
    return [*pieces, data[(count - 1) * size :]]


def _job_failure(reply: Any, job: str, kind: type[BackendError]) -> BackendError:
    reason = safe_message(reply).rstrip(".") or "no reason was given"
    return kind(f"The {job} failed: {reason}.")
