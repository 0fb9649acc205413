"""Shared by the jobs: the data and its splits, a CPU timer, and the cache."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabdit import TabDiTSynthesizer

Row = dict[str, Any]

# The splits and column types of the TabDiff paper. Adult's first rows are its original training set.
_ADULT_TRAINING_ROWS = 32_561
_CODES = {"shoppers": ["OperatingSystems", "Browser", "Region", "TrafficType"]}


class Entities(NamedTuple):
    child: pd.DataFrame
    parent: pd.DataFrame


@dataclass
class SeriesDataset:
    all_entities: Entities
    key: str
    time: str
    target: str | None

    @property
    def has_parent(self) -> bool:
        return self.all_entities.parent.shape[1] > 1

    def select_entities(self, parent: pd.DataFrame) -> Entities:
        child = self.all_entities.child
        return Entities(child[child[self.key].isin(parent[self.key])].reset_index(drop=True), parent)

    def get_train_entities(self) -> Entities:
        return self.select_entities(self.all_entities.parent[len(self.all_entities.parent) // 5 :])

    def get_test_entities(self, max_count: int | None = None) -> Entities:
        return self.select_entities(
            self.all_entities.parent[: len(self.all_entities.parent) // 5][:max_count]
        )

    def mask_target(self, parent: pd.DataFrame) -> pd.DataFrame:
        return parent.assign(**{self.target: np.nan}) if self.target else parent


def time_call[T](function: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    start_time = process_time()
    return function(*arguments, **options), round(process_time() - start_time, 1)


@dataclass
class BenchmarkContext:
    data: Path
    cache: Path
    max_time: float | None
    rectools_python: Path | None = None

    def read_series(self, name: str) -> SeriesDataset:
        """Return the data set with shuffled parents, so that any prefix is a random subset."""
        metadata = self._read_metadata(name)
        path = self.data / name / "parent.parquet"
        child = pd.read_parquet(self.data / name / "child.parquet")
        parent = pd.read_parquet(path) if path.exists() else child[[metadata["key"]]].drop_duplicates()
        parent = parent.sample(frac=1, random_state=0, ignore_index=True)
        return SeriesDataset(Entities(child, parent), metadata["key"], metadata["time"], metadata["target"])

    def read_table(self, name: str) -> tuple[pd.DataFrame, pd.DataFrame, str]:
        """Return the training rows, the test rows and the target. Categories are text, and never missing."""
        table = pd.read_parquet(self.data / name / "table.parquet")
        for label in [*table.select_dtypes(exclude="number"), *_CODES.get(name, [])]:
            table[label] = table[label].map(str, na_action="ignore").fillna("not given")
        if name == "adult":
            train_row_count = _ADULT_TRAINING_ROWS
        else:
            table = table.sample(frac=1, random_state=0)
            train_row_count = len(table) * 9 // 10
        train, test = (
            part.reset_index(drop=True) for part in (table[:train_row_count], table[train_row_count:])
        )
        return train, test, self._read_metadata(name)["target"]

    def run_peer(self, name: str, compute_rows: Callable[[], Iterable[Row]]) -> list[Row]:
        path = self._make_cache_path("peers", f"{name}.json")
        if not path.exists():
            path.write_text(json.dumps(list(compute_rows()), indent=1, default=float))
        return json.loads(path.read_text())

    def fit_model(
        self, name: str, *tables: pd.DataFrame | None, **roles: Any
    ) -> tuple[TabDiTSynthesizer, float]:
        """Return a synthesizer fitted with the default settings, and the seconds of its fit."""
        stem = name if self.max_time is None else f"{name}-{self.max_time:g}s"
        path = self._make_cache_path("models", f"{stem}.tabdit")
        seconds_path = self._make_cache_path("models", f"{stem}.seconds")
        if not (path.exists() and seconds_path.exists()):
            syn = TabDiTSynthesizer(max_time=self.max_time, random_state=0)
            seconds_path.write_text(str(time_call(syn.fit, *tables, **roles)[1]))
            syn.save(path)
        return TabDiTSynthesizer.load(path), float(seconds_path.read_text())

    def fit_series_model(self, name: str) -> tuple[TabDiTSynthesizer, float]:
        data = self.read_series(name)
        child, parent = data.get_train_entities()
        return self.fit_model(name, child, parent if data.has_parent else None, key=data.key, time=data.time)

    def _read_metadata(self, name: str) -> dict[str, Any]:
        return json.loads((self.data / name / "meta.json").read_text())

    def _make_cache_path(self, directory: str, name: str) -> Path:
        (self.cache / directory).mkdir(parents=True, exist_ok=True)
        return self.cache / directory / name
