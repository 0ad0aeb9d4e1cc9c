"""`vipcop serve` under 64 concurrent calls: wrong answers, and memory over time. Linux only.

python -m benchmarks.soak
"""

import argparse
import asyncio
import re
import time
from collections import Counter
from pathlib import Path

import httpx
import numpy as np
import orjson

from tests.fakes.commands import start
from tests.fakes.models import table
from vipcop_backends.local.builtin import kernel_ridge
from vipcop_backends.remote.wire import JSON, task_config, to_json
from vipcop_remote import Request


def case(seed):
    x, y = table(400, 20, seed=seed)
    request = Request("classification", x[:300], y[:300], x[300:])
    tables = {"X_train": request.x, "y_train": request.y, "X_test": request.queries}
    return to_json({"task_config": task_config(request, {}), **tables}), kernel_ridge(request)


async def soak(url, pid, seconds):
    end = time.monotonic() + seconds
    counts = Counter()
    memory = []

    async def caller(body, expected):
        async with httpx.AsyncClient(timeout=60, trust_env=False, verify=False) as client:
            while time.monotonic() < end:
                reply = await client.post(url, content=body, headers=JSON)
                right = reply.is_success and np.allclose(
                    orjson.loads(reply.content)["prediction"],
                    expected,
                    atol=1e-3,
                )
                counts["right" if right else "wrong or refused"] += 1

    def megabytes():
        return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1000

    callers = asyncio.gather(*(caller(*case(seed)) for seed in range(64)))
    for _ in range(seconds // 10):
        await asyncio.sleep(10)
        memory.append(megabytes())
    await callers
    print(dict(counts), "MB:", *memory)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--seconds", type=int, default=60)
    with start("serve", "--port", 0) as server:
        try:
            asyncio.run(
                soak(server.stderr.readline().split()[-1], server.pid, parser.parse_args().seconds),
            )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
