"""One fit, or one timed sample, of one generator. `peers.py` runs each in a process of its own.

A generator's library is imported only by its own process, so that the peak memory is its own.
"""

import argparse
import json
import pickle
from functools import partialmethod
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import Split, get_peak_gigabytes


class TabditGenerator:
    def __init__(self, name: str, fit_directory: Path) -> None:
        import tabdit

        self.estimator = tabdit.TabDiTSynthesizer if name == "tabdit" else tabdit.AutoregressiveSynthesizer
        self.path = fit_directory / "model.tabdit"

    def fit(self, data: Split, seconds: float | None) -> None:
        self.model: Any = self.estimator(max_time=seconds, verbose=False, random_state=0)
        self.model.fit(data.train, data.train_parent if data.has_parent else None, key=data.key)

    def save(self) -> None:
        self.model.save(self.path)

    def load(self) -> None:
        self.model = self.estimator.load(self.path)

    def sample(self, parents: pd.DataFrame) -> pd.DataFrame:
        return self.model.sample(parents)


class ArgnGenerator:
    """MOSTLY AI's TabularARGN. As "argn-gaps" it encodes each date as a delta from the previous row."""

    def __init__(self, name: str, fit_directory: Path) -> None:
        from mostlyai.engine import TabularARGN

        self.estimator = TabularARGN
        self.fit_directory = fit_directory
        self.uses_time_deltas = name == "argn-gaps"

    def fit(self, data: Split, seconds: float | None, **options: Any) -> None:
        self.model: Any = self.estimator(
            max_training_time=seconds and seconds / 60,
            tgt_context_key=data.key,
            tgt_encoding_types={data.time: "TABULAR_DATETIME_RELATIVE"} if self.uses_time_deltas else None,
            ctx_data=data.train_parent.reset_index(drop=True),
            ctx_primary_key=data.key,
            workspace_dir=self.fit_directory.resolve() / "workspace",
            random_state=0,
            **options,
        )
        self.model.fit(data.train.reset_index(drop=True))

    def save(self) -> None:
        (self.fit_directory / "model.pickle").write_bytes(pickle.dumps(self.model))

    def load(self) -> None:
        self.model = pickle.loads((self.fit_directory / "model.pickle").read_bytes())

    def sample(self, parents: pd.DataFrame) -> pd.DataFrame:
        # Its last step is an unstable sort by key, which would shuffle every series.
        with patch.object(
            pd.DataFrame, "sort_values", partialmethod(pd.DataFrame.sort_values, kind="stable")
        ):
            return self.model.sample(ctx_data=parents.reset_index(drop=True))


GENERATORS = {
    "tabdit": TabditGenerator,
    "baseline": TabditGenerator,
    "argn": ArgnGenerator,
    "argn-gaps": ArgnGenerator,
}


def make_parents(data: Split, rows: int) -> pd.DataFrame:
    """Return test parents, repeated with new keys until real ones would have about `rows` rows."""
    parent_count = max(round(rows * len(data.train_parent) / len(data.train)), 1)
    parents = data.test_parent.iloc[np.arange(parent_count) % len(data.test_parent)]
    return parents.assign(**{data.key: pd.Series(range(parent_count)).astype(parents[data.key].dtype).array})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=GENERATORS)
    parser.add_argument("directory", type=Path)
    parser.add_argument("seed", type=int)
    parser.add_argument("fit_directory", type=Path, help="stores the model, its sample and the results")
    parser.add_argument("--seconds", type=float, help="the time limit of the fit")
    parser.add_argument("--rows", type=int, help="time a sample of this size from the stored model")
    options = parser.parse_args()
    data = Split.read(options.directory, options.seed)
    fit_directory = options.fit_directory
    fit_directory.mkdir(parents=True, exist_ok=True)
    generator = GENERATORS[options.name](options.name, fit_directory)
    if options.rows:
        generator.load()
        parents = make_parents(data, options.rows)
        start_time = perf_counter()
        rows = len(generator.sample(parents))
        name = f"rows-{options.rows}"
        results = {"rows/s": rows / (perf_counter() - start_time)}
    else:
        start_time = perf_counter()
        generator.fit(data, options.seconds)
        name = "fit"
        results = {"fit s": perf_counter() - start_time}
        generator.sample(data.test_parent).to_parquet(fit_directory / "sample.parquet")
        generator.save()
    (fit_directory / f"{name}.json").write_text(json.dumps(results | {"peak GB": get_peak_gigabytes()}))


if __name__ == "__main__":
    main()
