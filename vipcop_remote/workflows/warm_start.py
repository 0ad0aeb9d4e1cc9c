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
from vipcop_remote.data.roles import Roles
from vipcop_remote.data.target import codes_among
from vipcop_remote.errors import InputError, VipcopWarning
from vipcop_remote.result import Result
from vipcop_remote.runs.folder import read
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.session import Session
from vipcop_remote.search.state import WarmStart
from vipcop_remote.workflows.predict import Prediction, require_fit
from vipcop_remote.workflows.queries import encode_queries

ENOUGH_NEW_ROWS = 200


class EarlierRun:
    """Rows are matched by id. If the earlier run had none, the rows of its context are matched by their cells."""

    def __init__(self, run: Any, run_dir: Path | None) -> None:
        if not isinstance(run, Result | str | Path):
            raise InputError(f"start_from must be a run folder or a Result, not a {type(run).__name__}.")
        folder = run.run_dir if isinstance(run, Result) else Path(run).expanduser()
        if folder and run_dir and folder.resolve() == run_dir.resolve():
            raise InputError(f"A run cannot start from its own folder, {folder}. Give the new run another.")
        self._saved = run.saved if isinstance(run, Result) else read(Path(run).expanduser())
        self.fingerprint = self._saved.fingerprint

    def complete_roles(self, given: dict[str, Any], columns: list[str]) -> dict[str, Any]:
        """The roles that the user gave, and for each of the others the earlier run's.

        Without them, the new search would be judged on an easier split, or would send columns that were held back.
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
                    f"The earlier run was split by {role}, in the column {name!r}, which this table lacks. "
                    f"Name its {role} column, or the scores may be too good.",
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
        """Find the earlier context in this table. The result marks the rows that are no fair test of it."""
        summary, names = self._saved.summary, [column.name for column in problem.columns]
        if summary.task != problem.task:
            raise InputError(f"The earlier run is for {summary.task}, and this one is for {problem.task}.")
        self._inputs = [find_name(column.name, names) for column in summary.predictor.inputs]
        pairs = zip(summary.predictor.inputs, self._inputs, strict=True)
        if lost := [old.name for old, new in pairs if new is None or new in problem.roles.withheld]:
            raise InputError(f"The earlier context needs columns that this search lacks: {some(lost)}.")
        if problem.classes is not None:
            self._classes = codes_among(pd.Series(summary.classes), problem.classes)
            if (self._classes >= 0).sum() < 2:
                raise InputError(f"The earlier run has other classes: {some([*map(str, summary.classes or ())])}.")
        seen = np.zeros(len(problem.y), bool)
        if self._saved.ids is not None and problem.ids is not None:
            ids, old = as_words(problem.ids), as_words(self._saved.ids)
            self._rows = np.flatnonzero(ids.isin(old[old.index.isin(summary.rows)].dropna()))
            known = np.flatnonzero(ids.isin(old.dropna()) | ids.isna())
            seen[known if problem.original_rows - len(known) >= ENOUGH_NEW_ROWS else self._rows] = True
        else:
            own, old = _hashes(self._queries(problem, np.arange(problem.original_rows))), _hashes(self._saved.x)
            self._rows = np.flatnonzero(own.isin(old) & ~own.duplicated())
            seen[self._rows] = True
        return seen

    def require_fit(self, backend: Backend) -> None:
        require_fit(self._saved, backend)

    def for_search(self, problem: Problem, connection: Connection) -> WarmStart:
        async def answer(session: Session, rows: Ints) -> Floats:
            queries = await off_loop(self._queries, problem, rows)
            key = await off_loop(digest, self.fingerprint, session.backend.identity, queries.T)
            said = await Prediction(self._saved, connection, queries, any_model=True).ask(session, key)
            if problem.classes is None:
                return said
            ours, shared = np.full((len(said), len(problem.classes)), 1e-9), self._classes >= 0
            ours[:, self._classes[shared]] += said[:, shared]
            return ours / ours.sum(1, keepdims=True)

        columns = [at for at in problem.usable if problem.columns[at].name in self._inputs]
        rows, parts = np.intersect1d(self._rows, problem.train), self._saved.summary.predictor.parts
        is_whole = len(parts) == 1 and (len(rows), len(columns)) == self._saved.x.shape
        return WarmStart(rows, np.array(columns, np.int64), len(parts), answer, is_whole)

    def _queries(self, problem: Problem, rows: Ints) -> Floats:
        """These rows, encoded as the earlier run encodes them."""
        at = {column.name: at for at, column in enumerate(problem.columns)}
        pairs = zip(self._saved.summary.predictor.inputs, self._inputs, strict=True)
        cells = {old.name: problem.columns[at[new]].decode(problem.x[rows, at[new]]) for old, new in pairs if new}
        return encode_queries(self._saved.summary, pd.DataFrame(cells), warn=False)


def _hashes(x: Floats) -> pd.Series:
    return pd.util.hash_pandas_object(pd.DataFrame(np.nan_to_num(x, nan=np.inf).astype(np.float32)), index=False)
