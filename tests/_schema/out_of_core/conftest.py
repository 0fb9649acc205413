import pytest

from tabdit._data import store, subsampling
from tabdit._schema.out_of_core import codec_refinement


@pytest.fixture
def set_memory_limits(monkeypatch):
    """Return a function after whose call tables of more than `rows` rows are processed out of core."""

    def set_limits(rows=1000, block_cells=8000, distinct_count=256):
        monkeypatch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", rows)
        monkeypatch.setattr(store, "MAX_BLOCK_CELLS", block_cells)
        monkeypatch.setattr(codec_refinement, "MAX_DISTINCT_PER_COLUMN", distinct_count)

    return set_limits
