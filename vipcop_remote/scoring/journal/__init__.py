"""The record of a run: every attempt before it is sent, and every answer before it is used.

Why replay, and not checkpoints? A strategy's state is forests, random generators and the position
in a generator function, which only a pickle could hold. But a search is deterministic: the same
seed and the same answers lead to the same requests. So to resume is to run the search again from
the start. Each request has a key, made of the data, the context, the queries and the model, and
the journal answers those that it knows at no cost. The first unknown one is where the run had
stopped.

Two things could make a replay take another path, and both are recorded too: failures that a round
went on without, and decisions that depend on the budget or on prices (see `Journal.freeze`). If it
strays all the same, say after an upgrade of NumPy, the round numbers show it before anything is
paid for. The run can then close that epoch of rounds, and begin another (see `close_epoch`).
"""

import asyncio
import copy
import dataclasses
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from vipcop_remote.core.context import Floats
from vipcop_remote.scoring.journal.answers import AnswerStore
from vipcop_remote.scoring.journal.attempts import AttemptLog
from vipcop_remote.scoring.journal.contexts import ContextLog
from vipcop_remote.scoring.journal.database import Database, JournalBusy, Part
from vipcop_remote.scoring.journal.receipts import ReceiptLog
from vipcop_remote.scoring.journal.uploads import UploadLog

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

log = logging.getLogger("vipcop_remote")

JOURNAL = "journal.sqlite"
POLL_SECONDS = 0.1  # between tries to open a journal that is in use
SILENT_POLLS = 20  # a wait of under two seconds is not worth a message

State = TypeVar("State", bound="DataclassInstance")


class Journal:
    """A SQLite file that one run holds at a time. With no path, it vanishes on `close`.

    Attributes:
        attempts: What may have been billed.
        answers: What the model said.
        contexts: What it was asked.
        receipts: What was paid for, and can still be collected.
        uploads: What is left to delete on the server.

    Anything else that must outlive the process is a frozen dataclass with defaults, which its one
    owner defines, loads and saves. The names of its fields are the keys on disk, so they must
    stay as they are, and no two owners of a part may use the same.

    Example:
        >>> @dataclasses.dataclass(frozen=True)
        ... class Draws:
        ...     draws: int = 0
        >>> journal = Journal()
        >>> journal.freeze(Draws(5))
        Draws(draws=5)
        >>> journal.freeze(Draws(8))
        Draws(draws=5)
        >>> journal.close()
    """

    _database_type = Database
    _answers_type = AnswerStore

    def __init__(self, path: Path | None = None) -> None:
        self._part = Part(self._database_type(path))
        self.attempts = AttemptLog(self._part)
        self.answers = self._answers_type(self._part)
        self.contexts = ContextLog(self._part)
        self.receipts = ReceiptLog(self._part)
        self.uploads = UploadLog(self._part)

    def close(self) -> None:
        self._part.database.close()

    def part(self, name: str) -> Self:
        """A separate journal in the same file, for one of several sessions of a run.

        Parts named "family/member" are about the same model, and borrow each other's answers.
        """
        journal = copy.copy(self)
        journal._part = Part(self._part.database, name)
        journal.attempts = AttemptLog(journal._part)
        journal.answers = self.answers.in_part(journal._part)
        journal.contexts = ContextLog(journal._part)
        journal.receipts = ReceiptLog(journal._part)
        journal.uploads = UploadLog(journal._part)
        return journal

    def record_answer(
        self,
        attempt: int | None,
        key: str,
        round_number: int | None,
        answer: Floats,
        *,
        seconds: float | None = None,
        bytes_sent: int = 0,
    ) -> None:
        """Settle an attempt and store its answer in one transaction.

        A borrowed answer has no `seconds`. One that an earlier budget paid for has no `attempt`.
        """
        self._part.database.write(
            self.attempts.answered_statement(attempt, seconds, bytes_sent),
            self.answers.add_statement(key, round_number, answer),
            self.receipts.remove_statement(key),
        )

    def load(self, kind: type[State], index: int | None = None) -> State:
        """The saved state of this kind, with defaults for the fields that were never saved.

        `index` tells apart several states of one kind.
        """
        saved = {}
        for field in dataclasses.fields(kind):
            value = self._part.read_fact(_key(field.name, index))
            if value is not None:
                saved[field.name] = value
        return kind(**saved)

    def save(self, state: "DataclassInstance") -> None:
        """Replace the saved state of this kind."""
        statements = [self._part.fact_statement(*field) for field in vars(state).items()]
        self._part.database.write(*statements)

    def freeze(self, state: State, index: int | None = None) -> State:
        """Save this state the first time, and return that first one ever after."""
        for name, value in vars(state).items():
            key = _key(name, index)
            if self._part.read_fact(key) is None:
                self._part.database.write(self._part.fact_statement(key, value))
        return self.load(type(state), index)

    def close_epoch(self, *states: "DataclassInstance") -> None:
        """Make the rounds so far history, and save these states, in one transaction.

        Attempts still count against the budget, and answers can still be looked up.
        """
        statements = [self.answers.close_epoch_statement(), self.contexts.close_epoch_statement()]
        for state in states:
            statements += [self._part.fact_statement(*field) for field in vars(state).items()]
        self._part.database.write(*statements)

    def is_blank(self) -> bool:
        """Whether nothing was ever recorded, in any part."""
        query = "SELECT 1 FROM facts UNION ALL SELECT 1 FROM attempts LIMIT 1"
        return not self._part.database.read(query)

    def is_unused(self) -> bool:
        """Whether no part has paid for or uploaded anything."""
        query = "SELECT 1 FROM attempts UNION ALL SELECT 1 FROM uploads LIMIT 1"
        return not self._part.database.read(query)

    def start_afresh(self) -> None:
        """Forget what an unused journal had frozen."""
        self._part.database.write(
            ("DELETE FROM facts", ()),
            ("DELETE FROM outcomes", ()),
            ("DELETE FROM contexts", ()),
            ("DELETE FROM queries", ()),
            # It must not be blank afterwards, since a blank journal is taken for a lost one.
            ("INSERT INTO facts VALUES ('', 'started', 1)", ()),
        )


def _key(name: str, index: int | None) -> str:
    return name if index is None else f"{name} {index}"


AnyJournal = TypeVar("AnyJournal", bound=Journal)


async def when_free(kind: type[AnyJournal], path: Path | None) -> AnyJournal:
    """Open a journal in the cache, waiting for whoever holds it.

    The holder is doing the same work, so waiting gets its answers at no cost.
    """
    polls = 0
    while True:
        try:
            return kind(path)
        except JournalBusy as busy:
            polls += 1
            if polls == SILENT_POLLS:
                log.warning("%s Waiting for it, since it is doing the same work.", busy)
            await asyncio.sleep(POLL_SECONDS)
