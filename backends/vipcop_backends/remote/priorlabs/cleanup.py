"""Deleting our own uploads, one by one. The route that empties the account is never used."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from vipcop_backends.remote.priorlabs.api import Api
from vipcop_remote.backend import Call
from vipcop_remote.errors import VipcopError

_ID_KEYS = ("train_set_upload_id", "dataset_uid", "train_set_uid", "upload_id", "uid", "id")


async def delete_uploads(api: Api, uploads: Sequence[str], call: Call) -> list[str]:
    """Delete uploads by their ids, and look up by its tag any that this does not settle.

    Args:
        uploads: Each is "ID TAG", or a tag alone if the reply with its id may have been lost.

    Returns:
        The uploads that are certainly gone.
    """
    attempts: Counter[str] = Counter()
    lost = api.lost_uploads & {upload.rpartition(" ")[0] for upload in uploads}
    api.lost_uploads -= lost

    async def send_delete(upload_id: str) -> bool:
        attempts[upload_id] += 1
        response = await api.send("DELETE", "/delete_dataset/", allow=[404], dataset_uid=upload_id)
        if not response.is_success:
            return False
        return upload_id in response.json("deleted_dataset_uids")["deleted_dataset_uids"]

    async def delete(upload_id: str) -> bool:
        try:
            return bool(await call.step("delete", partial(send_delete, upload_id)))
        except VipcopError:
            return False

    gone = []
    unconfirmed = []
    for upload in uploads:
        upload_id = upload.rpartition(" ")[0]
        if upload_id and await delete(upload_id):
            gone.append(upload)
        else:
            unconfirmed.append(upload)
    if not unconfirmed:
        return gone

    try:
        listing = await call.step("delete", partial(api.json, "GET", "/get_data_summary/"))
    except VipcopError:
        return gone
    for upload in unconfirmed:
        upload_id, _, tag = upload.rpartition(" ")
        listed_ids = set(_ids_with_tag(listing, tag))
        if listed_ids:
            is_gone = all([await delete(each) for each in listed_ids])
        elif upload_id:  # the service may have dropped it, or the reply to a deletion been lost
            may_be_gone = upload_id in lost or attempts[upload_id] > 1
            is_gone = may_be_gone and upload_id not in str(listing)
        else:  # it never arrived
            is_gone = True
        if is_gone:
            gone.append(upload)
    return gone


def _ids_with_tag(listing: Any, tag: str) -> Iterator[str]:
    """The ids of entries with `tag`. The listing's shape is undocumented, so all of it is read."""
    if isinstance(listing, dict):
        ids = [str(listing[key]) for key in _ID_KEYS if key in listing]
        if ids and tag in listing.values():
            yield ids[0]
        listing = list(listing.values())
    if isinstance(listing, list):
        for entry in listing:
            yield from _ids_with_tag(entry, tag)
