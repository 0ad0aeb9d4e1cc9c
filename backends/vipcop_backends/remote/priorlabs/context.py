"""A context on the service: uploaded, fitted, and fitted again if the service forgets it."""

import asyncio
import uuid
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from vipcop_backends.remote.http.response import Response
from vipcop_backends.remote.priorlabs.api import Api
from vipcop_backends.remote.priorlabs.jobs import FIT, job_failure, wait_for
from vipcop_backends.remote.priorlabs.settings import Settings
from vipcop_backends.remote.priorlabs.storage import file_info, put_files
from vipcop_backends.remote.wire import task_config, to_parquet
from vipcop_remote.backend import Call, Request
from vipcop_remote.errors import BackendError, ModelFailed, TooLarge, Transient

TAG_PREFIX = "vipcop-remote-"
FIT_ATTEMPTS = 5  # a fit is free, but one that fails so often will not succeed
MOST_KEPT = 256  # more than any result has, and each takes only a few ids here
SYSTEMS = ["preprocessing", "text"]  # the vendor client's default


class Forgotten(BackendError):
    """The service no longer has a fit or an upload. The runtime does not retry this: we do."""


@dataclass(eq=False)
class Fit:
    """One fit. The service may give a later one the same id."""

    id: str


class CloudContext:
    """The upload and the fit of one context. Concurrent calls share them.

    Args:
        config: The entries of `tabpfn_config`.
        is_kept: Whether it stays until the session ends. Otherwise it goes when its call does.
    """

    def __init__(self, api: Api, settings: Settings, config: dict[str, Any], is_kept: bool) -> None:
        self._api = api
        self._settings = settings
        self._config = config
        self._is_kept = is_kept
        self._lock = asyncio.Lock()
        self._upload_id = ""  # set once all its files have arrived
        self._remembered: list[str] = []  # what the runtime will hand to `delete`
        self._fit: Fit | None = None

    @property
    def is_fitted(self) -> bool:
        return self._fit is not None

    async def fitted(self, request: Request, call: Call) -> Fit:
        """The fit, which is made now unless there is one. A call that fails leaves it to the next.

        Raises:
            Forgotten: Even a new upload was gone at once.
        """
        async with self._lock:
            if self._fit is None and self._upload_id:
                try:
                    self._fit = await self._make_fit(request, call)
                except (Forgotten, ModelFailed):  # the upload has gone too
                    self._give_up_upload(call)
            if self._fit is None:
                self.release(call)  # what a failed or cancelled call began
                try:
                    await self._upload(request, call)
                    self._fit = await self._make_fit(request, call)
                except TooLarge as error:  # no queries have been sent, so fewer would not help
                    advice = "The context is too large. Lower max_rows or max_columns."
                    raise TooLarge(f"{error} {advice}", billed=False, part="context") from None
            return self._fit

    def forget(self, fit: Fit, call: Call, *, with_upload: bool) -> None:
        """Note that the service has lost `fit`, unless another call has noted that already."""
        if fit is self._fit:
            self._fit = None
            if with_upload:
                self._give_up_upload(call)

    def release(self, call: Call) -> None:
        """Have the upload deleted when this call ends."""
        if self._is_kept:
            for upload in self._remembered:
                call.remember(upload)
        self._clear()

    def note_deletion(self, uploads: Collection[str]) -> None:
        """Start afresh if the upload is among these."""
        if any(upload in uploads for upload in self._remembered):
            self._clear()

    def _clear(self) -> None:
        self._upload_id = ""
        self._remembered = []
        self._fit = None

    def _give_up_upload(self, call: Call) -> None:
        if self._remembered:  # it is ours, and so will be deleted
            self._api.lost_uploads.add(self._upload_id)
        self.release(call)

    async def _upload(self, request: Request, call: Call) -> None:
        def encode() -> tuple[bytes, bytes]:
            return to_parquet(request.x), to_parquet(request.y)

        x, y = await self._api.encoder.run(encode, request.x, request.y)
        # If a reply is lost, the upload that it named can be found again only by this tag.
        tag = TAG_PREFIX + uuid.uuid4().hex
        body = {"x_train_info": file_info(x), "y_train_info": file_info(y), "description": tag}
        path = "/tabpfn/prepare_train_set_upload"
        attempts = 0

        async def prepare() -> Any:
            nonlocal attempts
            if attempts == 0:
                self._remembered.append(tag)
                call.remember(tag, until_the_end=True)
            attempts += 1
            response = await self._api.send("POST", path, body, allow=[409])
            if response.status == 409:  # it exists already, so it is not ours to delete
                reply = response.json("train_set_upload_id")
                return {"train_set_upload_id": reply["train_set_upload_id"]}
            reply = response.json("train_set_upload_id", "x_train_info", "y_train_info")
            upload = f"{reply['train_set_upload_id']} {tag}"
            self._remembered.append(upload)
            call.remember(upload, until_the_end=self._is_kept)
            return reply

        reply = await call.step("upload", prepare)
        if attempts == 1:  # no reply was lost
            self._remembered = [each for each in self._remembered if each != tag]
            call.forget(tag)
        if "x_train_info" in reply:
            files = [(x, reply["x_train_info"]), (y, reply["y_train_info"])]
            await put_files(self._api.client, call, *files)
        self._upload_id = reply["train_set_upload_id"]

    async def _make_fit(self, request: Request, call: Call) -> Fit:
        is_large = request.x.nbytes > self._settings.largest_direct_fit
        path = "/tabpfn/submit_fit_job" if is_large else "/tabpfn/fit"
        body = {
            "train_set_upload_id": self._upload_id,
            "task_config": task_config(request, self._config, predict=False),
            "tabpfn_systems": SYSTEMS,
        }
        failures = 0

        async def wait(response: Response) -> Fit:
            nonlocal failures
            if not response.is_success:
                raise Forgotten(response.describe(), billed=False)
            started = response.json(FIT.id_field)
            job = await wait_for(self._api, call, FIT, started, self._settings.poll_timeout)
            if job["status"] == "completed":
                return Fit(started[FIT.id_field])
            failures += 1
            error = job_failure(self._api, FIT, job)
            if isinstance(error, Transient) and failures == FIT_ATTEMPTS:
                raise ModelFailed(str(error))
            raise error

        send = partial(self._api.send, "POST", path, body, allow=[404, 410])
        fit: Fit = await call.step("fit", send, wait)
        return fit


class Contexts:
    """The contexts of an opened backend. Those with a `context_key` are kept, up to `MOST_KEPT`."""

    def __init__(self, api: Api, settings: Settings, config: dict[str, Any]) -> None:
        self._new = partial(CloudContext, api, settings, config)
        self._kept: OrderedDict[str, CloudContext] = OrderedDict()  # the least recent comes first

    def of(self, request: Request, call: Call) -> CloudContext:
        key = request.context_key
        if not key:
            return self._new(is_kept=False)
        if key not in self._kept:
            self._kept[key] = self._new(is_kept=True)
        self._kept.move_to_end(key)
        if len(self._kept) > MOST_KEPT:
            _, least_recent = self._kept.popitem(last=False)
            least_recent.release(call)
        return self._kept[key]

    def note_deletion(self, uploads: Collection[str]) -> None:
        """A session has ended, and another on this backend must not count on its uploads."""
        for context in self._kept.values():
            context.note_deletion(uploads)
