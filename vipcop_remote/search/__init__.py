"""Strategies, one to a file. They know a `Problem` and how to ask about contexts, and nothing of HTTP or files."""
