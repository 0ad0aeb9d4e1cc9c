"""Running the cells of a comparison concurrently, in three stages."""

import asyncio
from collections.abc import Callable

from vipcop_remote.scoring.budget import Ledger
from vipcop_remote.scoring.journal import Journal
from vipcop_remote.scoring.progress import Progress
from vipcop_remote.scoring.session import Session
from vipcop_remote.workflows.compare.shares import share
from vipcop_remote.workflows.compare.trial import Trial


async def run_cells(
    cells: list[Trial],
    models: list[Session],
    journal: Journal,
    total: Ledger,
    listener: Callable[[Progress], None] | None,
) -> None:
    """The cells of known cost go first, so that their retries cannot eat into a search's share."""

    async def stage(name: str, own: list[Trial]) -> None:
        def report() -> None:
            if listener and own:
                listener(Progress(name, total.calls, total.budget.calls))

        spends = [cell.spend for cell in cells if cell.spend]
        spent = sum(each.calls for each in spends), sum(each.tokens for each in spends)
        runs = (
            cell.run(models[cell.model], journal, share(cell, cells, total.budget, spent), total, report)
            for cell in own
        )
        report()
        tasks = list(map(asyncio.create_task, runs))
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    await stage("Baselines", [cell for cell in cells if not cell.is_open and not cell.source])
    await stage("Searching", [cell for cell in cells if cell.is_open])
    await stage("Transfers", [cell for cell in cells if cell.source and cell.source.plan])
