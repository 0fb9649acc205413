"""Euclidean nearest-neighbor search in near-linear time.

A large set of points is searched with a forest of k-d trees over random projections. A query is compared with
the points of one leaf in each tree. An equal point is always in that leaf, and a near one in some tree's.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

_MAX_EXHAUSTIVE_POINTS = 6000
_TREE_COUNT = 8
_MAX_LEAF_SIZE = 600
_PROJECTION_COUNT = 24  # per tree
_VARIANCE_SAMPLE_SIZE = 64  # the points of a node from which its split axis is chosen
_DIRECTION_JITTER = 0.05  # gives distinct points of a lattice distinct projections
_BATCH_PAIRS = 1_000_000


class _Split(NamedTuple):
    axis: int
    threshold: float
    lower: "_Node"
    upper: "_Node"


type _Node = _Split | np.ndarray  # a leaf holds the indices of its points


class _Tree(NamedTuple):
    directions: np.ndarray  # (dimensions, projections)
    root: _Node


class PointSearch:
    """An index of (points, dimensions) `points`. Ties between points are broken at random."""

    def __init__(self, points: np.ndarray) -> None:
        rng = np.random.default_rng(0)
        self._order = rng.permutation(len(points))
        self._points = points[self._order]
        self._squared_norms = np.einsum("ij,ij->i", self._points, self._points)
        is_exhaustive = len(points) <= _MAX_EXHAUSTIVE_POINTS
        self._trees = [] if is_exhaustive else [_build_tree(self._points, rng) for _ in range(_TREE_COUNT)]

    def find_neighbors(self, queries: np.ndarray, count: int) -> np.ndarray:
        """Return the (queries, count) indices of the points nearest to (queries, dimensions) `queries`.

        They are in ascending order of distance. With fewer points than `count`, all are returned.
        """
        count = min(count, len(self._points))
        if self._trees:
            results = [self._search_tree(tree, queries, count) for tree in self._trees]
        else:
            results = [self._search_leaf(np.arange(len(self._points)), queries, count)]
        indices, distances = (np.hstack(arrays) for arrays in zip(*results, strict=True))
        index_order = indices.argsort(axis=1)
        indices = np.take_along_axis(indices, index_order, axis=1)
        distances = np.take_along_axis(distances, index_order, axis=1)
        distances[:, 1:][indices[:, 1:] == indices[:, :-1]] = np.inf  # found in several trees
        nearest = distances.argsort(axis=1, kind="stable")[:, :count]
        return self._order[np.take_along_axis(indices, nearest, axis=1)]

    def _search_tree(self, tree: _Tree, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        indices = np.zeros((len(queries), count), int)
        distances = np.zeros((len(queries), count))
        for leaf, rows in _iter_leaves(tree.root, queries @ tree.directions, np.arange(len(queries))):
            indices[rows], distances[rows] = self._search_leaf(leaf, queries[rows], count)
        return indices, distances

    def _search_leaf(
        self, leaf: np.ndarray, queries: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (queries, count) point indices, and their squared distances less the query's norm."""
        scaled_points = -2 * self._points[leaf].T
        indices = np.zeros((len(queries), count), int)
        distances = np.zeros((len(queries), count))
        for batch in gen_batches(len(queries), max(1, _BATCH_PAIRS // len(leaf))):
            batch_distances = queries[batch] @ scaled_points
            batch_distances += self._squared_norms[leaf]
            rows = np.arange(len(batch_distances))
            # For a small count, repeated minima are faster than a partition.
            for rank in range(count):
                nearest = batch_distances.argmin(axis=1)
                indices[batch, rank] = leaf[nearest]
                distances[batch, rank] = batch_distances[rows, nearest]
                batch_distances[rows, nearest] = np.inf
        return indices, distances


def _build_tree(points: np.ndarray, rng: np.random.Generator) -> _Tree:
    # Differences of points follow the directions in which the data varies.
    first, second = points[rng.integers(len(points), size=(2, _PROJECTION_COUNT))]
    directions = (first - second + rng.normal(0, _DIRECTION_JITTER, first.shape)).T
    directions /= np.linalg.norm(directions, axis=0)
    return _Tree(directions, _build_node(points @ directions, np.arange(len(points))))


def _build_node(projections: np.ndarray, indices: np.ndarray) -> _Node:
    """Split the ascending `indices` of (points, projections) at the median of the widest projection."""
    if len(indices) <= _MAX_LEAF_SIZE:
        return indices
    axis = int(projections[indices[:_VARIANCE_SAMPLE_SIZE]].var(axis=0).argmax())
    values = projections[indices, axis]
    middle = len(indices) // 2
    order = values.argpartition([middle - 1, middle])
    threshold = float(values[order[middle - 1 : middle + 1]].mean())
    lower, upper = (_build_node(projections, np.sort(indices[half])) for half in np.split(order, [middle]))
    return _Split(axis, threshold, lower, upper)


def _iter_leaves(
    node: _Node, projections: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each leaf that any of the `rows` of (queries, projections) falls into, with those rows."""
    if not len(rows):
        return
    if not isinstance(node, _Split):
        yield node, rows
        return
    is_lower = projections[rows, node.axis] <= node.threshold
    yield from _iter_leaves(node.lower, projections, rows[is_lower])
    yield from _iter_leaves(node.upper, projections, rows[~is_lower])
