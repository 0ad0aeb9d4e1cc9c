"""Deleting our own uploads, one by one. The route that deletes everything in the account is never used."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from vipcop_backends.http.client import read_json
from vipcop_backends.priorlabs.api import Api
from vipcop_backends.priorlabs.exchange import TAG
from vipcop_remote.backend import Call
from vipcop_remote.errors import VipcopError

_ID_KEYS = ("train_set_upload_id", "dataset_uid", "train_set_uid", "upload_id", "uid", "id")


async def delete_uploads(api: Api, uploads: Sequence[str], call: Call) -> list[str]:
    """`uploads` are ids, and tags of uploads whose ids never arrived. Returns those that are gone."""

    async def delete(upload: str) -> bool:
        async def send() -> bool:
            response = await api.send("DELETE", "/delete_dataset/", allow=[404], params={"dataset_uid": upload})
            return (
                response.status_code == 404
                or upload in read_json(response, "deleted_dataset_uids")["deleted_dataset_uids"]
            )

        try:
            return bool(await call.step("delete", send))
        except VipcopError:
            return False

    gone = [upload for upload in uploads if not upload.startswith(TAG) and await delete(upload)]
    if doubtful := [upload for upload in uploads if upload not in gone]:
        with suppress(VipcopError):
            listing = await call.step("delete", partial(api.json, "GET", "/get_data_summary/"))
            for each in doubtful:
                ids = set(_tagged(listing, each))
                # An id that is no longer listed went with an earlier attempt, whose reply was lost.
                if each not in str(listing) or (ids and all([await delete(upload) for upload in ids])):
                    gone.append(each)
    return gone


def _tagged(listing: Any, tag: str) -> Iterator[str]:
    """The ids of entries that carry `tag`. The listing's shape is not documented, so every entry is looked at."""
    if isinstance(listing, dict):
        if tag.startswith(TAG) and tag in listing.values():
            yield from [str(listing[key]) for key in _ID_KEYS if key in listing][:1]
        listing = list(listing.values())
    for entry in listing if isinstance(listing, list) else ():
        yield from _tagged(entry, tag)
