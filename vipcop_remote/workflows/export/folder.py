"""The files of an export, and the checks before any is written."""

import io
import json
import shutil
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, entry_points, version
from itertools import chain
from pathlib import Path

import numpy as np

from vipcop_remote.backend import Backend, Request
from vipcop_remote.core.context import Ints
from vipcop_remote.core.schema.columns import categorical_positions
from vipcop_remote.core.standalone import Standalone
from vipcop_remote.core.threads import off_loop
from vipcop_remote.errors import InputError
from vipcop_remote.report.words import counted, printable
from vipcop_remote.runs.folder import SavedRun
from vipcop_remote.runs.summary import Part
from vipcop_remote.scoring.connection import Connection
from vipcop_remote.scoring.output_codes import codebook
from vipcop_remote.scoring.pricing import BATCH_CELLS, BATCH_ROWS
from vipcop_remote.workflows.export import source
from vipcop_remote.workflows.export.plain import ARRAYS, PlainWriter
from vipcop_remote.workflows.export.records import ExportedModel, ExportedRun, label_sets
from vipcop_remote.workflows.saved_model import open_model

SCRIPT = "predict.py"
# Every hosted TabPFN takes this much. For more, the service is asked for its limits, which is free.
SURE_ROWS = 1000
SURE_CLASSES = 10
BODY_SHARE = 0.8  # of a limit on bytes; labels, options and longer numbers take the rest
FEWEST_BATCH_ROWS = 50  # where a context nearly fills a request, smaller batches would only add calls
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
                  If a batch is too large for the model, lower "batch_rows".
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
    if backend.host and is_small and not any_model and "limits" not in connection.options:
        files = await off_loop(_files, saved, type(backend), backend.pinned(summary.model.recipe or {}))
    else:
        async with open_model(saved, connection, any_model, seconds=None) as opened:
            files = await off_loop(_files, saved, type(backend), opened)
    await off_loop(_write, folder, files)


def _require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, and an export overwrites nothing. Choose another.")


def _files(saved: SavedRun, kind: type, backend: Backend) -> dict[str, bytes]:
    """`kind` is the class of the backend, whose opened form may be a stand-in."""
    summary = saved.summary
    parts = summary.predictor.parts
    codes = [_output_codes(saved, part, backend) for part in parts]
    requests = [_requests(saved, *pair) for pair in zip(parts, codes, strict=True)]
    standalone = _standalone(kind, backend, list(chain.from_iterable(requests)))
    remaining = iter(standalone.models)
    models = [
        ExportedModel([next(remaining) for _ in asked], groups, _batch_rows(saved, part, backend))
        for part, groups, asked in zip(parts, codes, requests, strict=True)
    ]
    run = ExportedRun(summary.predictor, summary.table_columns, summary.column_names, summary.classes, summary.roles.id)

    writer = PlainWriter()
    files = {"predictor.json": writer.to_json(run), "model.json": writer.to_json(models)}
    arrays = io.BytesIO()
    np.savez(arrays, **writer.arrays)
    files[ARRAYS] = arrays.getvalue()

    script = source.source_of("vipcop_remote.workflows.export.script")
    records = [(each.__module__, each.__name__) for each in writer.classes]
    texts = {
        "context.csv": _context(saved),
        "requirements.txt": _requirements(standalone.packages),
        "README.txt": _readme(saved, backend, standalone),
        **source.support_files([*source.imported_by(script), *records]),
        SCRIPT: source.with_exported_imports(script),
    }
    return files | {name: text.encode() for name, text in texts.items()}


def _output_codes(saved: SavedRun, part: Part, backend: Backend) -> Ints | None:
    classes = len(np.unique(saved.y[part.rows])) if saved.summary.classes else 0
    most = backend.limits.classes
    return codebook(classes, most) if most and classes > most else None


def _requests(saved: SavedRun, part: Part, codes: Ints | None) -> list[Request]:
    """A context as its model gets it in each call, with no queries."""
    summary = saved.summary
    x = saved.x[np.ix_(part.rows, part.columns)]
    y = saved.y[part.rows]
    if not np.ptp(y):
        return []
    categorical = categorical_positions([summary.predictor.columns[at] for at in part.columns])
    labels = label_sets(y, bool(summary.classes), codes)
    return [Request(summary.task, x, each, x[:0], categorical) for each in labels]


def _standalone(kind: type, backend: Backend, contexts: Sequence[Request]) -> Standalone:
    if not contexts:
        return Standalone([])
    describe = entry_points(group="vipcop_remote.exporters")["standalone"].load()
    try:
        return describe(kind, backend, contexts)
    except InputError as reason:
        raise InputError(f"This result cannot be exported: {reason}.") from reason


def _batch_rows(saved: SavedRun, part: Part, backend: Backend) -> int:
    rows = len(part.rows)
    columns = len(part.columns)
    wanted = min(BATCH_ROWS, BATCH_CELLS // columns)
    if backend.limits.bytes:  # the vendor's client sends JSON
        context_bytes = len(json.dumps(saved.x[np.ix_(part.rows, part.columns)].tolist()))
        fitting_rows = int(BODY_SHARE * backend.limits.bytes / context_bytes * rows) - rows
        wanted = min(wanted, max(fitting_rows, FEWEST_BATCH_ROWS))
    return backend.limits.most_queries(max(1, wanted), rows, columns)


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
