"""Request bodies, as aiohttp takes them."""

from collections.abc import Mapping
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter

from vipcop_backends.remote.wire import PARQUET


async def form(fields: Mapping[str, bytes], files: Mapping[str, bytes]) -> tuple[bytes, dict[str, str]]:
    """A multipart body, of text fields and Parquet files, and its header."""
    parts = aiohttp.FormData({name: text.decode() for name, text in fields.items()})
    for name, data in files.items():
        parts.add_field(name, AtOnce(data, content_type=PARQUET), filename=f"{name}.parquet")
    return await (body := parts()).as_bytes(), {"Content-Type": body.content_type}


class AtOnce(aiohttp.Payload):
    """A body of any size in one write. In pieces, a write can fail before a server's early refusal has been read."""

    def __init__(self, body: bytes, **options: Any) -> None:
        super().__init__(body, **options)
        self._body = body

    @property
    def size(self) -> int:
        return len(self._body)

    async def write(self, writer: AbstractStreamWriter) -> None:
        await writer.write(self._body)

    async def as_bytes(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        return self._body

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._body.decode(encoding, errors)
