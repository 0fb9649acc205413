"""Select each column's predictors: earlier cells that it often equals, or to which it is nearly linear."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._encoding.cell_conversion import convert_cell
from tabdit._encoding.linear_predictors import LinearFit, estimate_cell_probabilities, fit_linear_predictor
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import UNKNOWN, RowContext, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.executor import ColumnStep
from tabdit._program.expressions import Cell, Coalesce, Constant, Lookup
from tabdit._program.predictors import Predictor
from tabdit._program.rule import find_referenced_cells

_PROBE_ROW_COUNT = 4000
_MIN_ROWS = 30
# The search compares about this many pairs of columns, so that its cost is linear in a wide table's size.
_MAX_COLUMN_PAIRS = 3000
_MIN_SOURCE_COLUMNS = 8
_MAX_GROUPINGS = 150
_MAX_KEY_COLUMNS = 4
_MAX_KEY_VALUES = 16
_MAX_PREDICTORS_PER_KIND = 2
# The decoder's softmax learns equality between columns with fewer values.
_MIN_EQUALITY_VALUES = 8
# Two columns must be equal in this fraction of rows, and this many times as often as by chance.
_MIN_EQUALITY_RATE = 0.05
_MIN_EQUALITY_LIFT = 3
_MIN_EQUALITY_COUNT = 20
# Columns that share only a label such as "unknown" do not have the same codes.
_MIN_EQUAL_VALUES = 4
# With more value and presence fields than this, a column that seldom repeats may get no copy attention.
_MAX_NARROW_TABLE_FIELDS = 24
_REPEAT_RATE_RANGE = (0.02, 0.5)
_MIN_REPEAT_LIFT = 1.5
# A predictor costs about as much in a sparse column as in a dense one, where it affects more rows.
_MIN_REPEAT_COLUMN_DENSITY = 0.2
# In a wider table, the searches for predictors and for clusters would take seconds of any `max_time`.
MAX_SEARCHED_COLUMNS = 250
_MIN_LINEAR_VALUES = 50
_MIN_CORRELATION = 0.5
_FITTED_SOURCE_COUNT = 2
# The minimum gains in nats per row. The decoder's kernel already regresses on the column's latest value and
# on the current row, so those sources must be sharper than the others.
_MIN_LATEST_GAIN = 2.0
_MIN_ROW_GAIN = 1.2
_MIN_GAIN = 0.25
_MIN_TOTAL_GAIN = 30
# A fit for each value of a key always gains a little over one fit for all rows.
_KEYED_GAIN_DISCOUNT = 0.9


class _Grouping(NamedTuple):
    """Disjoint groups of rows, each with one value of `key`. Without a key, one group has all rows."""

    key: Cell | None
    groups: dict[int, np.ndarray]  # by key value, the row indices


class PredictorSearch:
    """Searches a random subset of a table's rows."""

    def __init__(
        self,
        context: RowContext,
        column_metadata: Sequence[ColumnMetadata],
        parent_metadata: Sequence[ColumnMetadata],
        policy: PrivacyPolicy,
    ) -> None:
        self._rows = np.random.default_rng(0).permutation(len(context.row))[:_PROBE_ROW_COUNT]
        self._full_context = context
        self._context = context.select_rows(self._rows)
        self._column_metadata = column_metadata
        self._parent_metadata = parent_metadata
        self._policy = policy
        self._has_history = bool((self._context.previous != UNKNOWN).any())
        nullable_count = np.count_nonzero(~is_finite(self._context.row).all(0))
        self._is_wide = len(column_metadata) + nullable_count > _MAX_NARROW_TABLE_FIELDS

    def find_predictors(
        self, step: ColumnStep, earlier_columns: Sequence[int], privacy_units: np.ndarray
    ) -> tuple[Predictor, ...]:
        """Return the predictors of the column of `step`, without fields. `privacy_units` is (all rows,)."""
        if len(self._column_metadata) > MAX_SEARCHED_COLUMNS:
            return ()
        column = step.column
        metadata = self._column_metadata[column]
        if metadata.kind not in ("category", "number", "duration") or not step.encodings:
            return ()
        cells = self._mask_computed_cells(step)
        value_count = len(pd.unique(cells[is_finite(cells)]))
        if value_count < _MIN_EQUALITY_VALUES:
            return ()

        units = privacy_units[self._rows]
        sources = self._list_sources(column, earlier_columns)
        predictors = list(self._iter_equalities(metadata, cells, units, sources))
        predictors += self._iter_repeats(column, cells, units)
        if metadata.step is not None and value_count >= _MIN_LINEAR_VALUES:
            unequal_cells = cells.copy()
            for predictor in predictors:
                unequal_cells[predictor.expression.evaluate(self._context) == cells] = UNKNOWN
            for predictor in self._iter_linear_predictors(column, unequal_cells, units, sources):
                predictors.append(self._start_trend_at_bound(predictor, column, privacy_units))
        return tuple(self._assign_base(predictor, step, is_finite(cells)) for predictor in predictors)

    def _mask_computed_cells(self, step: ColumnStep) -> np.ndarray:
        """Return the (probe rows,) cells of `step`, with UNKNOWN where one of its rules computes them."""
        cells = self._context.row[:, step.column].copy()
        for rule in step.rules:
            if rule.base is not None:
                cells[is_finite(rule.base.evaluate(self._context))] = UNKNOWN
            elif rule.low is not None and rule.low == rule.high:
                cells[rule.low.evaluate(self._context) == cells] = UNKNOWN
        return cells

    def _assign_base(self, predictor: Predictor, step: ColumnStep, is_modeled: np.ndarray) -> Predictor:
        """Apply `predictor` to the encoding that most of its rows in the (probe rows,) mask use."""
        bases = [encoding.base for encoding in step.encodings]
        encoding_indices = np.argmax([is_finite(base.evaluate(self._context)) for base in bases], axis=0)
        is_predicted = is_modeled & is_finite(predictor.expression.evaluate(self._context))
        return replace(
            predictor, base=bases[np.bincount(encoding_indices[is_predicted], minlength=1).argmax()]
        )

    def _get_metadata(self, cell: Cell) -> ColumnMetadata:
        return (self._parent_metadata if cell.source == "parent" else self._column_metadata)[cell.column]

    def _list_sources(self, column: int, earlier_columns: Sequence[int]) -> list[Cell]:
        """Return the other columns' cells that precede `column`, from the nearest columns of a wide table."""
        column_count = len(self._column_metadata)
        max_count = max(_MAX_COLUMN_PAIRS // column_count, _MIN_SOURCE_COLUMNS)

        def select_nearest(columns: Sequence[int]) -> list[int]:
            return sorted(columns, key=lambda other: abs(other - column))[:max_count]

        sources = [Cell(other) for other in select_nearest(earlier_columns)]
        sources += [Cell(other, "parent") for other in range(len(self._parent_metadata))][: 4 * max_count]
        if self._has_history:
            sources += [Cell(other, "latest") for other in select_nearest(range(column_count))[1:]]
        return sources

    def _iter_equalities(
        self, metadata: ColumnMetadata, cells: np.ndarray, units: np.ndarray, sources: Sequence[Cell]
    ) -> Iterator[Predictor]:
        """Yield the sources that equal most of the (rows,) `cells` that no earlier result equals."""
        frequencies = pd.Series(cells[is_finite(cells)]).value_counts(normalize=True)
        candidates = []
        for source in sources:
            expression = convert_cell(source, self._get_metadata(source), metadata)
            if expression is not None:
                predictions = expression.evaluate(self._context)
                if _has_excess_equality(cells, predictions, is_ordered=metadata.kind != "category"):
                    chance_rates = frequencies.reindex(predictions, fill_value=0).to_numpy()
                    candidates.append((expression, predictions, chance_rates))

        is_pending = is_finite(cells)
        for _ in range(_MAX_PREDICTORS_PER_KIND):
            results = []
            for expression, predictions, chance_rates in candidates:
                is_comparable = is_pending & is_finite(predictions)
                is_equal = is_comparable & (predictions == cells)
                # A frequent value, such as 0, can coincide through any dependence. The softmax learns that.
                is_evidence = is_comparable & (chance_rates < 1 / _MIN_EQUALITY_LIFT**2)
                min_count = max(
                    _MIN_EQUALITY_COUNT,
                    _MIN_EQUALITY_RATE * is_evidence.sum(),
                    _MIN_EQUALITY_LIFT * chance_rates[is_evidence].sum(),
                )
                is_match = is_equal & is_evidence
                if is_match.sum() >= min_count and self._policy.has_support(units[is_match]):
                    excess_count = is_equal.sum() - chance_rates[is_comparable & ~is_equal].sum()
                    odds = max(excess_count, 1) / (np.count_nonzero(is_comparable & ~is_equal) + 1)
                    results.append((is_equal, Predictor(expression, round(float(np.log(odds)), 1))))
            if not results:
                return
            is_equal, predictor = max(results, key=lambda result: result[0].sum())
            is_pending &= ~is_equal
            yield predictor

    def _iter_repeats(self, column: int, cells: np.ndarray, units: np.ndarray) -> Iterator[Predictor]:
        """In a wide table, yield the column's latest value if the (rows,) `cells` sometimes repeat it."""
        if not self._is_wide or is_finite(cells).mean() < _MIN_REPEAT_COLUMN_DENSITY:
            return
        latest = Cell(column, "latest")
        latest_cells = latest.evaluate(self._context)
        is_comparable = is_finite(cells) & is_finite(latest_cells)
        is_repeat = is_comparable & (cells == latest_cells)
        if is_repeat.sum() < _MIN_EQUALITY_COUNT or not self._policy.has_support(units[is_repeat]):
            return
        rate = is_repeat.sum() / is_comparable.sum()
        chance_rate = (pd.Series(cells[is_comparable]).value_counts(normalize=True) ** 2).sum()
        if max(_REPEAT_RATE_RANGE[0], _MIN_REPEAT_LIFT * chance_rate) <= rate <= _REPEAT_RATE_RANGE[1]:
            # The other components give some of the repeats.
            yield Predictor(latest, round(float(np.log((rate - chance_rate) / 2 / (1 - rate))), 1))

    def _iter_linear_predictors(
        self, column: int, cells: np.ndarray, units: np.ndarray, sources: Sequence[Cell]
    ) -> Iterator[Predictor]:
        """Yield the linear predictors that most raise the likelihood of the finite (rows,) `cells`."""
        latest = Cell(column, "latest")
        numeric_sources = [source for source in sources if self._get_metadata(source).step is not None]
        if self._has_history:
            numeric_sources.append(latest)
        if not numeric_sources:
            return
        source_cells = np.array([source.evaluate(self._context) for source in numeric_sources])
        source_ranks = _compute_ranks(source_cells)

        options: list[tuple[Cell | None, Cell, dict[int, LinearFit]]] = []
        for key, groups in self._iter_groupings(latest, is_finite(cells), sources):
            fits_by_form: dict[tuple[Cell, bool], dict[int, LinearFit]] = {}
            for key_value, rows in groups.items():
                correlations = _compute_correlations(source_ranks[:, rows], _compute_ranks(cells[None, rows]))
                indices = set(np.argsort(-correlations, kind="stable")[:_FITTED_SOURCE_COUNT].tolist())
                if self._has_history:
                    indices.add(len(numeric_sources) - 1)
                selected = [index for index in sorted(indices) if correlations[index] >= _MIN_CORRELATION]
                group_sources = {numeric_sources[index]: source_cells[index] for index in selected}
                for source, fit in self._fit_group(latest, cells, units, rows, group_sources):
                    fits_by_form.setdefault((source, fit.is_relative), {})[key_value] = fit
            options += [(key, source, fits) for (source, _), fits in fits_by_form.items()]

        is_pending = np.ones(len(cells), bool)
        for _ in range(_MAX_PREDICTORS_PER_KIND):
            gains = [
                sum(fit.compute_gain(is_pending) for fit in fits.values())
                * (_KEYED_GAIN_DISCOUNT if key else 1)
                for key, _, fits in options
            ]
            if not gains or max(gains) < _MIN_TOTAL_GAIN:
                return
            key, source, fits = options.pop(int(np.argmax(gains)))
            for fit in fits.values():
                is_pending[fit.rows[fit.row_gains > 0]] = False
            yield LinearFit.build_predictor(source, key, fits)

    def _iter_groupings(
        self, latest: Cell, is_selected: np.ndarray, sources: Sequence[Cell]
    ) -> Iterator[_Grouping]:
        """Yield all selected rows, those without an earlier value, and those of each value of a category."""
        rows = np.flatnonzero(is_selected)
        if len(rows) < _MIN_ROWS:
            return
        yield _Grouping(None, {0: rows})
        first_rows = rows[latest.evaluate(self._context)[rows] == UNKNOWN]
        if _MIN_ROWS <= len(first_rows) < len(rows):
            yield _Grouping(latest, {UNKNOWN: first_rows})
        key_count = np.clip(_MAX_GROUPINGS // len(self._column_metadata), 1, _MAX_KEY_COLUMNS)
        for key in sources:
            if key.source == "latest" or key_count == 0:
                continue
            key_cells = key.evaluate(self._context)[rows]
            values, counts = np.unique(key_cells, return_counts=True)
            values = values[counts >= _MIN_ROWS]
            is_discrete = self._get_metadata(key).kind == "category" or len(counts) <= _MAX_KEY_VALUES
            if is_discrete and len(counts) > 1 and 0 < len(values) <= _MAX_KEY_VALUES:
                key_count -= 1
                yield _Grouping(key, {value: rows[key_cells == value] for value in values.tolist()})

    def _fit_group(
        self,
        latest: Cell,
        cells: np.ndarray,
        units: np.ndarray,
        rows: np.ndarray,
        sources: dict[Cell, np.ndarray],
    ) -> Iterator[tuple[Cell, LinearFit]]:
        """Yield the fits on `rows` that beat the decoder's kernel. The other arrays cover all probe rows."""
        if not sources:
            return
        probabilities = np.zeros(len(cells))
        probabilities[rows] = estimate_cell_probabilities(cells[rows])
        step = self._column_metadata[latest.column].step
        assert step is not None
        fits = []
        for source, source_cells in sources.items():
            fit_rows = rows[is_finite(source_cells[rows])]
            source_step = self._get_metadata(source).step
            assert source_step is not None
            for is_relative in (False, True):
                fit = fit_linear_predictor(
                    source_cells, cells, probabilities, fit_rows, float(source_step / step), is_relative
                )
                # A relation that holds for few privacy units would release their own ratio or difference.
                if fit and fit.compute_shared_gain(units, self._policy.min_support) >= _MIN_TOTAL_GAIN:
                    fits.append((source, fit))

        kernel_fits = [fit for source, fit in fits if source == latest or source.source == "row"]
        kernel_gain = max([0, *(fit.row_gains.sum() / len(rows) for fit in kernel_fits)])
        for source, fit in fits:
            if source == latest:
                min_gain = _MIN_LATEST_GAIN
            else:
                min_gain = _MIN_ROW_GAIN if source.source == "row" else kernel_gain + _MIN_GAIN
            if fit.row_gains.mean() >= min_gain:
                yield source, fit

    def _start_trend_at_bound(self, predictor: Predictor, column: int, units: np.ndarray) -> Predictor:
        """If most series start beyond one privacy bound, predict that bound for their first value.

        Such values are not trained on. A sampled trend would start anywhere, and soon reach the other bound.
        """
        if find_referenced_cells(predictor.expression) != {Cell(column, "latest")}:
            return predictor
        has_value = is_finite(self._full_context.row[:, column])
        cells = self._full_context.row[has_value, column]
        first_cells = cells[self._full_context.latest[has_value, column] == UNKNOWN]
        low, high = self._policy.estimate_bounds(cells, units[has_value])
        for bound, is_beyond in ((low, first_cells <= low), (high, first_cells >= high)):
            if is_beyond.sum() > len(first_cells) / 2:
                start = Lookup(Cell(column, "latest"), (UNKNOWN,), (bound,))
                return replace(predictor, expression=Coalesce(predictor.expression, start))
        return predictor


def allocate_predictor_fields(
    predictors: Sequence[Predictor], add_field: Callable[[], int]
) -> tuple[Predictor, ...]:
    return tuple(
        replace(
            predictor, field=add_field(), base_field=None if predictor.base == Constant(0) else add_field()
        )
        for predictor in predictors
    )


def _has_excess_equality(cells: np.ndarray, predictions: np.ndarray, *, is_ordered: bool) -> bool:
    """Return whether the (rows,) arrays agree on several values, and more often than correlation explains."""
    is_comparable = is_finite(cells) & is_finite(predictions)
    equal_cells = cells[is_comparable & (cells == predictions)]
    if len(equal_cells) < _MIN_EQUALITY_COUNT or len(pd.unique(equal_cells)) < _MIN_EQUAL_VALUES:
        return False
    if not is_ordered:
        return True
    # The most frequent of the equal values may be a point mass of both columns.
    equal_count = len(equal_cells) - np.unique(equal_cells, return_counts=True)[1].max()
    adjacent_count = np.count_nonzero(is_comparable & (np.abs(cells - predictions) == 1))
    return bool(equal_count >= _MIN_EQUALITY_LIFT * adjacent_count / 2)


def _compute_ranks(cells: np.ndarray) -> np.ndarray:
    """Return the quantile ranks of (columns, rows) `cells` in each column, and NaN where not finite."""
    return pd.DataFrame(np.where(is_finite(cells), cells, np.nan).T).rank(pct=True).to_numpy().T


def _compute_correlations(source_ranks: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the absolute correlations of (sources, rows) `source_ranks` with the (1, rows) `ranks`."""
    has_value = ~np.isnan(source_ranks)
    counts = has_value.sum(1, keepdims=True)
    values = np.where(has_value, [source_ranks, np.broadcast_to(ranks, source_ranks.shape)], 0)
    left, right = (values - values.sum(2, keepdims=True) / counts.clip(min=1)) * has_value
    norms = np.sqrt((left**2).sum(1) * (right**2).sum(1))
    return np.abs((left * right).sum(1)) / (norms + 1e-12) * (counts[:, 0] >= _MIN_ROWS)
