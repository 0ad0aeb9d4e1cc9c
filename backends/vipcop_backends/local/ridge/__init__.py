"""Kernel ridge regression, which is the `builtin` model.

The kernel is exp(-distance), on standardised numbers and one-hot categories. Distances are
divided by their mean, so there is no length scale to tune. Classes are fitted as one-hot targets.
"""
