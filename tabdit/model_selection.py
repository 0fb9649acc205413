"""Split a parent and a child table by entity, here or with scikit-learn's splitters."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from tabdit._arguments import Seed, make_random_state
from tabdit._data.aligned import CHILDLESS_COLUMN
from tabdit._data.dtypes import DtypeSpec
from tabdit._data.inputs import LinkedTables, link_tables
from tabdit._data.key_mapping import KeyMapping, restore_parent_keys
from tabdit._data.keys import try_cast_losslessly
from tabdit._data.table_arguments import read_table_arguments

__all__ = ["align", "split_entities"]


def align(child: Any, parent: Any, key: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Expand both tables to the same length, so that scikit-learn can split them as ``X`` and ``y``.

    `fit`, `score` and the scorers of `metrics.make_scorer` take the result, or any rows of it.

    Parameters
    ----------
    child, parent : DataFrame
        The tables.
    key : str, list of str or dict
        The key column that links them, as in `fit`.

    Returns
    -------
    X : DataFrame
        The child rows, then a placeholder row for each parent without children, so that splitters
        assign those parents to folds too. The added column ``__childless__`` marks the placeholders.
        Pass ``groups=X[key]``.
    y : DataFrame
        The parent row of each row of `X`.

    Examples
    --------
    >>> import pandas as pd
    >>> child = pd.DataFrame({"id": [1, 1], "amount": [5, 7]})
    >>> parent = pd.DataFrame({"id": [1, 2], "age": [30, 40]})
    >>> X, y = align(child, parent, "id")
    >>> X["id"].tolist(), y["age"].tolist()
    ([1, 1, 2], [30, 30, 40])
    """
    tables, key_mapping = _read_tables(child, parent, key)
    full_child = tables.full_child
    if tables.full_parent is None:
        raise ValueError("There is no parent table to align. Pass the child table to scikit-learn as it is.")
    if full_child.empty:
        raise ValueError("Table 'child' has no rows, so there is nothing to align. Pass a table with rows.")
    if CHILDLESS_COLUMN in full_child.columns:
        raise ValueError(
            f"Table 'child' has a column {CHILDLESS_COLUMN!r}, so it is aligned already. Pass it to "
            "scikit-learn as it is."
        )
    childless_indices = np.setdiff1d(np.arange(len(tables.keys)), tables.entity_indices)
    entity_indices = np.concatenate([tables.entity_indices, childless_indices])
    # Placeholders copy the first row, because rows of missing values would change the dtypes.
    row_indices = np.pad(np.arange(len(full_child)), (0, len(childless_indices)))
    X = full_child.iloc[row_indices].reset_index(drop=True)
    for label, keys in tables.keys.items():
        cast_keys = try_cast_losslessly(keys, DtypeSpec.from_series(full_child[label]))
        X[label] = cast_keys.iloc[entity_indices].reset_index(drop=True)
    X[CHILDLESS_COLUMN] = np.arange(len(X)) >= len(full_child)
    y = tables.full_parent.iloc[entity_indices].reset_index(drop=True)
    return X, restore_parent_keys(y, key_mapping)


def split_entities(
    child: Any,
    parent: Any = None,
    *,
    key: Any = None,
    test_size: float | int = 0.2,
    random_state: Seed = None,
) -> tuple[pd.DataFrame, ...]:
    """Split tables at random, so that each entity is entirely in the training set or in the test set.

    Parameters
    ----------
    child : DataFrame
        The child table.
    parent : DataFrame, optional
        The parent table. Parents without children are split too.
    key : str, list of str or dict, optional
        The key column that identifies a row's entity, as in `fit`. Without it, each row is an entity.
    test_size : float or int, default=0.2
        The fraction or the number of entities to hold out.
    random_state : int, RandomState, Generator or None, default=None
        The seed.

    Returns
    -------
    tuple of DataFrame
        ``child_train, child_test``, then ``parent_train, parent_test`` if there is a parent table:
        the order of scikit-learn's `train_test_split`. Rows keep their order.

    Examples
    --------
    >>> from tabdit.datasets import make_transactions
    >>> child, parent = make_transactions(50, random_state=0)
    >>> train, test, parent_train, parent_test = split_entities(child, parent, key="client_id")
    >>> len(parent_train), len(parent_test)
    (40, 10)
    """
    tables, key_mapping = _read_tables(child, parent, key)
    entity_indices = np.arange(len(tables.keys))
    rng = make_random_state(random_state)
    try:
        _, test_indices = train_test_split(entity_indices, test_size=test_size, random_state=rng)
    except ValueError as error:
        raise ValueError(
            f"test_size={test_size!r} cannot split the {len(entity_indices):,} entities of these tables. "
            "Pass a fraction between 0 and 1, or a count, that leaves at least one entity in each set."
        ) from error
    is_test = np.isin(entity_indices, test_indices)
    splits = _split_rows(tables.full_child, is_test[tables.entity_indices])
    if tables.full_parent is not None:
        splits += _split_rows(restore_parent_keys(tables.full_parent, key_mapping), is_test)
    return splits


def _read_tables(child: Any, parent: Any, key: Any) -> tuple[LinkedTables, KeyMapping]:
    arguments = read_table_arguments({"child": child}, {"parent": parent}, key)
    child, parent = arguments.tables.values()
    return link_tables(child, parent, arguments.key), arguments.key_mapping


def _split_rows(table: pd.DataFrame, is_test: np.ndarray) -> tuple[pd.DataFrame, ...]:
    return table[~is_test].reset_index(drop=True), table[is_test].reset_index(drop=True)
