import os

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}

import pytest
from hypothesis import settings
from tenacity import wait_fixed

from tests.fakes.checkpoints import WRITERS
from tests.fakes.commands import serving
from tests.fakes.hosted import Hosted
from vipcop_remote.scoring import retry

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_machine(request, tmp_path, monkeypatch):
    """An empty working folder and cache, no tokens, and retries that hardly wait."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VIPCOP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TABPFN_MODEL_CACHE_DIR", str(tmp_path / "weights"))
    if request.node.get_closest_marker("live"):
        return
    for name in ("VIPCOP_ENDPOINT_TOKEN", "VIPCOP_SERVE_TOKEN", "TABPFN_TOKEN", "TABPFN_CLIENT_API_URL"):
        monkeypatch.delenv(name, raising=False)
    for name in list(os.environ):
        if name.startswith("AICORE_") or name in ("VCAP_SERVICES", "NVIDIA_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AICORE_HOME", str(tmp_path / "aicore"))
    monkeypatch.setattr(retry, "BACKOFF", wait_fixed(0.002))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")

    def path_for(package, regression=False):
        write, ending = WRITERS[package]
        path = folder / f"random-{'regressor' if regression else 'classifier'}.{ending}"
        return path if path.exists() else write(path, regression)

    return path_for


@pytest.fixture(scope="session")
def served():
    with serving() as url:
        yield url


@pytest.fixture(params=["hosted", "cloud"])
def fake(request):
    """The class of each fake service in turn."""
    from tests.fakes.cloud import Cloud

    return Cloud if request.param == "cloud" else Hosted
