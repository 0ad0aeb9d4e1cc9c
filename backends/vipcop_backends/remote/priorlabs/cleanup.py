"""Deleting our own uploads, one by one. The route that deletes everything in the account is never used."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from vipcop_backends.remote.priorlabs.api import Api
from vipcop_remote.backend import Call
from vipcop_remote.errors import VipcopError

_ID_KEYS = ("train_set_upload_id", "dataset_uid", "train_set_uid", "upload_id", "uid", "id")


async def delete_uploads(api: Api, uploads: Sequence[str], call: Call) -> list[str]:
    """Each upload is "ID TAG", or a tag alone if its id may never have arrived. Returns those that are gone."""
    repeated = set()

    async def delete(uid: str) -> bool:
        sent = 0

        async def send() -> bool:
            nonlocal sent
            if (sent := sent + 1) > 1:
                repeated.add(uid)
            response = await api.send("DELETE", "/delete_dataset/", allow=[404], dataset_uid=uid)
            return response.is_success and uid in response.json("deleted_dataset_uids")["deleted_dataset_uids"]

        try:
            return bool(await call.step("delete", send))
        except VipcopError:
            return False

    named = {upload: upload.rpartition(" ")[::2] for upload in uploads}
    gone = [upload for upload, (uid, _) in named.items() if uid and await delete(uid)]
    if doubtful := [upload for upload in uploads if upload not in gone]:
        with suppress(VipcopError):
            listing = await call.step("delete", partial(api.json, "GET", "/get_data_summary/"))
            for upload in doubtful:
                uid, tag = named[upload]
                if listed := set(_tagged(listing, tag)):
                    if all([await delete(each) for each in listed]):
                        gone.append(upload)
                elif not uid or (uid in repeated and uid not in str(listing)):
                    gone.append(upload)  # it never arrived, or it went with an attempt whose reply was lost
    return gone


def _tagged(listing: Any, tag: str) -> Iterator[str]:
    """The ids of entries that carry `tag`. The listing's shape is not documented, so every entry is looked at."""
    if isinstance(listing, dict):
        if tag in listing.values():
            yield from [str(listing[key]) for key in _ID_KEYS if key in listing][:1]
        listing = list(listing.values())
    for entry in listing if isinstance(listing, list) else ():
        yield from _tagged(entry, tag)
