import numpy as np
from scipy.spatial import KDTree

from tabdit.metrics._point_search import PointSearch


def test_small_search_is_exact():
    points, queries = np.random.default_rng(0).normal(size=(2, 500, 5))
    expected = KDTree(points).query(queries, 4)[1]
    np.testing.assert_array_equal(PointSearch(points).find_neighbors(queries, 4), expected)


def test_large_search_finds_exact_and_noisy_copies():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(20_000, 30))
    search = PointSearch(points)
    neighbors = search.find_neighbors(points[:1000], 3)
    assert neighbors[:, 0].tolist() == list(range(1000))
    assert np.diff(np.sort(neighbors)).all()
    noisy_copies = points[:1000] + rng.normal(0, 0.2, (1000, 30))
    assert np.mean(search.find_neighbors(noisy_copies, 1)[:, 0] == np.arange(1000)) > 0.99
