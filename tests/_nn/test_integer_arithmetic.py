import numpy as np
import pytest
import torch

from tabdit._nn.integer_arithmetic import apply_integer_function
from tabdit._program.time_grid import convert_days_to_months


def test_months_match_the_numpy_calendar():
    days = np.arange(-800, 800, 7)

    months = apply_integer_function(convert_days_to_months, torch.tensor(days))

    np.testing.assert_array_equal(months, days.astype("datetime64[D]").astype("datetime64[M]").astype(int))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_tuple_of_results_is_stacked_on_the_device_of_the_arguments(device):
    values = torch.arange(3, device=device)

    result = apply_integer_function(lambda left, right: (left + right, left // 2), values, values)

    assert result.shape == (2, 3)
    assert result.device.type == device
