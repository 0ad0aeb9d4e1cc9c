"""Comparing models and strategies on the same splits."""
