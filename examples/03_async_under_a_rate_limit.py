"""Two searches at once, in async code, sharing one backend and its rate limit.

python examples/03_async_under_a_rate_limit.py [URL]
"""

import asyncio

from common import bank, endpoint

from vipcop_remote import Budget, connect, stream

table, labels = bank(8000)


async def follow(backend, strategy, calls):
    options = {
        "backend": backend,
        "strategy": strategy,
        "max_rows": 200,
        "budget": Budget(calls=calls),
    }
    async with stream(table, labels, **options) as search:
        shown = None
        async for progress in search:
            if progress.value != shown:
                shown = progress.value
                print(f"{strategy:<7}{progress.calls:>4} calls   latest roc_auc {shown:.3f}")
        return await search.result()


async def main(url):
    backend = connect(url, concurrency=8, rate="20/s")
    searches = [follow(backend, "vipcop", 80), follow(backend, "guided", 16)]
    vipcop, guided = await asyncio.gather(*searches)
    print(f"\n{vipcop}\n\n{guided}\n\n{backend.calls} calls in all")
    print(await guided.apredict(table[:5]))


with endpoint() as url:
    asyncio.run(main(url))
