"""Search a table for its best context, and predict new rows with it."""

import pandas as pd
from common import bank

from vipcop_remote import optimize

table, labels = bank()

result = optimize(table[:-5], labels[:-5], max_rows=1000)
print(result)
print(pd.DataFrame(result.predict_proba(table[-5:]), columns=result.classes))
