"""Search a table for its best context, and predict new rows with it."""

from pathlib import Path

import pandas as pd

from vipcop_remote import optimize

table = pd.read_parquet(Path(__file__).parent / "data/bank.parquet").sample(frac=1, random_state=0)
labels = table.pop("target")

result = optimize(table[:-5], labels[:-5], max_rows=1000)
print(result)
print(pd.DataFrame(result.predict_proba(table[-5:]), columns=result.classes))
