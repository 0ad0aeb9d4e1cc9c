"""`start_from`: an earlier run as the start of a new search, and as the context to beat."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.backend import Backend
from vipcop_remote.core.context import Floats, Ints, digest
from vipcop_remote.core.schema.columns import as_words
from vipcop_remote.core.threads import off_loop
from vipcop_remote.data.frames import find_name, some
from vipcop_remote.data.problem import Problem
from vipcop_remote.data.recipe import hash_rows
from vipcop_remote.data.roles import Roles
from vipcop_remote.data.target import codes_among
from vipcop_remote.errors import InputError, VipcopWarning
from vipcop_remote.runs.folder import HasSavedRun, read
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.state import WarmStart
from vipcop_remote.workflows.predict import Prediction, require_fit
from vipcop_remote.workflows.queries import encode_inputs, with_made_columns

ENOUGH_NEW_ROWS = 200  # to judge on rows that the earlier run never had
UNSEEN_CLASS = 1e-9  # the probability of a class that the earlier run lacks; 0 has no logarithm


class EarlierRun:
    """Rows are matched by id. If the earlier run had no ids, they are matched by their cells."""

    def __init__(self, run: Any, run_dir: Path | None) -> None:
        if isinstance(run, str | Path):
            folder: Path | None = Path(run).expanduser()
        elif isinstance(run, HasSavedRun):
            folder = run.run_dir
        else:
            given = type(run).__name__
            raise InputError(f"start_from must be a run folder or a Result, not a {given}.")
        if folder and run_dir and folder.resolve() == run_dir.resolve():
            problem = f"A run cannot start from its own folder, {folder}."
            raise InputError(f"{problem} Give the new run another.")
        self._saved = run.saved if isinstance(run, HasSavedRun) else read(Path(run).expanduser())
        self.fingerprint = self._saved.fingerprint
        self._is_comparable = True

    def complete_roles(self, given: dict[str, Any], columns: list[str]) -> dict[str, Any]:
        """The roles that the user gave, and for each of the others the earlier run's.

        Without them, the new search would be judged on an easier split, or would send columns
        that were held back.
        """
        earlier = self._saved.summary.roles
        roles = dict(given)
        if given["id"] is None:
            roles["id"] = earlier.id
        for role in ("time", "group"):
            name = getattr(earlier, role)
            if name is None or given[role] is not None:
                continue
            roles[role] = find_name(name, columns)
            if roles[role] is None:
                warnings.warn(
                    f"The earlier run was split by {role}, in the column {name!r}, which this "
                    f"table lacks. Name its {role} column, or the scores may be too good.",
                    VipcopWarning,
                    stacklevel=1,
                )
        own = Roles.among(columns, ignore=given["ignore"], keep=given["keep"])
        for role, overruled in (("ignore", own.keep), ("keep", own.ignore), ("categorical", [])):
            if given[role] is None:
                found = [find_name(name, columns) for name in getattr(earlier, role)]
                roles[role] = [name for name in found if name is not None and name not in overruled]
        return roles

    def match(self, problem: Problem) -> np.ndarray:
        """Find the earlier context in this table, and mark the rows that are no fair test of it."""
        summary = self._saved.summary
        if summary.task != problem.task:
            earlier = f"The earlier run is for {summary.task}"
            raise InputError(f"{earlier}, and this one is for {problem.task}.")
        self._match_columns(problem)
        if problem.classes is not None:
            self._classes = codes_among(pd.Series(summary.classes), problem.classes)
            if (self._classes >= 0).sum() < 2:
                classes = [str(label) for label in summary.classes or ()]
                raise InputError(f"The earlier run has other classes: {some(classes)}.")
        seen = np.zeros(len(problem.y), bool)
        seen[self._match_rows(problem)] = True
        return seen

    def require_fit(self, backend: Backend) -> None:
        require_fit(self._saved, backend)

    def warm_start(self, problem: Problem, connection: Connection) -> WarmStart:
        """What the search gets. `match` must have been called."""

        async def answer(session: Session, rows: Ints) -> Floats:
            queries = await off_loop(self._queries, problem, rows)
            key = await off_loop(digest, self.fingerprint, session.backend.identity, queries.T)
            prediction = Prediction(self._saved, connection, queries, any_model=True)
            return self._in_new_classes(problem, await prediction.ask(session, key))

        inputs = set(self._new_names.values())
        columns = [each for each in problem.usable if problem.columns[each].name in inputs]
        rows = np.intersect1d(self._rows, problem.train)
        contexts = len(self._saved.summary.predictor.parts)
        if not self._is_comparable:
            warnings.warn(
                "The earlier run's encodings learned from nearly all of these rows, so none is a fair "
                "test of it. The search starts from its context, and is not compared with it.",
                VipcopWarning,
                stacklevel=1,
            )
            return WarmStart(rows, np.array(columns, np.int64), calls=0, answer=None, is_whole=False)
        is_plain = contexts == 1 and self._saved.row_hashes is None
        is_whole = is_plain and (len(rows), len(columns)) == self._saved.x.shape
        return WarmStart(rows, np.array(columns, np.int64), contexts, answer, is_whole)

    def _match_columns(self, problem: Problem) -> None:
        names = [column.name for column in problem.columns]
        self._new_names: dict[str, str] = {}
        lost = []
        for column in self._saved.summary.predictor.inputs:
            name = find_name(column.name, names)
            if name is None or name in problem.roles.withheld:
                lost.append(column.name)
            else:
                self._new_names[column.name] = name
        if lost:
            problem_text = "The earlier context needs columns that this search lacks"
            raise InputError(f"{problem_text}: {some(lost)}.")

    def _match_rows(self, problem: Problem) -> Ints:
        """Find the rows of the earlier context, and return those to keep out of the holdout."""
        saved = self._saved
        if saved.ids is not None and problem.ids is not None:
            ids = as_words(problem.ids)
            earlier_ids = as_words(saved.ids)
            chosen_ids = earlier_ids[earlier_ids.index.isin(saved.summary.rows)]
            self._rows = np.flatnonzero(ids.isin(chosen_ids.dropna()))
            known = np.flatnonzero(ids.isin(earlier_ids.dropna()) | ids.isna())
        else:
            inputs = self._inputs(problem, np.arange(problem.original_rows))
            if saved.row_hashes is None:
                hashes = pd.Series(hash_rows(with_made_columns(saved.summary, inputs)))
                chosen_hashes = hash_rows(saved.x)
            else:
                hashes = pd.Series(hash_rows(inputs))
                chosen_hashes = saved.row_hashes[saved.summary.rows]
            self._rows = np.flatnonzero(hashes.isin(chosen_hashes) & ~hashes.duplicated())
            known = self._rows if saved.row_hashes is None else np.flatnonzero(hashes.isin(saved.row_hashes))

        if problem.original_rows - len(known) >= ENOUGH_NEW_ROWS:
            return known
        # Its encodings hold the labels of the very rows that it would be judged on.
        self._is_comparable = saved.row_hashes is None
        return self._rows

    def _queries(self, problem: Problem, rows: Ints) -> Floats:
        """These rows, as the earlier run would send them."""
        return with_made_columns(self._saved.summary, self._inputs(problem, rows))

    def _inputs(self, problem: Problem, rows: Ints) -> Floats:
        """These rows, encoded as the earlier run encodes them."""
        positions = {column.name: at for at, column in enumerate(problem.columns[: problem.width])}
        cells = {}
        for old_name, new_name in self._new_names.items():
            column, codes = problem.whole_column(positions[new_name])
            cells[old_name] = column.decode(codes[rows])
        return encode_inputs(self._saved.summary.predictor.inputs, pd.DataFrame(cells))[0]

    def _in_new_classes(self, problem: Problem, answer: Floats) -> Floats:
        if problem.classes is None:
            return answer
        is_shared = self._classes >= 0
        probabilities = np.full((len(answer), len(problem.classes)), UNSEEN_CLASS)
        probabilities[:, self._classes[is_shared]] += answer[:, is_shared]
        return probabilities / probabilities.sum(1, keepdims=True)
