"""Compare a local model with one behind a URL: quality, cost, and whether a search transfers.

    python examples/04_local_against_hosted.py [URL]

Without a URL both models are stand-ins, not foundation models. The price is made up.
"""

from common import bank, endpoint
from sklearn.ensemble import ExtraTreesClassifier

from vipcop_remote import Budget, Price, compare, dry_run_compare

table, labels = bank(15_000)

with endpoint() as url:
    options = {
        "backends": [ExtraTreesClassifier(30, min_samples_leaf=2), url],
        "strategies": ["guided", "ensemble"],
        "max_rows": 300,
        "budget": Budget(calls=140),
        "prices": Price(per_call=0.02),
        "monthly_rows": 1_000_000,
        "batch_rows": 2000,
    }
    print(dry_run_compare(table, labels, **options)[1], end="\n\n")
    print(compare(table, labels, **options))
