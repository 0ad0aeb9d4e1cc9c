"""Each option is declared once, and all its forms follow from that."""

import inspect
import json
import math
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer

from tests.fakes.models import messy, table
from vipcop_remote import Budget, ContextClassifier, VipcopError, compare, dry_run, load, optimize
from vipcop_remote.cli.app import app
from vipcop_remote.cli.groups import declared_flags
from vipcop_remote.data.building import build_problem
from vipcop_remote.options import CompareOptions, Options
from vipcop_remote.options.declaring import option
from vipcop_remote.runs.settings import recorded_options, search_settings

X, Y = table(150)


@dataclass(frozen=True, kw_only=True)
class WithPatience(Options):
    patience: int = option(3, "Rounds without a gain before it stops.", least=1)


@pytest.mark.parametrize(("function", "declared"), [(optimize, Options), (compare, CompareOptions)])
def test_the_signature_and_the_docstring_list_every_option(function, declared):
    names = list(declared.declarations())
    assert list(inspect.signature(function).parameters) == ["X", "y", *names]
    assert [name for name in names if f"\n    {name}: " not in function.__doc__] == []


@pytest.mark.parametrize(("command", "declared"), [("optimize", Options), ("compare", CompareOptions)])
def test_a_command_has_every_declared_flag(command, declared):
    flags = {flag.name for flag in typer.main.get_command(app).commands[command].params}
    assert set(inspect.signature(declared_flags(declared)).parameters) <= flags


def test_the_estimators_take_all_but_five_options():
    missing = Options.declarations().keys() - ContextClassifier().get_params().keys()
    assert missing == {"task", "validation", "search_backend", "search_calls", "on_progress"}


@pytest.mark.parametrize("function", [optimize, dry_run, compare])
def test_a_misspelled_option_is_named(function):
    with pytest.raises(VipcopError, match=r"no option 'max_row'\. Did you mean 'max_rows'"):
        function(X, Y, max_row=5)
    with pytest.raises(TypeError, match="no option 'max_row'"):
        ContextClassifier(max_row=5)


def test_a_new_option_is_checked_has_a_flag_and_is_recorded_only_if_set():
    problem = build_problem(X, Y, None, None, None)
    assert search_settings(WithPatience(), problem, None) == search_settings(Options(), problem, None)
    settings = search_settings(WithPatience(patience=5), problem, None)
    assert WithPatience(**recorded_options(settings)).patience == 5
    assert inspect.signature(declared_flags(WithPatience)).parameters["patience"].default == 3
    with pytest.raises(VipcopError, match="patience must be a whole number"):
        WithPatience(patience=0)


def recorded_text(path):
    return json.dumps(json.loads(Path(path).read_text())["settings"])


def test_the_settings_that_name_a_folder_never_change():
    frame, labels = messy(150)
    options = {"max_rows": 20, "budget": Budget(calls=5), "strategy": "random"}
    optimize(frame, labels, run_dir="plain", **options)
    optimize(frame, labels, run_dir="roles", keep=["size"], categorical=["count"], **options)
    compare(frame, labels, run_dir="compared", max_rows=20, strategies=[], draws=1, keep=["size"])
    search = (
        '{"max_columns": 100, "seed": 0, "search_calls": 32, "max_rows": 20, "strategy": "random", '
        '"strategy_options": {}, "metric": "roc_auc", "task": "classification", '
        '"augment": {"rows": 0, "columns": 0}'
    )
    assert recorded_text("plain/run.json") == search + "}"
    assert recorded_text("roles/run.json") == search + (
        ', "time": null, "group": null, "id": null, "ignore": [], "keep": ["size"], "categorical": ["count"]}'
    )
    assert recorded_text("compared/compare.json") == (
        '{"max_rows": 20, "max_columns": 100, "noise": null, "seeds": [0], "metric": "roc_auc", '
        '"augment": {"rows": 0, "columns": 0}, "strategies": {"random": {}, "balanced": {}}, '
        '"keep": ["size"]}'
    )


def test_a_record_reads_null_as_nan_and_names_a_damaged_field():
    optimize(X, Y, max_rows=20, budget=Budget(calls=5), run_dir="run")
    path = Path("run/summary.json")
    fields = json.loads(path.read_text())
    fields["check"]["value"] = None
    path.write_text(json.dumps(fields))
    assert math.isnan(load("run").summary.check.value)
    path.write_text(json.dumps(fields | {"table_rows": "many"}))
    with pytest.raises(VipcopError, match=r"damaged.*table_rows"):
        load("run")
