"""Measure the time and memory that a fit takes on large tables.

    python examples/benchmarks/scale.py data/rossmann data/rossmann_full
    python examples/benchmarks/scale.py data/rossmann_full --copies 10
    python examples/benchmarks/scale.py --simulate 20_000_000 --max-time 300

A directory holds child.parquet, parent.parquet and meta.json with an integer "key". It is fitted as
DataFrames. Simulated transactions are fitted from a directory of Parquet files, one for each month.
The default --max-time of 0 measures the preparation and one step of each stage.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from common import get_peak_gigabytes

from tabdit import TabDiTSynthesizer, datasets

CLIENTS_PER_CHUNK = 20_000


def write_transactions(directory: Path, rows: int) -> int:
    """Write at least `rows` transactions, partitioned by month, and return their count."""
    row_count = 0
    parents = []
    while row_count < rows:
        child, parent = datasets.make_transactions(CLIENTS_PER_CHUNK, random_state=len(parents))
        for table in (child, parent):
            table["client_id"] += CLIENTS_PER_CHUNK * len(parents)
        child = child.sort_values("date", kind="stable")
        for month, part in child.groupby(child["date"].dt.month):
            (directory / "child" / f"{month:02}").mkdir(parents=True, exist_ok=True)
            part.to_parquet(directory / "child" / f"{month:02}" / f"{len(parents):03}.parquet", index=False)
        row_count += len(child)
        parents.append(parent)
    pd.concat(parents).to_parquet(directory / "parent.parquet", index=False)
    return row_count


def measure_fit(child: Any, parent: Any, key: str, max_time: float) -> dict[str, Any]:
    start_time = time.process_time()
    syn = TabDiTSynthesizer(max_time=max_time, random_state=0).fit(child, parent, key=key)
    seconds = time.process_time() - start_time
    steps = syn.history_.groupby(["table", "stage"])["step"].max().sum()
    return {"CPU s": seconds, "peak GB": get_peak_gigabytes(), "steps": steps, "rules": len(syn.rules_)}


def measure_frames(directory: Path, copies: int, max_time: float) -> dict[str, Any]:
    key = json.loads((directory / "meta.json").read_text())["key"]
    child, parent = (pd.read_parquet(directory / f"{name}.parquet") for name in ("child", "parent"))
    key_offset = int(parent[key].max())
    child, parent = (
        pd.concat([table.assign(**{key: table[key] + copy * key_offset}) for copy in range(copies)])
        for table in (child, parent)
    )
    size = {"rows": len(child), "frame GB": child.memory_usage(deep=True).sum() / 1e9}
    return {"data": directory.name, **size, **measure_fit(child, parent, key, max_time)}


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a new process, so that its peak memory is separate."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--copies", type=int, default=1, help="of each directory's entities, with new keys")
    parser.add_argument("--simulate", type=int, metavar="ROWS")
    parser.add_argument("--max-time", type=float, default=0)
    options = parser.parse_args()
    results = [
        run_in_subprocess(measure_frames, directory, options.copies, options.max_time)
        for directory in options.directories
    ]
    if options.simulate:
        with tempfile.TemporaryDirectory() as directory:
            rows = run_in_subprocess(write_transactions, Path(directory), options.simulate)
            paths = Path(directory, "child"), Path(directory, "parent.parquet")
            results.append(
                {
                    "data": "Parquet",
                    "rows": rows,
                    **run_in_subprocess(measure_fit, *paths, "client_id", options.max_time),
                }
            )
    print(pd.DataFrame(results).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
