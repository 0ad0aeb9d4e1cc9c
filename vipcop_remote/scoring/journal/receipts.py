"""The journal's ids of predictions that were paid for, and whose answers have yet to arrive."""

from typing import NamedTuple

from vipcop_remote.scoring.journal.database import Part, Statement


class Receipt(NamedTuple):
    """The service's id for a prediction, and the attempt that paid, while that is still counted."""

    text: str
    attempt: int | None


class ReceiptLog:
    """The latest receipt of each request key. It goes when the answer is recorded."""

    def __init__(self, part: Part) -> None:
        self._part = part

    def add(self, key: str, receipt: Receipt) -> None:
        self._part.write("INSERT OR REPLACE INTO receipts VALUES (?1, ?2, ?3, ?4)", key, *receipt)

    def get(self, key: str) -> Receipt | None:
        query = "SELECT receipt, attempt FROM receipts WHERE part = ?1 AND key = ?2"
        rows = self._part.read(query, key)
        return Receipt(*rows[0]) if rows else None

    def keys(self) -> set[str]:
        return {key for (key,) in self._part.read("SELECT key FROM receipts WHERE part = ?1")}

    def remove(self, key: str) -> None:
        self._part.database.write(self.remove_statement(key))

    def remove_statement(self, key: str) -> Statement:
        return self._part.statement("DELETE FROM receipts WHERE part = ?1 AND key = ?2", key)
