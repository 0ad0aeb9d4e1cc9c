"""The journal's log of attempts: one row for each request that may have been billed."""

from typing import Literal, NamedTuple

from vipcop_remote.scoring.budget import Amount
from vipcop_remote.scoring.journal.database import Part, Statement

AttemptState = Literal["answered", "failed", "lost"]


class AttemptTotals(NamedTuple):
    """The tokens of all attempts, and the seconds and bytes of those that were answered."""

    tokens: int
    seconds: float
    bytes_sent: int


class AttemptLog:
    """An attempt is written before it is sent, so that it still counts if the process is killed."""

    def __init__(self, part: Part) -> None:
        self._part = part

    def begin(self, tokens: int) -> int:
        """Record an attempt, and return its id. Until it is settled, it counts as lost."""
        query = "INSERT INTO attempts (part, tokens, state) VALUES (?1, ?2, 'lost')"
        return self._part.write(query, tokens)

    def remove(self, attempt: int) -> None:
        """Forget an attempt that certainly cost nothing."""
        self._part.write("DELETE FROM attempts WHERE part = ?1 AND id = ?2", attempt)

    def mark_failed(self, attempt: int) -> None:
        query = "UPDATE attempts SET state = 'failed' WHERE part = ?1 AND id = ?2"
        self._part.write(query, attempt)

    def answered_statement(
        self,
        attempt: int | None,
        seconds: float | None,
        bytes_sent: int,
    ) -> Statement:
        """`seconds` is None for an answer that was borrowed, and so never sent."""
        query = "UPDATE attempts SET state = 'answered', seconds = ?, bytes = ? WHERE id = ?"
        return query, (seconds, bytes_sent, attempt)

    def count(self, state: AttemptState | None = None) -> int:
        """The number of attempts in this state, or in any."""
        query = "SELECT count(*) FROM attempts WHERE part = ?1"
        if state is None:
            return self._part.read(query)[0][0]
        return self._part.read(f"{query} AND state = ?2", state)[0][0]

    def totals(self) -> AttemptTotals:
        query = "SELECT total(tokens), total(seconds), total(bytes) FROM attempts WHERE part = ?1"
        tokens, seconds, bytes_sent = self._part.read(query)[0]
        return AttemptTotals(int(tokens), seconds, int(bytes_sent))

    def spent_in_all_parts(self) -> Amount:
        """The calls and tokens of the whole file, without borrowed answers."""
        query = "SELECT count(*), coalesce(sum(tokens), 0) FROM attempts WHERE seconds IS NOT NULL"
        return Amount(*self._part.database.read(query)[0])
