"""Warnings about a table. They are shown for every table, and not just for the first."""

import warnings

from vipcop_remote.errors import VipcopWarning


def warn_every_time(message: str) -> None:
    """Like `warnings.warn`, but Python does not drop a repeat. The user's filters still apply."""
    # Repeats are found in a registry of what was shown. Without one, there are none.
    warnings.warn_explicit(
        message,
        VipcopWarning,
        "vipcop_remote",
        0,
        module=__name__,
        registry=None,
    )
