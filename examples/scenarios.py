"""Update a model with later rows, and sample the card payments of young students and employees."""

import pandas as pd

from tabdit import TabDiTSynthesizer, datasets

child, parent = datasets.make_transactions(200, random_state=0)
earlier_rows = child[child["date"] < "2024-10-01"]
syn = TabDiTSynthesizer(max_time=60, warm_start=True, random_state=0)
syn.fit(earlier_rows, parent, key="client_id")
syn.fit(child, parent, key="client_id")

clients = syn.sample_parents(20, where={"segment": ["student", "employee"], "age": pd.Interval(18, 30)})
payments = syn.sample(clients, length=5, where={"kind": "card", "amount": pd.Interval(-50, -10)})
print(payments.merge(clients).head(10))
