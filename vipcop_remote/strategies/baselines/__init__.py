"""Strategies to compare a search with, most of them from the paper."""
