"""Concatenate chunks without changing their dtypes."""

import pandas as pd
from pandas.api.types import union_categoricals


def concatenate_series(chunks: list[pd.Series]) -> pd.Series:
    """Concatenate the chunks of one column. Categorical chunks may have different categories."""
    first_chunk = chunks[0]
    if not isinstance(first_chunk.dtype, pd.CategoricalDtype):
        return pd.concat(chunks, ignore_index=True)
    merged = union_categoricals(chunks, ignore_order=True)
    return pd.Series(merged.as_ordered() if first_chunk.dtype.ordered else merged, name=first_chunk.name)


def concatenate_frames(chunks: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate chunks with the same columns into a frame with a RangeIndex."""
    if len(chunks) == 1:
        return chunks[0].reset_index(drop=True)
    labels = chunks[0].columns
    columns = {
        position: concatenate_series([chunk.iloc[:, position] for chunk in chunks])
        for position in range(len(labels))
    }
    index = pd.RangeIndex(sum(map(len, chunks)))
    return pd.DataFrame(columns, index=index, copy=False).set_axis(labels, axis=1)
