"""A key in a URL is never stored or shown, and can be rotated."""

import base64
import html
from urllib.parse import quote, quote_plus

import httpx
import pytest

from tests.backends.test_secrets import on_disk
from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from tests.scoring.test_faults import X, search
from vipcop_remote import VipcopError, connect, load
from vipcop_remote.errors import RunFolderError

KEY = "hunter2/a+b&c=="
IN_URL = quote(KEY, safe="")


@pytest.mark.parametrize("name", ["code", "unusual"])
@pytest.mark.parametrize(
    "echo",
    [
        KEY,
        IN_URL,
        IN_URL.lower(),
        quote_plus(IN_URL),
        KEY.replace("+", " "),
        KEY.replace("/", "\\/"),
        html.escape(KEY),
        base64.b64encode(KEY.encode()).decode(),
    ],
)
def test_an_echoed_key_is_hidden(name, echo):
    refusal = Outgoing(401, {"message": f"Bad key {echo} given"})
    with (
        Hosted(script=lambda _: refusal) as service,
        pytest.raises(VipcopError, match=r"Bad key \*\*\*=* given"),
    ):
        search(f"{service.url}?{name}={IN_URL}")


def test_a_key_in_the_models_version_is_not_stored():
    with Hosted(token=None) as service:
        service.version = f"10 for {KEY}"
        search(f"{service.url}?code={IN_URL}", calls=3, run_dir="run")
    assert "hunter2" not in on_disk()


def test_a_key_that_a_function_sends_is_hidden():
    with Hosted(script=lambda _: Outgoing(401, {"message": f"Bad key {KEY}"})) as service:

        def model(x, y, queries):
            httpx.post(service.url, params={"key": KEY}).raise_for_status()

        with pytest.raises(VipcopError, match=r"Bad key \*\*\*"):
            search(model)


def test_a_mistyped_url_is_refused_without_its_key():
    with pytest.raises(VipcopError, match="Unknown backend") as caught:
        connect("me:hunter2@models.example/predict?code=hunter2")
    assert "hunter2" not in str(caught.value)


def test_a_rotated_key_resumes_the_run_and_another_model_does_not():
    with Hosted(token=None) as service:
        search(f"{service.url}?model=a&code=old", calls=3, run_dir="run")
        assert (
            search(
                f"{service.url}?model=a&code=new",
                calls=3,
                run_dir="run",
            ).summary.spend.new_calls
            == 0
        )
        with pytest.raises(RunFolderError, match="different model"):
            search(f"{service.url}?model=b&code=old", calls=3, run_dir="run")


def test_the_url_is_asked_for_again_and_its_options_are_kept():
    with Hosted(token=None) as service:
        search(connect(f"{service.url}?code=old", n_estimators=2), calls=3, run_dir="run")
        with pytest.raises(VipcopError, match="Give the whole URL again"):
            load("run").predict(X)
        load("run", backend=f"{service.url}?code=new").predict(X)
        assert service.last["task_config"]["tabpfn_config"]["n_estimators"] == 2
