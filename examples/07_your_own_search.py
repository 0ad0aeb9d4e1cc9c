"""Two ways to run a search of your own: a loop around `VipOptimizer`, and a strategy."""

import asyncio

import numpy as np
from common import bank

from vipcop_remote import Context, Cost, Plan, Scorer, VipOptimizer, optimize

table, labels = bank(4000)


async def own_loop():
    """You decide how many contexts a round has, and when to stop."""
    validation = (table[3000:], labels[3000:])
    async with Scorer(table[:3000], labels[:3000], validation=validation) as scorer:
        optimizer = VipOptimizer(scorer, max_rows=200)
        for _ in range(4):
            contexts = optimizer.ask(6)
            optimizer.tell(contexts, await scorer.score(contexts))
            (best,) = await scorer.score([optimizer.best])  # a repeat costs no call
            print(f"{scorer.calls:>3} calls: roc_auc {best.value:.3f} on the validation rows")
    print("The most valuable rows:", np.argsort(-optimizer.row_values)[:5], end="\n\n")


class BestOfEight:
    """As a strategy, it gets a budget, a resumable run and a check on held-out rows."""

    name = "best of eight"

    def cost(self, search):
        return Cost(calls=8)

    async def search(self, search):
        problem = search.problem
        contexts = []
        for _ in range(8):
            # All randomness comes from search.rng, so that a resumed run asks the same again.
            rows = search.rng.choice(problem.train, search.rows, replace=False)
            columns = search.rng.choice(problem.usable, search.columns, replace=False)
            contexts.append(Context(rows, columns))
        scores = await search.score(contexts)  # more is better, and NaN is a failed call
        yield Plan([contexts[np.nanargmax(scores)]])


asyncio.run(own_loop())
print(optimize(table, labels, strategy=BestOfEight(), max_rows=200))
