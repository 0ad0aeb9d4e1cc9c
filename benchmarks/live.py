"""The live predictor on the loopback cloud, beside tabpfn-client fitted once.

    python -m benchmarks.live           # one row, 200 rows at once, and rows a second
    python -m benchmarks.live --soak 600

The rows are the bank table's, as dicts with text, and the context has 1,000 of them. The cloud is
an imitation in another process, and its model is a weighted vote of neighbours, not TabPFN.
"""

import argparse
import asyncio
import multiprocessing
import os
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from tests.fakes import cloud as fake_cloud
from tests.fakes.official import official_estimator
from vipcop_remote import Budget, VipcopError, optimize
from vipcop_remote.workflows.queries import encode_queries

BANK = Path(__file__).parents[1] / "examples/data/bank.parquet"
LATENCY = 0.05  # seconds that the service takes for a prediction
SINGLE_ROWS = 50
AT_ONCE = 200


def instant(x, y, queries, classify):
    """A model that costs nothing, and still gives each row its own answer."""
    chance = 0.5 + 0.4 * np.sin(np.nansum(np.asarray(queries, float), axis=1))
    return np.column_stack([chance, 1 - chance])


class TimedCloud(fake_cloud.Cloud):
    """It adds up its own time, and keeps no history that would grow in a soak."""

    requests = 0
    seconds = 0.0

    def respond(self, request):
        began = time.perf_counter()
        reply = super().respond(request)
        self.requests += 1
        self.seconds += time.perf_counter() - began + reply.delay
        self.log.clear()
        return reply

    def _store(self, request):
        self.requests += 1
        return super()._store(request)


def serve(pipe):
    with TimedCloud() as service:
        pipe.send(service.base)
        for settings in iter(pipe.recv, None):
            if settings.pop("is_instant", False):
                fake_cloud.neighbours = instant
            if settings.pop("forgets", False):
                service.forget(uploads=False)
            vars(service).update(settings)
            counts = {name: getattr(service, name) for name in ("requests", "billed", "seconds")}
            pipe.send(counts | {"uploads": len(service.uploads)})


@contextmanager
def remote_cloud():
    """The cloud's address, and a function that changes its settings and returns its counts."""
    pipe, far_end = multiprocessing.Pipe()
    process = multiprocessing.Process(target=serve, args=(far_end,), daemon=True)
    process.start()
    address = fake_cloud.Cloud()
    address.base = pipe.recv()

    def control(**settings):
        pipe.send(settings)
        return SimpleNamespace(**pipe.recv())

    try:
        yield address, control
    finally:
        pipe.send(None)
        process.join()


async def one_at_a_time(name, predict, rows, control):
    await predict(rows[0])
    requests = []
    added = []
    cpu = []
    for row in rows[1 : 1 + SINGLE_ROWS]:
        before = control()
        began = time.perf_counter()
        cpu_began = time.process_time()
        await predict(row)
        cpu.append(1000 * (time.process_time() - cpu_began))
        elapsed = time.perf_counter() - began
        after = control()
        requests.append(after.requests - before.requests)
        added.append(1000 * (elapsed - (after.seconds - before.seconds)))
    middle, high = np.percentile(added, [50, 95])
    print(f"{name}, one row: {np.mean(requests):g} requests, {np.median(cpu):.1f} ms of CPU,")
    print(f"  and {middle:.1f} ms beyond the service's own time (95th percentile {high:.1f} ms)")


async def all_at_once(name, predict, rows, control, expected):
    before = control()
    began = time.perf_counter()
    answers = await asyncio.gather(*map(predict, rows[:AT_ONCE]))
    elapsed = time.perf_counter() - began
    billed = control().billed - before.billed
    error = np.abs(np.array(answers) - expected[:AT_ONCE]).max()
    print(f"{name}, {AT_ONCE} rows at once: {billed} billed calls in {elapsed:.2f} s,")
    print(f"  at most {error:.0e} from the batch's answers")


async def throughput(name, predict, rows, callers, rounds):
    async def caller(first):
        for number in range(rounds):
            await predict(rows[(first + number * callers) % len(rows)])

    began = time.perf_counter()
    cpu_began = time.process_time()
    await asyncio.gather(*map(caller, range(callers)))
    count = callers * rounds
    rate = count / (time.perf_counter() - began)
    cpu_rate = count / (time.process_time() - cpu_began)
    print(f"{name}, {callers} callers, an instant model: {rate:,.0f} rows a second,")
    print(f"  and {cpu_rate:,.0f} for each second of this process's CPU")


async def beside_the_vendor(result, table, address, control):
    rows = table.to_dict("records")
    expected = await result.apredict_proba(table, calibrated=False)
    # The vendor's client gets the same context, and rows that are encoded already.
    encoded = list(encode_queries(result.summary, table))
    client = official_estimator(address).fit(result.saved.x, result.saved.y)
    loop = asyncio.get_running_loop()

    with ThreadPoolExecutor(8) as threads:
        async with result.predictor() as live:

            async def ours(row):
                return await live.predict_proba(row, calibrated=False)

            async def theirs(row):
                return (await loop.run_in_executor(threads, client.predict_proba, row[None]))[0]

            control(latency=LATENCY)
            await one_at_a_time("predictor", live.predict_proba, rows, control)
            await one_at_a_time("tabpfn-client", theirs, encoded, control)
            await all_at_once("predictor", ours, rows, control, expected)
            await all_at_once("tabpfn-client", theirs, encoded, control, expected)
            control(latency=0, is_instant=True)
            await throughput("predictor", live.predict_proba, rows, callers=100, rounds=100)
            await throughput("predictor", live.predict_proba, rows, callers=500, rounds=40)
            await throughput("tabpfn-client", theirs, encoded, callers=8, rounds=20)


def footprint():
    """This process's memory in MB (on Linux), and the cache folder's size in kB."""
    memory = int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    files = [path for path in Path(os.environ["VIPCOP_CACHE_DIR"]).rglob("*") if path.is_file()]
    return memory // 1000, sum(path.stat().st_size for path in files) // 1000


async def soak(result, table, control, seconds, rate):
    """A fifth of all requests fail, in seven ways, and the service forgets its fits ten times."""
    rows = table.to_dict("records")
    expected = await result.apredict_proba(table)
    rng = np.random.default_rng(0)
    counts = Counter()

    async def ask(live, number):
        try:
            answer = await live.predict_proba(rows[number])
        except VipcopError:
            counts["failed"] += 1
        else:
            counts["right" if np.allclose(answer, expected[number], atol=1e-6) else "wrong"] += 1

    control(latency=LATENCY, faults=0.2)
    async with result.predictor() as live, asyncio.TaskGroup() as callers:
        for _ in range(10):
            end = time.monotonic() + seconds / 10
            while time.monotonic() < end:
                callers.create_task(ask(live, rng.integers(len(rows))))
                await asyncio.sleep(rng.exponential(1 / rate))
            memory, disk = footprint()
            print(f"{dict(counts)}, {live.calls:,} calls, {memory} MB, {disk} kB on disk", flush=True)
            control(forgets=True)
    print(f"In all {dict(counts)}. Uploads left: {control().uploads}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--soak", type=int, metavar="SECONDS")
    parser.add_argument("--rate", type=float, default=50, help="rows a second in the soak")
    options = parser.parse_args()
    table = pd.read_parquet(BANK).sample(5000, random_state=0)
    labels = table.pop("target")
    with tempfile.TemporaryDirectory() as os.environ["VIPCOP_CACHE_DIR"], remote_cloud() as cloud:
        address, control = cloud
        result = optimize(
            table[:3000],
            labels[:3000],
            backend=address.connect(timeout=10),
            strategy="random",
            max_rows=1000,
            budget=Budget(calls=8),
        )
        new = table[3000:]
        if options.soak:
            asyncio.run(soak(result, new, control, options.soak, options.rate))
        else:
            asyncio.run(beside_the_vendor(result, new, address, control))


if __name__ == "__main__":
    main()
