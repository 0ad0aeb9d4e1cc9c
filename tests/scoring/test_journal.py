"""The journal's typed state, and the names that it has on disk."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tests.fakes.models import Spy
from tests.scoring.test_faults import search
from vipcop_remote.scoring.journal import Journal


@dataclass(frozen=True)
class Size:
    rows: int = 7
    label: str | None = None


def test_state_outlives_the_process_and_belongs_to_its_part():
    with closing(Journal(Path("journal.sqlite"))) as journal:
        journal.save(Size(3, "small"))
    with closing(Journal(Path("journal.sqlite"))) as journal:
        assert journal.load(Size) == Size(3, "small")
        assert journal.part("other").load(Size) == Size()


def test_frozen_state_keeps_its_first_value_even_if_that_is_zero():
    with closing(Journal()) as journal:
        journal.freeze(Size(0), index=1)
        assert journal.freeze(Size(5), index=1).rows == 0
        assert journal.freeze(Size(5), index=2).rows == 5


def test_a_search_keeps_its_state_under_the_names_that_old_journals_have():
    search(Spy(), calls=8, search_backend=Spy(), search_calls=4, run_dir="run")
    with closing(sqlite3.connect("run/journal.sqlite")) as database:
        names = set(database.execute("SELECT part, name FROM facts"))
    main = "started queries planned_calls seconds round_seconds first_round scout_failure finished_on"
    newer = "rival_rows rival_columns asks_for_drafts"  # an old journal does without these
    assert {name for part, name in names if part == ""} == {*main.split(), *newer.split()}
    assert {name for part, name in names if part == "scout"} == {"seconds", "round_seconds", "asks_for_drafts"}
