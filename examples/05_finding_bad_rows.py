"""Flip some labels, and find them again among the rows with the lowest values."""

import numpy as np
from common import bank
from sklearn.metrics import roc_auc_score

from vipcop_remote import optimize

table, labels = bank(10_000)
flipped = np.random.default_rng(0).random(len(table)) < 0.1
noisy = labels.where(~flipped, labels.map({"yes": "no", "no": "yes"}))

values = optimize(table, noisy).row_values
worst = np.argsort(values)[:200]
print(f"{flipped.mean():.0%} of all labels were flipped, and {flipped[worst].mean():.0%} of the 200 least valued.")
print(f"As a detector of them, the values have a roc_auc of {roc_auc_score(flipped, -values):.3f}.")
print(table.assign(label=noisy, value=values).iloc[worst[:5]])
