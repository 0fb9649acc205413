"""Score the samples that `relational_generators.py` has saved, and print the table of docs/benchmarks.md.

    OMP_NUM_THREADS=1 python examples/benchmarks/relational.py data samples

Each database in `data` has TABLE.parquet files, and a meta.json with "primary_keys" and with "foreign_keys"
as objects of "table", "column" and "parent". A sample is compared with the database that it was fitted on.
"""

import argparse
import json
from pathlib import Path

import pandas as pd
from common import print_markdown
from relational_generators import read_keys, read_tables

from tabdit import metrics


def score_sample(database: Path, sample: Path) -> dict[str, str]:
    report = metrics.relational_report(
        read_tables(database), read_tables(sample), **read_keys(database), table_reports=False, random_state=0
    )
    seconds = json.loads((sample / "seconds.json").read_text())
    return {
        "Database": database.name,
        "System": sample.name,
        "Integrity": f"{100 * report.integrity['score'].min():.0f}",
        "Cardinality": f"{100 * report.cardinality['score'].mean():.0f}",
        "Detection, %": f"{100 * report.detection['accuracy'].mean():.0f}",
        **{name: f"{value:.0f}" for name, value in seconds.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("samples", type=Path)
    options = parser.parse_args()
    samples = sorted(path.parent for path in options.samples.glob("*/*/seconds.json"))
    rows = [score_sample(options.data / sample.parent.name, sample) for sample in samples]
    print_markdown(pd.DataFrame(rows).set_index("Database"))


if __name__ == "__main__":
    main()
