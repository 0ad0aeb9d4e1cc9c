"""Benchmarks, run from the repository root as `python -m benchmarks.NAME`. They are not part of the wheel."""
