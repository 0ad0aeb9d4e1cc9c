"""The README's job on a CPU, with random weights in a network of TabPFN v2's full size.

    python -m benchmarks.cpu            runs the whole job, and gives its wall time
    python -m benchmarks.cpu --quick    times each size of call once, by CPU time, and adds them up

A search soon gives up on random weights, and a real model's would go on. So the network does all
the work of each call, but the search is handed the answers of `builtin`.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import torch

from tests.fakes.checkpoints import V2_FULL, write_tabpfn_v2
from vipcop_backends.local.builtin import kernel_ridge
from vipcop_backends.local.tabpfn import TabPFN
from vipcop_remote import optimize

TABLE = Path(__file__).parent.parent / "examples/data/bank.parquet"


class TimedTabPFN(TabPFN):
    name = "a network of TabPFN v2's size, with the answers of builtin"
    identity = "timed"

    def __init__(self, path, is_quick):
        super().__init__(model_path=path, device="cpu")
        self.is_quick = is_quick
        self.calls = Counter()
        self.cpu_seconds = {}

    async def predict(self, request):
        kind = ("draft" if request.is_draft else "full", *request.shape)
        self.calls[kind] += 1
        if not self.is_quick or kind not in self.cpu_seconds:
            began = time.process_time()
            await super().predict(request)
            self.cpu_seconds[kind] = time.process_time() - began
        return kernel_ridge(request)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    table = pd.read_parquet(TABLE)
    with tempfile.TemporaryDirectory() as folder:
        backend = TimedTabPFN(write_tabpfn_v2(Path(folder, "full-v2.ckpt"), size=V2_FULL), args.quick)
        began = time.perf_counter()
        optimize(table.drop(columns="target"), table["target"], backend=backend)
        wall_seconds = time.perf_counter() - began

    sizes = [(*kind, count, backend.cpu_seconds[kind]) for kind, count in backend.calls.items()]
    calls = pd.DataFrame(sizes, columns=["kind", "rows", "queries", "columns", "calls", "CPU seconds each"])
    print(calls.round(1).to_string(index=False))
    cpu_minutes = calls["calls"] @ calls["CPU seconds each"] / 60
    print(f"{cpu_minutes:.1f} CPU minutes in the model, on {torch.get_num_threads()} threads")
    if not args.quick:
        print(f"{wall_seconds / 60:.1f} minutes for the whole job")


if __name__ == "__main__":
    main()
