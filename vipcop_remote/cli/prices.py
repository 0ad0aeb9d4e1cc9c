"""The flags that give a model's prices."""

import functools
from typing import TYPE_CHECKING, Annotated

from typer import Option

from vipcop_remote.options import COST_PANEL

if TYPE_CHECKING:
    from vipcop_remote import Price

_price = functools.partial(Option, rich_help_panel=COST_PANEL)


def price_flags(
    price_per_call: Annotated[
        float,
        _price(help="In your currency. A dry run then gives the cost in it."),
    ] = 0,
    price_per_million_tokens: Annotated[float, _price(help="The same, for the vendor's tokens.")] = 0,
) -> "Price | None":
    from vipcop_remote import Price

    if not price_per_call and not price_per_million_tokens:
        return None
    return Price(price_per_call, price_per_million_tokens)
