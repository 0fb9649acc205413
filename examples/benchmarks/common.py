"""Shared by the benchmarks: the train/test split, the result cache, and table formatting."""

import json
import resource
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

TABDIT_MAX_TIME = 300
DELTA = 1e-6


@dataclass
class Split:
    """Four fifths of the entities for training, and one fifth for testing."""

    key: str
    time: str | None
    train: pd.DataFrame
    test: pd.DataFrame
    train_parent: pd.DataFrame  # the parent rows of `train`; only keys if the set has no parent table
    test_parent: pd.DataFrame
    has_parent: bool

    @classmethod
    def read(cls, directory: Path, seed: int) -> Self:
        metadata = json.loads((directory / "meta.json").read_text())
        key = metadata["key"]
        child = pd.read_parquet(directory / "child.parquet")
        has_parent = (directory / "parent.parquet").exists()
        parent = (
            pd.read_parquet(directory / "parent.parquet") if has_parent else child[[key]].drop_duplicates()
        )
        is_test = np.random.default_rng(seed).permutation(len(parent)) < len(parent) // 5
        train_parent = parent[~is_test]
        test_parent = parent[is_test]
        train, test = (child[child[key].isin(rows[key])] for rows in (train_parent, test_parent))
        return cls(key, metadata["time"], train, test, train_parent, test_parent, has_parent)


def split_single_table(directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return four fifths of the rows for training, and one fifth for testing."""
    table = pd.read_parquet(directory / "table.parquet")
    is_test = np.random.default_rng(0).permutation(len(table)) < len(table) // 5
    return table[~is_test], table[is_test]


def get_private_fit_directory(cache: Path, directory: Path, epsilon: float, system: str) -> Path:
    return cache / f"private-{directory.name}-{epsilon:g}-{system}"


def get_fit_directory(cache: Path, directory: Path, seed: int, generator: str, seconds: float | None) -> Path:
    """Return the cache directory of one fit, which benchmarks share."""
    return cache / f"{directory.name}-{seed}-{generator}-{seconds or 0:g}"


def run_cached(
    directory: Path | None, name: str, measure: Callable[[], dict[str, float]]
) -> dict[str, float]:
    """Return the result in `directory`, or call `measure` and store it there."""
    if directory is None:
        return measure()
    path = directory / f"{name}.json"
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def get_peak_gigabytes() -> float:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9


def format_mean_and_std(values: pd.Series) -> str:
    return f"{values.mean():.1f}" + (f" ± {values.std():.1f}" if len(values) > 1 else "")


def print_markdown(table: pd.DataFrame) -> None:
    table = table.fillna("").reset_index()
    for row in (table.columns, ["---"] * table.shape[1], *table.to_numpy()):
        print("|", " | ".join(map(str, row)), "|")
