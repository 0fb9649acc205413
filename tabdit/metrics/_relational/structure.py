"""Scores that depend only on keys: referential integrity and cardinality."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from tabdit._data.database import Database
from tabdit._data.database_schema import ForeignKey
from tabdit._data.inputs import select_columns
from tabdit._data.key_matching import DANGLING_REFERENCE, NULL_REFERENCE, factorize_rows

_CARDINALITY_STATISTICS = ["mean", "childless", "null"]


def _format_labels(labels: list[Hashable]) -> str:
    return ", ".join(map(str, labels))


def _compute_mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def _find_invalid_primary_keys(database: Database, table_name: str) -> np.ndarray:
    """Return the (rows,) mask of keys that are missing or repeat an earlier row's."""
    keys = select_columns(database.tables[table_name], database.schema.get_primary_key(table_name))
    codes = factorize_rows(keys, table_name)
    return (codes < 0) | pd.Index(codes).duplicated()


def measure_integrity(real: Database, synthetic: Database) -> pd.DataFrame:
    """Return a row for each primary key, whose `parent` is empty, and for each foreign key."""
    schema = real.schema
    rows = []

    def add_row(names: tuple[str, str, str], is_invalid: np.ndarray, is_invalid_real: np.ndarray) -> None:
        score = 1 - is_invalid.sum() / max(len(is_invalid), 1)
        rows.append((*names, score, int(is_invalid.sum()), int(is_invalid_real.sum())))

    for name in schema.table_names:
        if labels := schema.get_primary_key(name):
            masks = (_find_invalid_primary_keys(database, name) for database in (synthetic, real))
            add_row((name, _format_labels(labels), ""), *masks)
        for key in schema.get_foreign_keys(name):
            masks = (database.parent_indices[key] == DANGLING_REFERENCE for database in (synthetic, real))
            add_row((name, _format_labels(key.columns), key.parent), *masks)
    return pd.DataFrame(rows, columns=["table", "key", "parent", "score", "violations", "real_violations"])


def _summarize_cardinality(database: Database, key: ForeignKey) -> list[float]:
    counts = database.count_children(key)
    return list(map(_compute_mean, [counts, counts == 0, database.parent_indices[key] == NULL_REFERENCE]))


def measure_cardinality(real: Database, synthetic: Database) -> pd.DataFrame:
    """Return a row for each foreign key. The score is 0 if only one side has parent rows."""
    rows = []
    for key in real.schema.foreign_keys:
        counts = [database.count_children(key) for database in (real, synthetic)]
        if all(map(len, counts)):
            with np.errstate(all="ignore"):  # the p-value of a single row is undefined
                score = 1 - float(ks_2samp(*counts, method="asymp").statistic)
        else:
            score = float(not any(map(len, counts)))
        statistics = [*_summarize_cardinality(synthetic, key), *_summarize_cardinality(real, key)]
        rows.append((key.table, _format_labels(key.columns), key.parent, score, *statistics))
    real_names = [f"real_{name}" for name in _CARDINALITY_STATISTICS]
    return pd.DataFrame(
        rows, columns=["table", "key", "parent", "score", *_CARDINALITY_STATISTICS, *real_names]
    )
