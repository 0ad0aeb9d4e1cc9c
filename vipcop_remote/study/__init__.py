"""Comparing models and strategies on one table, and the paper's noise."""
