import numpy as np
import pandas as pd
import pytest
import torch

from tabdit._nn.decoder.time_bias import CodeBias
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, TimeGrid

ORIGINS = np.array([[-400], [2_800]])


@pytest.mark.parametrize(
    ("step", "part", "attribute", "cycle_length", "width"),
    [
        (MICROSECONDS_PER_DAY, "weekday", "day_of_week", 7, 1),
        (MICROSECONDS_PER_DAY, "weekday", "day_of_week", 7, 10),
        (MICROSECONDS_PER_DAY, "day", "day", 31, 1),
        (7 * MICROSECONDS_PER_DAY, "month", "month", 12, 1),
        (MICROSECONDS_PER_HOUR, "hour", "hour", 24, 100),
    ],
)
def test_bias_is_the_log_mean_weight_of_the_dates_in_a_range(step, part, attribute, cycle_length, width):
    weights = np.random.default_rng(0).uniform(0.1, 2, (2, cycle_length)).astype(np.float32)
    bias = CodeBias(TimeGrid("us", step), (part,), torch.tensor(ORIGINS), None, [torch.tensor(weights)], None)
    starts = np.arange(40) * width

    actual = bias.compute_range_bias(torch.tensor(starts[None]), torch.tensor([[width]]))

    times = pd.to_datetime(((ORIGINS + np.arange(40 * width)) * step).ravel(), unit="us")
    # A cycle starts with its value on Thursday 1970-01-01.
    slots = (getattr(times, attribute) - getattr(pd.Timestamp(0), attribute)) % cycle_length
    code_weights = np.take_along_axis(weights, slots.to_numpy().reshape(2, -1), axis=1)
    np.testing.assert_allclose(actual.exp(), code_weights.reshape(2, 40, width).mean(axis=2), atol=1e-3)
