"""Flip some labels, and find them again by their label quality."""

import numpy as np
from common import bank
from sklearn.metrics import roc_auc_score

from vipcop_remote import optimize

table, labels = bank(10_000)
flipped = np.random.default_rng(0).random(len(table)) < 0.1
noisy = labels.where(~flipped, labels.map({"yes": "no", "no": "yes"}))

quality = optimize(table, noisy).label_quality
worst = np.argsort(quality)[:200]
print(f"Flipped: {flipped.mean():.0%} of all, {flipped[worst].mean():.0%} of the 200 worst.")
print(f"As a detector of them, it has a roc_auc of {roc_auc_score(flipped, -quality):.3f}.")
print(table.assign(label=noisy, quality=quality).iloc[worst[:5]])
