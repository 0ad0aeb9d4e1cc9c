"""Models that are called as Python code: in this process, or on the workers of a cluster."""
