import numpy as np

from tabdit._training.windows import group_windows_by_size, split_into_windows


def test_windows_stay_inside_their_series_and_cover_both_ends():
    lengths = np.array([1, 16, 17, 100_000])

    series, start_positions = split_into_windows(lengths, 16, np.random.default_rng(0))

    assert np.bincount(series).tolist() == [1, 1, 2, 6_250]
    assert [start_positions[series == index].min() for index in range(4)] == [0, 0, 0, 0]
    assert [start_positions[series == index].max() for index in range(4)] == [0, 0, 1, 99_984]


def test_groups_hold_each_window_once_with_little_padding():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 100, 3_000)

    groups = group_windows_by_size(sizes, 512, rng)

    padded_row_counts = [len(group) * sizes[group].max() for group in groups]
    assert sorted(np.concatenate(groups)) == list(range(3_000))
    assert max(padded_row_counts) <= 512
    assert sum(padded_row_counts) < 1.2 * sizes.sum()
