"""A fingerprint tells edited code and other weights apart, and is otherwise the same in every process."""

import functools
import importlib
import os
import subprocess
import sys
import threading

import httpx
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from tests.fakes.models import table
from vipcop_remote.core.identity import fingerprint, in_use


def defined(source):
    scope = {"__name__": "notebook"}
    exec(source, scope)
    return scope["f"]


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda x: x * NUMBER",
        "def f(x, scale=NUMBER): return x * scale",
        "def f(x, *, scale=NUMBER): return x * scale",
        "scale = NUMBER\ndef f(x): return [each * scale for each in x]",
        "def helper(): return NUMBER\ndef f(x): return helper()",
        "f = (lambda scale: lambda x: x * scale)(NUMBER)",
        "import functools\nf = functools.partial(pow, exp=NUMBER)",
        "import functools\n@functools.cache\ndef helper(): return NUMBER\ndef f(x): return helper()",
        "import numpy as np\nweights = np.zeros(5000)\nweights[2500] = NUMBER\ndef f(x): return x @ weights",
        "import pandas as pd\nprior = pd.DataFrame({'a': ['x'], 'b': [NUMBER]})\ndef f(x): return prior",
        "class Base:\n    def scale(self): return NUMBER\nclass Model(Base): pass\nf = Model().scale",
        "class Model:\n    __slots__ = ('scale',)\nf = Model()\nf.scale = NUMBER",
        "import dataclasses\n@dataclasses.dataclass\nclass Model:\n    scale: int\nf = Model(NUMBER)",
        "import enum\nclass Size(enum.Enum):\n    A = 1\n    B = 2\nf = Size(NUMBER)",
        "key = 'vNUMBER'\nmodels = {'v1': 1, 'v2': 2}\ndef f(x): return models[key]",
        "from vipcop_remote import Backend\nclass Model(Backend):\n    def open(self, *_): return NUMBER\nf = Model()",
        "def f(x): return f(x - NUMBER) if x else 0",
        "url = 'https://host/predict?model=vNUMBER'\ndef f(x): return url",
    ],
)
def test_an_edit_changes_the_fingerprint_and_nothing_else_does(source):
    first, again, edited = (fingerprint(defined(source.replace("NUMBER", number))) for number in "112")
    assert first is not None
    assert first == again
    assert first != edited


def test_other_weights_are_another_model():
    first, again, other = (RandomForestClassifier(3, random_state=0).fit(*table(seed=seed)) for seed in (0, 0, 1))
    assert fingerprint(first) == fingerprint(again)
    assert fingerprint(first) != fingerprint(other)


def test_a_file_counts_by_its_contents(tmp_path):
    model = Holder(path=str(tmp_path / "w.json"))
    (tmp_path / "w.json").write_text("1")
    before = fingerprint(model)
    (tmp_path / "w.json").write_text("2")
    assert fingerprint(model) != before


def test_a_log_file_does_not_count(tmp_path):
    path = tmp_path / "calls.txt"

    def model():
        with path.open("a") as file:
            file.write("called")

    before = fingerprint(model)
    model()
    assert fingerprint(model) == before


def test_keys_locks_and_connections_do_not_count():
    def model(key, host="a"):
        client = httpx.Client(base_url=f"https://{host}", headers={"X-Api-Key": key}, verify=False)
        return Holder(
            api_key=key,
            url=f"https://me:{key}@host/?code={key}",
            lock=threading.Lock(),
            client=client,
        )

    assert fingerprint(model("old")) == fingerprint(model("new"))
    assert fingerprint(model("old")) != fingerprint(model("old", host="b"))


@pytest.mark.parametrize(
    "value",
    [Holder(stream=(each for each in "ab")), defined("def f(x): return eval(x)")],
)
def test_what_cannot_be_compared_has_no_fingerprint(value):
    assert fingerprint(value) is None


def test_what_a_model_does_to_itself_does_not_count_but_a_later_edit_does():
    model = Holder(calls=0, log=[], scale=1)
    before = fingerprint(model)
    for _ in range(2):
        with in_use(model):
            model.calls += 1
            model.log.append(np.ones(3))
            model.stream = (each for each in "ab")
            assert fingerprint(model) == before
        assert fingerprint(model) == before
    model.scale = 2
    assert fingerprint(model) != before


def test_two_models_can_share_a_log():
    log = []
    first, second = (functools.partial(lambda scale: log.append(scale), scale) for scale in (1, 2))
    before = fingerprint(first)
    with in_use(second):
        second()
    assert fingerprint(first) == before


def test_another_process_agrees():
    script = (
        "from vipcop_remote.core.identity import fingerprint\n"
        "import numpy as np\n"
        "names = {'a', 'b', 'c'}\n"
        "print(fingerprint(lambda x: np.log(x) if x in {'d', 'e'} else names))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script],
            env=os.environ | {"PYTHONHASHSEED": seed},
            text=True,
        )
        for seed in "12"
    )
    assert first.strip() != "None"
    assert first == second


def test_a_library_installed_into_any_folder_counts_by_its_version(tmp_path, monkeypatch):
    (tmp_path / "vendored-1.0.dist-info").mkdir()
    (tmp_path / "vendored").mkdir()
    source = '__version__ = "1.0"\nCACHE = {}\ndef predict(x):\n    return CACHE.get(x)\n'
    (tmp_path / "vendored" / "__init__.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    library = importlib.import_module("vendored")

    first = fingerprint(library.predict)
    library.CACHE[1] = 2
    assert fingerprint(library.predict) == first
    library.__version__ = "1.1"
    assert fingerprint(library.predict) != first
