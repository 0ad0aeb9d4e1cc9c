"""The paper's study over many tables: `run` measures, and `summarise` reports."""
