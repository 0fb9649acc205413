import numpy as np

from tabdit._privacy.streaming import SupportCounter, TopKByEntity


def test_support_counter_returns_each_new_unit_until_min_support():
    counter = SupportCounter(2)

    first_rows = counter.add_rows(["a", "b"], np.array([0, 0, -1, 1]), np.array([0, 0, 1, 1]), 10)
    second_rows = counter.add_rows(["b", "a"], np.array([0, 1, 1, 1]), np.array([1, 0, 2, 3]), 10)

    assert first_rows.tolist() == [0, 3]
    assert second_rows.tolist() == [2]
    assert counter.supported_value_count == 1
    assert counter.is_complete


def test_support_counter_ignores_values_beyond_max_value_count():
    counter = SupportCounter(1)
    assert counter.add_rows(["a", "b", "c"], np.arange(3), np.arange(3), 2).tolist() == [0, 1]
    assert len(counter) == 2
    assert not counter.is_complete


def test_top_k_keeps_one_row_per_privacy_unit_across_chunks():
    top_k = TopKByEntity(2)
    top_k.add_rows(np.array([9, 8, 1, 5]), np.array([0, 0, 1, 2]), np.arange(4))
    assert top_k.row_indices.tolist() == [0, 3]
    top_k.add_rows(np.array([7, 20, 2]), np.array([1, 0, 3]), np.arange(4, 7))
    assert top_k.row_indices.tolist() == [5, 4]
