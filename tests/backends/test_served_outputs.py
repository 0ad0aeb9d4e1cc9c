"""Quantiles and kept contexts from `vipcop serve`, with the vendor's client as the witness."""

import httpx
import numpy as np
import pandas as pd
import pytest
import tabpfn
from tabpfn_client import hosted

from tests.fakes.commands import serving
from tests.fakes.models import table
from vipcop_backends.server import contexts
from vipcop_backends.server.outputs import Output
from vipcop_remote import VipcopError


def test_a_served_model_gives_its_own_quantiles(checkpoint):
    x, y = table(70, classes=0)
    path = checkpoint("tabpfn-v2", regression=True)
    levels = [0.9, 0.25]
    own = tabpfn.TabPFNRegressor(model_path=path, n_estimators=1).fit(x[:50], y[:50])
    expected = own.predict(x[50:], output_type="main", quantiles=levels)
    with serving("--backend", "tabpfn", "--model-path", path, "--option", "n_estimators=1") as url:
        about = httpx.get(url, headers={"Vipcop-Task": "regression"}).json()
        client = hosted.TabPFNRegressor(url, use_kv_cache=True).fit(x[:50], y[:50])
        answers = {kind: client.predict(x[50:], kind, levels) for kind in ("mean", "median", "quantiles")}
        main = client.predict(x[50:], "main", levels).item()
    assert about["vipcop_model"]["has_quantiles"]
    for kind, answer in answers.items():
        assert np.allclose(answer, expected[kind], atol=1e-4)
        assert np.allclose(main[kind], expected[kind], atol=1e-4)


@pytest.mark.parametrize("levels", [[0.5, 1.0], ["0.5"], 0.5, [0.5] * 1001, [float("nan")]])
def test_bad_levels_are_refused(levels):
    with pytest.raises(VipcopError, match="between 0 and 1"):
        Output.parse("regression", {"output_type": "quantiles", "quantiles": levels})


@pytest.mark.parametrize("payload", ["json", "parquet"])
def test_a_kept_context_is_named_by_its_id(served, payload):
    x, codes = table(120)
    frame = pd.DataFrame(x, columns=list("abcd")).assign(colour=np.where(codes, "red", "blue"))
    labels = np.where(codes, "yes", "no")
    plain = hosted.TabPFNClassifier(served, payload_format=payload).fit(frame[:90], labels[:90])
    expected = plain.predict(frame[90:])
    assert plain.model_id_ is None

    plain.set_params(fit_mode="fit_with_cache").predict(frame[:1])
    by_id = hosted.TabPFNClassifier(served, payload_format=payload, model_id=plain.model_id_)
    assert list(by_id.predict(frame[90:])) == list(expected)
    with pytest.raises(httpx.HTTPStatusError, match="404"):
        by_id.set_params(model_id="forgotten").predict(frame[90:])


def test_the_context_that_was_used_longest_ago_is_dropped():
    kept = contexts.KeptContexts()

    def add(share):
        n_bytes = int(share * contexts.MOST_BYTES)
        return kept.add(contexts.Context("regression", None, None, (), None, [], None, "key", n_bytes))

    first = add(0.4)
    second = add(0.4)
    kept.get(first)
    add(0.4)
    assert add(1.1) is None
    assert kept.get(first)
    with pytest.raises(contexts.UnknownModel):
        kept.get(second)
