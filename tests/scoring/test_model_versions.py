"""A server that announces a new version of its model."""

import numpy as np
import pytest

from tests.fakes.hosted import Hosted
from tests.fakes.models import Spy
from tests.scoring.test_faults import X, Y, search
from vipcop_remote import Limits, VipcopError, compare, load
from vipcop_remote.backend import Reply
from vipcop_remote.errors import VipcopWarning
from vipcop_remote.scoring import versions


class Upgradable(Spy):
    """Version 2 answers one half to everything."""

    host = "server"
    version = "v1"

    async def predict(self, request):
        answer = await super().predict(request)
        return Reply(np.full_like(answer, 0.5) if self.version == "v2" else answer, self.version)


def upgraded(**options):
    """A run whose server has been upgraded since, and has said so once."""
    backend = Upgradable()
    result = search(backend, calls=12, **options)
    result.predict(X[:50])
    backend.version = "v2"
    with pytest.raises(VipcopError, match="changed from v1 to v2"):
        result.predict(X[50:100])
    backend.requests.clear()
    return backend, result


def test_a_refused_prediction_is_paid_for_once_and_its_answer_is_kept():
    backend, result = upgraded()
    for rows in (X[50:100], X[100:150]):
        with pytest.raises(VipcopError, match="changed from v1 to v2"):
            result.predict(rows)
    with pytest.warns(VipcopWarning, match="calibrated for version v1"):
        answer = result.using(backend).predict_proba(X[50:100], calibrated=False)
    assert (answer == 0.5).all()
    assert not backend.requests


def test_a_server_that_goes_back_is_asked_again_later(monkeypatch):
    backend, result = upgraded()
    backend.version = "v1"
    monkeypatch.setattr(versions, "BELIEVED_FOR", 0)
    assert len(result.predict(X[50:100])) == 50


@pytest.mark.parametrize("cache", ["cache", "empty"])
def test_naming_the_backend_gives_the_new_versions_answers_and_a_warning(monkeypatch, tmp_path, cache):
    backend, result = upgraded()
    monkeypatch.setenv("VIPCOP_CACHE_DIR", str(tmp_path / cache))
    with pytest.warns(VipcopWarning, match="calibrated for version v1.*come from v2"):
        answer = load(result.run_dir, backend=backend).predict_proba(X[:50], calibrated=False)
    assert (answer == 0.5).all()


def test_an_upgrade_during_a_prediction_on_a_named_backend_mixes_nothing():
    backend = Upgradable()
    result = search(backend, calls=12).using(backend)
    backend.limits = Limits(queries=100)
    backend.requests.clear()

    def upgrade(number, _, answer):
        backend.version = "v2" if number > 2 else "v1"
        return answer

    backend.twist = upgrade
    with pytest.warns(VipcopWarning, match="come from v2"):
        answer = result.predict_proba(X, calibrated=False)
    assert (answer == 0.5).all()
    assert len(backend.requests) == 6 + 2


def test_a_cached_search_is_made_again_for_a_new_version_and_each_is_kept():
    with Hosted() as service:
        old = search(service.connect(), calls=12)
        service.version = "11.0"
        with pytest.raises(VipcopError, match="model changed"):
            old.predict(X)
        new = search(service.connect(), calls=12)
        assert "11.0" in new.summary.model_version
        assert new.summary.spend.new_calls == new.calls
        assert search(service.connect(), calls=12).summary.spend.new_calls == 0
    assert load(old.run_dir).summary.check == old.summary.check


def test_a_named_run_folder_says_that_its_version_is_outdated():
    backend, _ = upgraded(run_dir="run")
    with pytest.warns(VipcopWarning, match="version v1.*announced v2"):
        search(backend, calls=12, run_dir="run")
    assert not backend.requests


def test_a_cached_comparison_is_made_again_for_a_new_version():
    options = {"strategies": [], "draws": 1, "largest": False, "boosting": False, "max_rows": 40}
    with Hosted() as service:
        result = search(service.connect(), calls=12)
        first = compare(X, Y, backends=[service.connect()], **options).findings
        service.version = "11.0"
        with pytest.raises(VipcopError, match="model changed"):
            result.predict(X)
        assert compare(X, Y, backends=[service.connect()], **options).findings.new_calls == first.calls


def test_another_model_is_a_warning():
    with pytest.warns(VipcopWarning, match="chosen and calibrated for Spy"):
        search(Spy(), calls=12).using("builtin").predict(X[:5])
