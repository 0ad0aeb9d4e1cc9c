"""Putting files where the service has signed URLs for them. Storage never gets the token."""

import asyncio
from functools import partial
from typing import Any

from vipcop_backends.remote.http.client import Client
from vipcop_backends.remote.wire import get_path
from vipcop_remote.backend import Call
from vipcop_remote.errors import ModelFailed

_REFUSALS = range(300, 408)  # from 408 on, another attempt may succeed


def file_info(data: bytes) -> dict[str, Any]:
    """What the service is told of a file before it is uploaded.

    There is no hash. With one, the service could take the file for the user's own upload or for
    another call's, and our clean-up would then delete that.
    """
    return {"format": "parquet", "size_bytes": len(data)}


async def put_files(client: Client, call: Call, *files: tuple[bytes, Any]) -> None:
    """Upload each file to its destination, in as many pieces as that has signed URLs."""
    puts = []
    for data, destination in files:
        urls = get_path(destination, "signed_urls")
        if not urls:
            raise ModelFailed("The service gave no URL to upload to.", billed=False)
        headers = destination.get("required_headers")
        for url, piece in zip(urls, _split(data, len(urls)), strict=True):
            puts.append(partial(_put, client, url, piece, headers))
    steps = [call.step(None, put) for put in puts]
    # Every upload ends before a failure is raised, so that none outlives the clean-up.
    for outcome in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


async def _put(client: Client, url: str, piece: bytes, headers: Any) -> None:
    response = await client.send("PUT", url, piece, headers, allow=_REFUSALS)
    if not response.is_success:
        message = f"Storage refused an upload with status {response.status}."
        raise ModelFailed(message, billed=False)


def _split(data: bytes, count: int) -> list[bytes]:
    """`count` pieces of one size, with the remainder in the last."""
    size = len(data) // count
    pieces = [data[index * size : (index + 1) * size] for index in range(count - 1)]
    return [*pieces, data[(count - 1) * size :]]
