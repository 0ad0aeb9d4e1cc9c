"""A backend of your own. This one stands in for a service that is sometimes busy, and says so."""

import asyncio
import itertools

from common import bank
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from vipcop_remote import Backend, Limits, optimize
from vipcop_remote.errors import Throttled


class Neighbours(Backend):
    name = "15 nearest neighbours"
    limits = Limits(rows=500)
    concurrency = 2

    def __init__(self):
        self.requests = itertools.count(1)

    async def predict(self, request):
        if next(self.requests) % 10 == 0:
            # The search waits and asks again, and counts no call.
            raise Throttled("Busy.", retry_after=0.1)
        return await asyncio.to_thread(self.answer, request)

    def answer(self, request):
        model = make_pipeline(StandardScaler(), KNeighborsClassifier(15))
        return model.fit(request.x, request.y).predict_proba(request.queries)


print(optimize(*bank(10_000), backend=Neighbours(), max_rows=500))
