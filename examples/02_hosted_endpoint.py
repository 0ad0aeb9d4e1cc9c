"""Search with a model behind a URL: see the cost, cap it, and score the saved context on new rows.

    python examples/02_hosted_endpoint.py [URL]

Any token comes from VIPCOP_ENDPOINT_TOKEN. Run it again with the same URL, and the search costs nothing.
"""

from common import bank, endpoint

from vipcop_remote import Budget, connect, dry_run, load, optimize

table, labels = bank(15_000)
known, new = slice(12_000), slice(12_000, None)

with endpoint() as url:
    options = {"backend": connect(url, concurrency=4, rate="60/min"), "max_rows": 500, "budget": Budget(calls=16)}
    print(dry_run(table[known], labels[known], **options), end="\n\n")
    result = optimize(table[known], labels[known], **options)
    print(result, end="\n\n")
    print(load(result.run_dir).evaluate(table[new], labels[new]))
