"""One call to the cloud: upload the context, fit, upload the queries, predict."""

import asyncio
import time
import uuid
from functools import partial
from typing import Any

from yarl import URL

from vipcop_backends.remote.http.failures import safe_message
from vipcop_backends.remote.http.response import Response
from vipcop_backends.remote.priorlabs.api import Api
from vipcop_backends.remote.wire import dig, in_class_order, task_config
from vipcop_remote.backend import Call, Reply, Request
from vipcop_remote.core.context import Floats
from vipcop_remote.errors import BackendError, ModelFailed, Stopped, Transient

TAG = "vipcop-remote-"
SYSTEMS = ["preprocessing", "text"]  # the vendor client's default
FIT_ATTEMPTS = 5
PAID_POLL_OUTAGES = 10  # of about ten seconds each: giving up would lose an answer that is paid for
_REFIT = ("NEEDS_REFITTING", "KV_CACHE_INVALID")


class Exchange:
    """Files go without a hash. The service then never takes one for the user's own upload, or for another call's."""

    def __init__(
        self, api: Api, settings: dict[str, Any], config: dict[str, Any], request: Request, call: Call
    ) -> None:
        self._api, self._config, self._request, self._call = api, config, request, call
        self._poll_limit = dig(settings, "async_settings.poll_timeout_secs") or 7200
        self._fit_as_job = request.x.nbytes > (
            dig(settings, "async_settings.use_above_trainset_size_bytes") or 50 << 20
        )
        self._train = self._fitted = self._test = ""
        self._failed_fits = 0

    async def run(self) -> Floats:
        x, y, self._queries = await self._api.encodings.parquet(self._request)
        await self._upload_context(x, y)
        await self._fit()
        await self._upload_queries()
        return await self._call.paid("predict", self._predict, self._collect)

    async def _upload_context(self, x: bytes, y: bytes) -> None:
        # If a reply is lost, the upload that it named can be found again only by this description.
        tag, sent = TAG + uuid.uuid4().hex, 0
        body = {"x_train_info": _file(x), "y_train_info": _file(y), "description": tag}

        async def prepare() -> Any:
            nonlocal sent
            if not sent:
                self._call.remember(tag, until_the_end=True)
            sent += 1
            response = await self._api.send("POST", "/tabpfn/prepare_train_set_upload", body, allow=[409])
            if response.status == 409:  # not ours, so not ours to delete
                return {"train_set_upload_id": response.json("train_set_upload_id")["train_set_upload_id"]}
            reply = response.json("train_set_upload_id", "x_train_info", "y_train_info")
            self._call.remember(f"{reply['train_set_upload_id']} {tag}")
            return reply

        reply = await self._call.step("upload", prepare)
        if sent == 1:
            self._call.forget(tag)
        self._train = reply["train_set_upload_id"]
        if "x_train_info" in reply:
            await self._put((x, reply["x_train_info"]), (y, reply["y_train_info"]))

    async def _put(self, *files: tuple[bytes, Any]) -> None:
        """Each file in as many pieces as it has signed URLs. Storage gets the required headers and no token."""

        async def put(url: str, piece: bytes, headers: Any) -> None:
            response = await self._api.client.send("PUT", URL(url, encoded=True), piece, headers, allow=range(300, 408))
            if not response.is_success:
                raise ModelFailed(f"Storage refused an upload with status {response.status}.", billed=False)

        puts = []
        for data, info in files:
            if not (urls := dig(info, "signed_urls")):
                raise ModelFailed("The service gave no URL to upload to.", billed=False)
            cuts = [at * (len(data) // len(urls)) for at in range(len(urls))] + [len(data)]
            headers = info.get("required_headers")
            puts += [partial(put, url, data[cuts[at] : cuts[at + 1]], headers) for at, url in enumerate(urls)]
        for outcome in await asyncio.gather(*(self._call.step(None, put) for put in puts), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _fit(self) -> None:
        config = task_config(self._request, self._config, predict=False)
        body = {"train_set_upload_id": self._train, "task_config": config, "tabpfn_systems": SYSTEMS}
        path = "/tabpfn/submit_fit_job" if self._fit_as_job else "/tabpfn/fit"

        async def wait(reply: Any) -> None:
            self._fitted = reply["fitted_train_set_id"]
            status = await self._poll("/tabpfn/get_fit_status", "fitted_train_set_id", reply, outages=0)
            self._failed_fits += status["status"] == "failed"
            _raise_if_failed(status, "fit", Transient if self._failed_fits < FIT_ATTEMPTS else ModelFailed)

        await self._call.step("fit", partial(self._api.json, "POST", path, body, "fitted_train_set_id"), wait)

    async def _upload_queries(self) -> None:
        async def prepare() -> Response:
            body = {"fitted_train_set_id": self._fitted, "x_test_info": _file(self._queries)}
            return await self._api.send("POST", "/tabpfn/prepare_test_set_upload", body, allow=[404, 409])

        async def put(response: Response) -> None:
            if response.status == 404:
                await self._fit()
                raise Transient("The service lost the fit.")
            reply = response.json("test_set_upload_id")
            self._test = reply["test_set_upload_id"]
            if response.status != 409:
                await self._put((self._queries, reply.get("x_test_info")))

        await self._call.step("upload", prepare, put)

    async def _predict(self) -> Any:
        config = task_config(self._request, self._config)
        body = {"fitted_train_set_id": self._fitted, "test_set_upload_id": self._test, "task_config": config}
        response = await self._api.send("POST", "/tabpfn/predict", body, allow=[400, 404, 409, 410, 422])
        if response.is_success:
            return response.json(*(["fitted_test_set_id"] if response.status == 202 else []))
        if response.status == 404 or any(code.encode() in response.body for code in _REFIT):
            return {"status": "failed", "error": "the service lost the fit", "error_code": _REFIT[0]}
        raise response.failure()

    async def _collect(self, reply: Any) -> Reply:
        if dig(reply, "fitted_test_set_id") and dig(reply, "prediction") is None:
            reply = await self._poll("/tabpfn/get_predict_result", "fitted_test_set_id", reply, PAID_POLL_OUTAGES)
        if dig(reply, "error_code") in _REFIT:
            await self._fit()
            await self._upload_queries()
        _raise_if_failed(reply, "prediction")
        prediction = dig(reply, "prediction")
        if prediction is None and (uri := dig(reply, "prediction_uri")):
            prediction = await self._call.step(None, partial(self._download, uri))
        if prediction is None:
            raise Transient(f"The reply holds no prediction. {safe_message(reply)}".strip())
        classes = dig(reply, "metadata.classes")
        return Reply(in_class_order(prediction, classes, self._request), dig(reply, "metadata.billing_model_version"))

    async def _download(self, uri: str) -> Any:
        return (await self._api.client.send("GET", URL(uri, encoded=True), follow_redirects=True)).json()

    async def _poll(self, path: str, key: str, reply: Any, outages: int) -> Any:
        """Ask until the job has completed or failed. An unfamiliar status counts as pending."""
        ask = partial(self._api.json, "POST", path, {key: reply[key]}, "status")
        deadline, pause = time.monotonic() + self._poll_limit, 0.0
        while reply.get("status") not in ("completed", "failed"):
            if (asked := reply.get("retry_in_secs")) is not None:
                pause = max(0.3, asked)
            if time.monotonic() + pause > deadline:
                raise ModelFailed(f"The service had not finished after {self._poll_limit:g} s.")
            await asyncio.sleep(pause)
            try:
                reply, pause = await self._call.step("poll", ask), pause or 5.0
            except Stopped as stop:
                if stop.reason != "backend_failed" or (outages := outages - 1) < 0:
                    raise
        return reply


def _file(data: bytes) -> dict[str, Any]:
    return {"format": "parquet", "size_bytes": len(data)}


def _raise_if_failed(reply: Any, what: str, kind: type[BackendError] = Transient) -> None:
    if dig(reply, "status") == "failed":
        raise kind(f"The {what} failed: {safe_message(reply).rstrip('.') or 'no reason was given'}.")
