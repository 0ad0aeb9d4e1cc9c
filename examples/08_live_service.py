"""Serve a result with Starlette: one row in a request, and many requests in a model call.

    python examples/08_live_service.py

It searches, starts the service on a free port, and sends it 200 rows, 25 at a time. It needs the
serve extra. In production, run `create_app(load("runs/bank"))` under any ASGI server.
"""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import httpx
import uvicorn
from common import bank
from sklearn.metrics import roc_auc_score
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from vipcop_remote import Budget, QueueFull, VipcopError, optimize
from vipcop_remote.errors import InputError

PATIENCE = 30  # seconds; after that, a row that is still waiting is never sent or paid for


def create_app(result):
    @asynccontextmanager
    async def lifespan(app):
        async with result.predictor(max_queue=10_000) as live:
            yield {"live": live}

    async def predict(request):
        try:
            row = await request.json()
        except ValueError:
            row = None
        if not isinstance(row, dict):
            return JSONResponse({"error": "Send one row, as a JSON object."}, 400)
        try:
            async with asyncio.timeout(PATIENCE):
                return JSONResponse(await request.state.live.predict_table(row))
        except InputError as error:
            return JSONResponse({"error": str(error)}, 422)
        except QueueFull:
            return JSONResponse({"error": "Too busy."}, 429, {"Retry-After": "1"})
        except (VipcopError, TimeoutError):
            return JSONResponse({"error": "The model is not available."}, 503)

    return Starlette(routes=[Route("/predict", predict, methods=["POST"])], lifespan=lifespan)


@asynccontextmanager
async def running(app):
    """A client for the app, which is served on loopback until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, ws="none", log_config=None))
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            await serving


async def try_out(result, rows, labels):
    answers = []
    async with running(create_app(result)) as client:
        for start in range(0, len(rows), 25):
            requests = [client.post("/predict", json=row) for row in rows[start : start + 25]]
            answers += [reply.json() for reply in await asyncio.gather(*requests)]
        refusal = await client.post("/predict", json={})
    chances = [answer[f"probability_{result.classes[1]}"] for answer in answers]
    print("The first answer:", answers[0])
    print("A bad row:", refusal.status_code, refusal.json()["error"])
    print(f"{len(rows)} rows in {result.prediction_calls} calls, ", end="")
    print(f"with a roc_auc of {roc_auc_score(labels, chances):.3f}")


if __name__ == "__main__":
    table, labels = bank(3200)
    result = optimize(table[:3000], labels[:3000], max_rows=200, budget=Budget(calls=8))
    new_rows = json.loads(table[3000:].to_json(orient="records"))
    asyncio.run(try_out(result, new_rows, labels[3000:]))
