"""Send the tables on standard input through NVIDIA's client, and print the predictions it reads."""

import json
import sys

import pandas as pd
from sdm_client import KumoTabular, Request, SDMClient

url, key, task = sys.argv[1:]
context, queries = (pd.DataFrame(table["rows"], columns=table["columns"]) for table in json.load(sys.stdin))
with SDMClient(url, api_key=key) as client:
    result = client.predict(Request(context, queries, target="target", task=task), model=KumoTabular())
in_order = sorted(result, key=lambda item: item.row_index)
print(json.dumps([item.probabilities or item.prediction for item in in_order]))
