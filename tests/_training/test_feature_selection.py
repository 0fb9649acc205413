import numpy as np
import pytest

from tabdit._training.feature_selection import group_columns


@pytest.mark.parametrize("max_groups", [3, 8, 40])
def test_groups_keep_every_input_and_add_none_to_a_column_without_any(max_groups):
    inputs = np.random.default_rng(0).random((30, 20)) < 0.2
    inputs[:5] = False

    masks, groups = group_columns(inputs, max_groups)

    assert len(masks) <= max_groups
    assert (masks[groups] >= inputs).all()
    assert not masks[groups[:5]].any()


def test_the_most_similar_groups_are_merged():
    inputs = np.array([[1, 1, 0, 0, 0], [1, 1, 1, 0, 0], [0, 0, 0, 1, 1]], bool)

    masks, groups = group_columns(inputs, 2)

    np.testing.assert_array_equal(masks[groups], inputs[[1, 1, 2]])
