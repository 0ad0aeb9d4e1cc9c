"""A result as a folder that predicts without this package."""
