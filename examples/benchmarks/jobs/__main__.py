"""Measure each job of a fitted synthesizer beside its peers, in quality and in seconds of CPU.

    OMP_NUM_THREADS=1 python examples/benchmarks/jobs data --cache jobs-cache

The data directory holds icu, berka, sepsis, ecg and rossmann_full, each with child.parquet, parent.parquet
and a meta.json that names the "key", "time" and "target"; and adult and shoppers, each with table.parquet and
meta.json; and qtdb, with records, signal, beats and noise as Parquet files. ml1m and beauty have a meta.json,
and a child.parquet of "user", "step" and "item". cdnow is like icu, without a parent table.
requirements.txt says how to install the peers. Each job prints its method above its figures.
"""

import argparse
import inspect
from pathlib import Path
from tempfile import TemporaryDirectory

import anomalies
import denoising
import forecasts
import long_series
import oversampling
import pandas as pd
import purchase_forecasts
import recommendation
import series_imputation
import single_tables
import sparse_forecasts
import table_imputation
import utility
import warm_starts
from context import BenchmarkContext

JOBS = {
    "series-imputation": series_imputation,
    "forecasts": forecasts,
    "sparse-forecasts": sparse_forecasts,
    "purchase-forecasts": purchase_forecasts,
    "single-tables": single_tables,
    "table-imputation": table_imputation,
    "oversampling": oversampling,
    "utility": utility,
    "long-series": long_series,
    "denoising": denoising,
    "anomalies": anomalies,
    "recommendation": recommendation,
    "warm-starts": warm_starts,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--sets", nargs="+", help="only these data sets")
    parser.add_argument("--cache", type=Path, help="caches peers' results in peers/, and our fits in models/")
    parser.add_argument("--max-time", type=float, help="seconds for each of our fits, for a quick trial")
    parser.add_argument(
        "--rectools-python", type=Path, help="the interpreter of an environment with rectools[torch]"
    )
    options = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        context = BenchmarkContext(
            options.data,
            options.cache or Path(temporary_directory),
            options.max_time,
            options.rectools_python,
        )
        for name in options.jobs:
            job = JOBS[name]
            sets = [set_name for set_name in job.SETS if set_name in (options.sets or job.SETS)]
            if rows := [
                {"data": set_name, **row} for set_name in sets for row in job.run_benchmark(context, set_name)
            ]:
                table = pd.DataFrame(rows)
                table = table[sorted(table, key=lambda label: label in ("fit s", "run s"))]
                text = table.to_string(index=False, na_rep="", float_format="{:.4g}".format)
                print(f"## {name}", inspect.getdoc(job), text, sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
