import numpy as np
import pandas as pd

from tabdit.metrics._inputs import build_comparison


def test_each_number_in_a_cell_is_compared():
    numbers = np.random.default_rng(0).integers([100, 60], [160, 99], (200, 2))
    real = pd.DataFrame({"pressure": [f"{high}/{low}" for high, low in numbers]})

    comparison = build_comparison(real, real[:50], None, "auto")

    assert [column.name for column in comparison.columns] == ["pressure [1]", "pressure [2]"]
    np.testing.assert_array_equal(comparison.columns[1].values[:200], numbers[:, 1])
