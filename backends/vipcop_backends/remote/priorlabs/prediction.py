"""One call to the cloud: send the queries to a fitted context, and collect the prediction.

There are three routes, and the request to predict is the only one that is billed.

    inline    One request, for a few rows and a context that is kept. A caller is waiting.
    job       The queries are uploaded, and the service names the prediction at once. So it can be
              fetched after a kill or a lost reply, and is not paid for twice.
    direct    The queries are uploaded, and the reply is the prediction. Every service has this.
"""

from base64 import b64encode
from contextlib import suppress
from functools import partial
from typing import Any

from vipcop_backends.remote.http.response import Response
from vipcop_backends.remote.priorlabs.api import ERRORS, Api
from vipcop_backends.remote.priorlabs.context import CloudContext, Fit, Forgotten
from vipcop_backends.remote.priorlabs.jobs import PREDICTION, job_failure, needs_refit, wait_for
from vipcop_backends.remote.priorlabs.settings import Settings
from vipcop_backends.remote.priorlabs.storage import file_info, put_files
from vipcop_backends.remote.wire import get_path, read_prediction, task_config, to_parquet
from vipcop_remote.backend import Call, Reply, Request
from vipcop_remote.core.context import Floats
from vipcop_remote.errors import BackendError, ModelFailed, Throttled, Transient

MOST_REFITS = 5  # a service that forgets so often in one call cannot hold this context
FEW_QUERIES = 5_000  # rows; a live service gathers fewer while one call is under way

_PREDICT = "/tabpfn/predict"
_SUBMIT = "/tabpfn/submit_predict_job"
_INLINE_FIELD = "x_test_parquet_base64"


class _RouteRefused(BackendError):
    """The service does not take a route that its settings offered. The next one is tried."""


class CloudPrediction:
    """The requests that answer one `Request`.

    Args:
        config: The entries of `tabpfn_config`.
    """

    def __init__(
        self,
        api: Api,
        settings: Settings,
        config: dict[str, Any],
        request: Request,
        call: Call,
    ) -> None:
        self._api = api
        self._settings = settings
        self._config = config
        self._request = request
        self._call = call

    async def run(self, context: CloudContext) -> Floats:
        """Predict from `context`, and fit it again if the service has forgotten it."""
        encoder = self._api.encoder
        encode = partial(encoder.queries, self._request, to_parquet)
        queries = await encoder.run(encode, self._request.queries)
        # Polling adds little to a call that waits for a fit, or for many rows.
        is_quick = context.is_fitted and len(self._request.queries) <= FEW_QUERIES
        for refits in range(MOST_REFITS + 1):
            fit = None
            try:
                fit = await context.fitted(self._request, self._call)
                return await self._predict(fit, queries, is_quick)
            except Forgotten as error:
                reason = str(error)
                if fit:  # if a new fit has not helped, the upload itself may be gone
                    context.forget(fit, self._call, with_upload=refits > 0)
        raise ModelFailed(f"{reason} Gave up after fitting {MOST_REFITS} more times.", billed=False)

    async def redeem(self, prediction_id: str) -> Reply | None:
        """The prediction that an earlier attempt paid for, or None if it failed or is gone."""
        job = await self._wait_for({PREDICTION.id_field: prediction_id})
        return await self._read(job) if job["status"] == "completed" else None

    async def _predict(self, fit: Fit, queries: bytes, is_quick: bool) -> Floats:
        as_job = self._settings.has_prediction_jobs and not is_quick
        fits_inline = len(queries) <= self._settings.largest_inline_file
        if self._request.context_key and fits_inline and not as_job:
            with suppress(_RouteRefused):
                return await self._pay(_PREDICT, fit, {_INLINE_FIELD: b64encode(queries).decode()})
        upload = {"test_set_upload_id": await self._upload_queries(fit, queries)}
        if as_job:
            with suppress(_RouteRefused):
                return await self._pay(_SUBMIT, fit, upload)
        return await self._pay(_PREDICT, fit, upload)

    async def _upload_queries(self, fit: Fit, queries: bytes) -> Any:
        async def put(response: Response) -> Any:
            if response.status == 404:
                raise Forgotten(response.describe(), billed=False)
            reply = response.json("test_set_upload_id")
            if response.status != 409:  # with that status, the service has the file already
                await put_files(self._api.client, self._call, (queries, reply.get("x_test_info")))
            return reply["test_set_upload_id"]

        path = "/tabpfn/prepare_test_set_upload"
        body = {"fitted_train_set_id": fit.id, "x_test_info": file_info(queries)}
        prepare = partial(self._api.send, "POST", path, body, allow=[404, 409])
        return await self._call.step("upload", prepare, put)

    async def _pay(self, path: str, fit: Fit, queries: dict[str, str]) -> Floats:
        body = {
            "fitted_train_set_id": fit.id,
            **queries,
            "task_config": task_config(self._request, self._config),
        }

        async def send() -> Any:
            response = await self._api.send("POST", path, body, allow=ERRORS)
            if response.is_success:
                return response.json()
            if _INLINE_FIELD in queries:
                self._check_inline_route(response, queries[_INLINE_FIELD])
            if path == _SUBMIT:
                self._check_job_route(response)
            raise await self._failure(response)

        return await self._call.paid("predict", send, self._collect)

    def _check_inline_route(self, response: Response, encoded: str) -> None:
        is_switched_off = response.field("error_code") == "INLINE_TEST_SET_NOT_ENABLED"
        is_unknown = response.status == 422 and b"test_set_upload_id" in response.body
        if is_switched_off or is_unknown:
            self._settings.largest_inline_file = 0
        elif response.status == 413:  # a gateway's limit lies somewhere below this size
            self._settings.largest_inline_file = len(encoded) // 2
        else:
            return
        raise _RouteRefused(response.describe(), billed=False)

    def _check_job_route(self, response: Response) -> None:
        """A route's own 404 says what it has not found."""
        words = response.field("message") or response.field("detail") or "Not Found"
        if response.status in (405, 501) or (response.status == 404 and words == "Not Found"):
            self._settings.has_prediction_jobs = False
            raise _RouteRefused(response.describe(), billed=False)

    async def _failure(self, response: Response) -> BackendError:
        """The error for a request to predict. Once the service has named it, it may be billed."""
        prediction_id = response.field(PREDICTION.id_field)
        if response.status == 404:
            return Forgotten(response.describe(), billed=bool(prediction_id))
        if needs_refit(response.error_body(), response.status):
            return Forgotten(response.describe())
        error = await self._api.failure(response)
        # Even a 503 that says "busy" may follow a job that has finished.
        if prediction_id or response.status == 503:
            if isinstance(error, Throttled):
                error = Transient(str(error), retry_after=error.retry_after)
            error.billed = True
        if prediction_id and not isinstance(error, ModelFailed):
            self._call.keep_receipt(str(prediction_id))
        return error

    async def _collect(self, reply: Any) -> Reply:
        """The prediction, which may be in the reply or in a job's result."""
        prediction_id = get_path(reply, PREDICTION.id_field)
        if prediction_id and reply.get("prediction") is None:
            self._call.keep_receipt(str(prediction_id))
            if not reply.get("prediction_uri"):
                reply = await self._wait_for(reply)
        if get_path(reply, "status") == "failed":
            error = job_failure(self._api, PREDICTION, reply)
            raise Forgotten(str(error)) if needs_refit(reply) else error
        return await self._read(reply)

    async def _wait_for(self, job: Any) -> Any:
        return await wait_for(self._api, self._call, PREDICTION, job, self._settings.poll_timeout)

    async def _read(self, reply: Any) -> Reply:
        prediction = get_path(reply, "prediction")
        url = get_path(reply, "prediction_uri")
        if prediction is None and url:
            prediction = await self._call.step(None, partial(self._download, url))
        if prediction is None:
            raise Transient(self._api.describe("The reply holds no prediction", reply))
        prediction = read_prediction(prediction, get_path(reply, "metadata.classes"), self._request)
        return Reply(prediction, get_path(reply, "metadata.billing_model_version"))

    async def _download(self, url: str) -> Any:
        response = await self._api.client.download(url)
        return response.json()
