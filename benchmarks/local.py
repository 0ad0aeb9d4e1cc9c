"""Contexts a second for local TabPFN: a plain loop, our backend with and without fusing, and one or two Dask workers.

    python -m benchmarks.local CHECKPOINT

Run it with OMP_NUM_THREADS=1 to compare the workers with one thread each.
"""

import argparse
import time
from pathlib import Path

from distributed import LocalCluster
from tabpfn import TabPFNClassifier

from tests.fakes.models import table
from vipcop_remote import Context, Scorer, connect
from vipcop_remote.core.threads import blocking


def rate(work, contexts):
    work(contexts[:4])
    began = time.perf_counter()
    work(contexts[4:])
    return (len(contexts) - 4) / (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--contexts", type=int, default=32)
    args = parser.parse_args()
    (x, y), options = table(5000, 20, seed=time.time_ns()), {"model_path": args.checkpoint, "n_estimators": 1}
    contexts = [Context(range(1000 + at, 2000 + at), range(20)) for at in range(args.contexts + 4)]
    plain = TabPFNClassifier(ignore_pretraining_limits=True, **options)

    def loop(some):
        for context in some:
            plain.fit(x[context.rows], y[context.rows]).predict_proba(x[:1000])

    def through(backend):
        async def score(some):
            async with Scorer(x, y, validation=(x[:1000], y[:1000]), backend=backend) as scorer:
                assert all(each.value is not None for each in await scorer.score(some))

        return blocking(score)

    rates = {"plain loop": rate(loop, contexts)}
    for batch in (1, 16):
        rates[f"batch of {batch}"] = rate(through(connect("tabpfn", batch=batch, **options)), contexts)
    for workers in (1, 2):
        with LocalCluster(n_workers=workers, threads_per_worker=1, dashboard_address=None) as cluster:
            x = x + 1  # else the answers would come from the journal
            rates[f"{workers} Dask workers"] = rate(through(connect("tabpfn", cluster=cluster, **options)), contexts)
    for name, each in rates.items():
        print(f"{name:<16}{each:.2f}")


if __name__ == "__main__":
    main()
