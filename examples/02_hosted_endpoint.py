"""Search with a model behind a URL: see the cost, cap it, and score the context on new rows.

    python examples/02_hosted_endpoint.py [URL]

Any token comes from VIPCOP_ENDPOINT_TOKEN. A second run with the same URL costs nothing.
"""

from common import bank, endpoint

from vipcop_remote import Budget, connect, dry_run, load, optimize

table, labels = bank(15_000)
known = slice(12_000)
new = slice(12_000, None)

with endpoint() as url:
    backend = connect(url, concurrency=4, rate="60/min")
    options = {"backend": backend, "max_rows": 500, "budget": Budget(calls=16)}
    print(dry_run(table[known], labels[known], **options), end="\n\n")
    result = optimize(table[known], labels[known], **options)
    print(result, end="\n\n")
    print(load(result.run_dir).evaluate(table[new], labels[new]))
