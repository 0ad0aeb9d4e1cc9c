"""The ways to choose a context. They know a `Search`, and nothing of HTTP or files."""
