"""The files of an export, and the checks before any is written."""

import io
import shutil
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, entry_points, version
from pathlib import Path

import numpy as np

from vipcop_remote.backend import Backend, Request
from vipcop_remote.core.schema.columns import categorical_positions
from vipcop_remote.core.standalone import Standalone
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import InputError
from vipcop_remote.report.words import counted, printable
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.runs.summary import Part
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.pricing import BATCH_CELLS, BATCH_ROWS
from vipcop_remote.workflows.export import source
from vipcop_remote.workflows.export.plain import ARRAYS, PlainWriter
from vipcop_remote.workflows.export.records import ExportedModel, ExportedRun, as_the_model_takes
from vipcop_remote.workflows.saved_model import open_model

SCRIPT = "predict.py"
# Every hosted TabPFN takes this much. For more, the service is asked for its limits, which is free.
SURE_ROWS = 1000
SURE_CLASSES = 10
README_WIDTH = 96

_README = """\
A context for predicting with {model}

    pip install -r requirements.txt        (Python 3.11 or newer)
    python predict.py new.csv --out predictions.csv

Or in Python, from this folder:

    from predict import CLASSES, predict, predict_proba, predict_table
    predict_table(frame)

{notes}

Use the script, and not the model alone. These {rows} were chosen to teach the model, so they
are no fair sample, and its own answers are biased until the calibration has corrected them.

context.csv       The chosen rows as numbers, with the label last. This is your data.
predictor.json    How cells become those numbers, each context's rows, and the calibration.
model.json        The model and its options, for each context. Any arrays are in arrays.npz.
predict.py        The script. It and support/ hold no name or cell of the table.
"""


async def export(saved: SavedRun, connection: Connection, any_model: bool, folder: Path) -> None:
    """Write the folder. No model is called, and nothing is written unless all can be.

    `any_model` is whether the user chose `connection`, which may then be another model.
    """
    await off_loop(_require_empty, folder)
    summary = saved.summary
    backend = connection.backend
    is_small = len(saved.y) <= SURE_ROWS and len(summary.classes or ()) <= SURE_CLASSES
    if backend.host and is_small and not any_model:
        files = await off_loop(_files, saved, backend.pinned(summary.model.recipe or {}))
    else:
        async with open_model(saved, connection, any_model, seconds=None) as opened:
            files = await off_loop(_files, saved, opened)
    await off_loop(_write, folder, files)


def _require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, and an export overwrites nothing. Choose another.")


def _files(saved: SavedRun, backend: Backend) -> dict[str, bytes]:
    summary = saved.summary
    parts = summary.predictor.parts
    asked = {at: _request(saved, part) for at, part in enumerate(parts) if np.ptp(saved.y[part.rows])}
    standalone = _standalone(backend, list(asked.values()))
    by_part = dict(zip(asked, standalone.models, strict=True))
    models = [ExportedModel(by_part.get(at), _batch_rows(backend, part)) for at, part in enumerate(parts)]
    run = ExportedRun(summary.predictor, summary.table_columns, summary.column_names, summary.classes, summary.roles.id)

    writer = PlainWriter()
    files = {"predictor.json": writer.to_json(run), "model.json": writer.to_json(models)}
    arrays = io.BytesIO()
    np.savez(arrays, **writer.arrays)
    files[ARRAYS] = arrays.getvalue()

    script = source.source_of("vipcop_remote.workflows.export.script")
    records = [(kind.__module__, kind.__name__) for kind in writer.classes]
    texts = {
        "context.csv": _context(saved),
        "requirements.txt": _requirements(standalone.packages),
        "README.txt": _readme(saved, backend, standalone),
        **source.support_files([*source.imported_by(script), *records]),
        SCRIPT: source.with_exported_imports(script),
    }
    return files | {name: text.encode() for name, text in texts.items()}


def _request(saved: SavedRun, part: Part) -> Request:
    """A context as its model gets it, with no queries."""
    summary = saved.summary
    x = saved.x[np.ix_(part.rows, part.columns)]
    y, _ = as_the_model_takes(saved.y[part.rows], is_classification=bool(summary.classes))
    categorical = categorical_positions([summary.predictor.columns[at] for at in part.columns])
    return Request(summary.task, x, y, x[:0], categorical)


def _standalone(backend: Backend, contexts: Sequence[Request]) -> Standalone:
    if not contexts:
        return Standalone([])
    describe = entry_points(group="vipcop_remote.exporters")["standalone"].load()
    refusal = "This result cannot be exported"
    try:
        standalone: Standalone = describe(backend, contexts)
    except InputError as error:
        raise InputError(f"{refusal}: {error}.") from error
    most = backend.limits.classes
    if most and any(each.task == "classification" and each.y.max() >= most for each in contexts):
        reason = f"{backend.name} takes {most} classes, and only this package spreads more over several calls"
        raise InputError(f"{refusal}: {reason}.")
    return standalone


def _batch_rows(backend: Backend, part: Part) -> int:
    columns = len(part.columns)
    wanted = max(1, min(BATCH_ROWS, BATCH_CELLS // columns))
    return backend.limits.most_queries(wanted, len(part.rows), columns)


def _context(saved: SavedRun) -> str:
    """Numbers alone, under numbered headings, so that a spreadsheet finds no formula in it."""
    heading = [*(f"column_{at}" for at in range(saved.x.shape[1])), "label"]
    rows = np.column_stack([saved.x, saved.y]).tolist()
    return "".join(",".join(map(str, row)) + "\n" for row in [heading, *rows])


def _requirements(packages: list[str]) -> str:
    """A model's package is pinned, since another version may answer differently."""
    lines = ["numpy>=2.0", "pandas>=2.2"]
    for package in packages:
        try:
            lines.append(f"{package}=={version(package)}")
        except PackageNotFoundError:  # the vendor's client, which we do not need ourselves
            lines.append(package)
    return "\n".join(lines) + "\n"


def _readme(saved: SavedRun, backend: Backend, standalone: Standalone) -> str:
    summary = saved.summary
    needed = ", ".join(repr(column.name) for column in summary.predictor.inputs)
    notes = [f"It predicts {summary.target!r}. New rows need these columns: {needed}.", *standalone.notes]
    return _README.format(
        model=printable([backend.name]),
        rows=counted(len(saved.y), "row"),
        notes="\n".join(textwrap.fill(printable([note]), README_WIDTH) for note in notes),
    )


def _write(folder: Path, files: dict[str, bytes]) -> None:
    """The script is the last file, so a folder that has one is whole."""
    try:
        (folder / source.PACKAGE).mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}.") from error
    try:
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        shutil.rmtree(folder / source.PACKAGE, ignore_errors=True)
        for name in files:
            with suppress(OSError):
                (folder / name).unlink()
        raise InputError(f"Cannot write {folder}: {error.strerror}.") from error
