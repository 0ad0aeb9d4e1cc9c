"""One round of a built-in search: ask, score, tell."""

import math
from collections.abc import Callable

from vipcop_remote.core.context import Context
from vipcop_remote.core.threads import off_loop
from vipcop_remote.scoring.scorer import Score
from vipcop_remote.search.state import Search
from vipcop_remote.search.vip.optimizer import VipOptimizer


async def play_round(search: Search, optimizer: VipOptimizer, ask: Callable[[], list[Context]]) -> None:
    """Score the contexts that `ask` gives, concurrently. The optimizer's own work is off the loop."""
    if search.history and optimizer.is_ready_for_history:
        await off_loop(optimizer.learn_from_history, search.history)
    contexts = await off_loop(ask)
    queries = optimizer.queries
    answers = await search.ask(contexts, queries, calls=math.ceil(len(queries) / search.queries))
    scores = [Score(context, None, answer, queries=queries) for context, answer in zip(contexts, answers, strict=True)]
    await off_loop(optimizer.tell, contexts, scores)
