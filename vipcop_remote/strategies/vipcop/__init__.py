"""Algorithm 1 of the paper, on the per-query regression or on its own."""
