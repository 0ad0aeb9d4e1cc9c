"""The context and the queries behind each request key, so that another search can use its answer."""

import zlib
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from vipcop_remote.core.context import Context, Ints, digest
from vipcop_remote.scoring.journal.database import JournalDamaged, Part, Statement

_STORED_TYPE = "<i4"
_FASTEST = 1  # zlib's level; the best one takes several times as long, and saves little here


class Asked(NamedTuple):
    """One request, as positions in the problem."""

    key: str
    context: Context
    queries: Ints


class ContextLog:
    """What was asked, in the order asked. Queries that many requests share are stored once."""

    def __init__(self, part: Part) -> None:
        self._part = part

    @property
    def is_kept(self) -> bool:
        """A temporary journal has no later search to serve."""
        return self._part.database.path is not None

    def add_statements(self, requests: Sequence[Asked]) -> list[Statement]:
        """It does not touch the file, so it may run in another thread."""
        statements: list[Statement] = []
        stored = set()
        for key, context, queries in requests:
            queries_id = digest(queries)
            if queries_id not in stored:
                stored.add(queries_id)
                insert = "INSERT OR IGNORE INTO queries VALUES (?, ?)"
                statements.append((insert, (queries_id, pack_positions(queries))))
            insert = "INSERT OR IGNORE INTO contexts VALUES (?1, ?2, ?3, ?4, ?5, 0)"
            rows = pack_positions(context.rows)
            columns = pack_positions(context.columns)
            statements.append(self._part.statement(insert, key, rows, columns, queries_id))
        return statements

    def write(self, statements: list[Statement]) -> None:
        if statements:
            self._part.database.write(*statements)

    def close_epoch_statement(self) -> Statement:
        """Makes all that has been answered part of `history`."""
        return self._part.statement(
            """UPDATE contexts SET is_history = 1 WHERE part = ?1
            AND key IN (SELECT key FROM outcomes WHERE part = ?1 AND answer IS NOT NULL)"""
        )

    def history(self) -> list[Asked]:
        """The answered requests of earlier epochs. The present epoch never adds to them."""
        query = """SELECT key, row_positions, column_positions, positions FROM contexts
            JOIN queries ON queries.id = queries_id
            WHERE part = ?1 AND is_history ORDER BY contexts.rowid"""
        shared = cache(unpack_positions)
        try:
            return [
                Asked(key, Context(unpack_positions(rows), shared(columns)), shared(queries))
                for key, rows, columns, queries in self._part.read(query)
            ]
        except zlib.error as error:
            raise JournalDamaged(self._part.database.path) from error


def pack_positions(positions: Ints) -> bytes:
    """Most positions ascend, so their differences are small and compress to about a byte each."""
    return zlib.compress(np.diff(positions, prepend=0).astype(_STORED_TYPE).tobytes(), _FASTEST)


def unpack_positions(packed: bytes) -> Ints:
    return np.frombuffer(zlib.decompress(packed), _STORED_TYPE).cumsum(dtype=np.int64)
