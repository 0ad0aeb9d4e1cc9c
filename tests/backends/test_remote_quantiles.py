"""The model's own quantiles, from the cloud and from a container."""

import json

import numpy as np
import pytest

from tests.backends.sessions import CONTEXT_ROWS, X, Y, ask, expected, session_on
from tests.fakes.hosted import Hosted
from tests.fakes.http import Outgoing
from tests.fakes.official import official_estimator
from vipcop_remote.errors import ModelFailed

LEVELS = (0.05, 0.5, 0.95)
ROWS = [50, 51, 52, 53]  # as many as the mean and the levels, so that a transposition has the same shape


async def test_one_call_gives_the_mean_and_the_quantiles_that_the_vendors_client_gets(fake):
    with fake() as service:
        async with session_on(service.connect()) as session:
            assert session.backend.has_quantiles
            answer = await ask(session, ROWS, quantiles=LEVELS)
        assert service.billed == 1
        model = official_estimator(service, regression=True).fit(X[:CONTEXT_ROWS], Y[:CONTEXT_ROWS])
        theirs = model.predict(X[ROWS], output_type="quantiles", quantiles=list(LEVELS))
    assert np.allclose(answer[:, 0], expected(ROWS))
    assert np.allclose(answer[:, 1:], np.transpose(theirs))


@pytest.mark.parametrize("refuses", [True, False])
async def test_a_server_that_knows_only_the_mean_gives_quantiles_without_spread(refuses):
    def only_means(request):
        if b'"main"' not in request.body:
            return None
        if refuses:
            return Outgoing(422, {"message": "Unknown output_type"})
        body = request.json()
        body["task_config"]["predict_params"] = {"output_type": "mean"}
        request.body = json.dumps(body).encode()
        return None

    with Hosted(script=only_means) as service:
        async with session_on(service.connect()) as session:
            answer = await ask(session, ROWS, quantiles=LEVELS)
    assert np.allclose(answer, expected(ROWS)[:, None])
    assert service.billed == 1


async def test_a_refusal_of_the_data_does_not_switch_quantiles_off():
    with Hosted(script=lambda request: Outgoing(422, {"message": "Bad row"})) as service:
        async with session_on(service.connect()) as session:
            with pytest.raises(ModelFailed, match="Bad row"):
                await ask(session, ROWS, quantiles=LEVELS)
            service.script = None
            answer = await ask(session, ROWS, quantiles=LEVELS)
    assert np.all(answer[:, 1] < answer[:, 3])
