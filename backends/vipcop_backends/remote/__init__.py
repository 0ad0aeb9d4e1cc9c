"""Models that are called over HTTP."""
