"""`vipcop serve`."""

import asyncio
from typing import Annotated

from typer import Option

from vipcop_remote.cli import flags
from vipcop_remote.cli.console import say
from vipcop_remote.cli.groups import with_groups
from vipcop_remote.cli.model import ModelChoice, model_flags


@with_groups(model=model_flags)
def serve(
    *,
    host: Annotated[
        str,
        Option(help="The address to listen on. Any but loopback needs a token."),
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    token: Annotated[
        str | None,
        Option(
            envvar=["VIPCOP_SERVE_TOKEN", "VIPCOP_ENDPOINT_TOKEN"],
            help="The bearer token that clients must send.",
        ),
    ] = None,
    max_megabytes: Annotated[float, Option(min=0, help="The largest request body.")] = 128,
    queue: Annotated[
        int,
        Option(min=1, help="Requests waiting or running, beyond which it answers 429."),
    ] = 128,
    calls: flags.Calls = None,
    tokens: flags.Tokens = None,
    model: ModelChoice,
) -> None:
    """Put a backend behind the self-hosted TabPFN /predict protocol."""
    from vipcop_remote import Budget
    from vipcop_remote.workflows import serve as serving

    connection = model.connect(budget=Budget(calls=calls, tokens=tokens))
    token = token and token.strip()
    max_bytes = int(max_megabytes * 1e6)
    asyncio.run(serving.serve(connection, host, port, token, max_bytes, queue, ready=say))
