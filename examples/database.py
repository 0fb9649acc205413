"""Copy a simulated shop from one SQLite file to another, and evaluate the copy."""

import tempfile
from pathlib import Path

import tabdit
from tabdit import RelationalSynthesizer, datasets, metrics

tables, keys = datasets.make_database(500, random_state=0)
with tempfile.TemporaryDirectory() as directory:
    real_url = f"sqlite:///{Path(directory) / 'real.db'}"
    synthetic_url = f"sqlite:///{Path(directory) / 'synthetic.db'}"
    tabdit.write_database(tables, real_url, **keys)

    syn = RelationalSynthesizer(public_tables=["regions", "products"], max_time=60, random_state=0)
    synthetic = syn.fit(real_url).sample()
    tabdit.write_database(synthetic, synthetic_url, like=real_url)
    report = metrics.relational_report(real_url, synthetic_url, table_reports=False, random_state=0)

print("Entity tables:", *syn.entity_tables_)
print("Constraints that every sample satisfies:", *syn.rules_, sep="\n  ")
print(report)
