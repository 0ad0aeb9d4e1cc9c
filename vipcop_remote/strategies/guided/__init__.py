"""The default search, and the two that build on it: `routed` and automatic sizes."""
