import numpy as np
import pandas as pd
import pytest
import torch

from tabdit._nn.decoder.history import RunningSummary


@pytest.mark.parametrize("chunk_size", [1, 7, 42])
def test_running_summaries_match_pandas_for_any_chunk_size(chunk_size):
    rng = np.random.default_rng(0)
    values = pd.Series(rng.normal(size=42)).mask(rng.random(42) < 0.4)
    chunks = torch.tensor(values.to_numpy(np.float32)).view(1, 1, -1).split(chunk_size, -1)
    summary = RunningSummary(1, 1, torch.device("cpu"))

    results = [summary.update_summaries(chunk.nan_to_num(), ~chunk.isnan()) for chunk in chunks]

    expanding = values.expanding()
    second_last = values.dropna().shift().reindex(values.index).ffill()
    volatility = values.dropna().diff().abs().reindex(values.index).expanding().mean() ** 0.5
    support = expanding.count() / (expanding.count() + 1)
    columns = [values.ffill(), second_last, expanding.mean(), expanding.std(ddof=0), volatility, support]
    expected = pd.concat(columns, axis=1).fillna(0)
    np.testing.assert_allclose(torch.cat(results, 2)[0, 0], expected, atol=1e-3)
