"""The `Report` class, and the function that computes one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from tabdit._arguments import Seed
from tabdit.metrics._comparison import HOLDOUT, MAX_NARROW_COLUMNS, REAL, SYNTHETIC, Comparison
from tabdit.metrics._detection import Detection, measure_detection
from tabdit.metrics._efficacy import PredictionProblem
from tabdit.metrics._estimates import Estimate, make_generator
from tabdit.metrics._inputs import MIN_ENTITY_COUNT, ColumnTypes, Table, build_comparison
from tabdit.metrics._models import require_catboost
from tabdit.metrics._novelty import Novelty, measure_novelty
from tabdit.metrics._parent_novelty import ParentNovelty, measure_parent_novelty
from tabdit.metrics._report.discrepancies import find_discrepancies, format_discrepancies
from tabdit.metrics._report.privacy import PrivacyScores, Protection, describe_protection, measure_privacy
from tabdit.metrics._report.rendering import render_page
from tabdit.metrics._report.verdict import Verdict, build_verdict
from tabdit.metrics._row_detection import measure_row_detection

if TYPE_CHECKING:
    from tabdit.metrics._report.figures import Section

_LINE_WIDTH = 100


class _ScoreRow(NamedTuple):
    score: Estimate
    baseline: Estimate  # the score of real data
    description: str


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """The result of `report`. It prints as text, and displays as HTML in a notebook.

    It holds scores and figures, but none of the tables.

    Attributes
    ----------
    clues : DataFrame
        The discrepancies between the synthetic and the real data: the column that each is ``about``, the
        ``finding``, and the detection ``accuracy`` of that statistic alone, in descending order.
    suspected_copies : Index
        The keys of the synthetic entities whose series or parent row probably copies a training entity's.
        Without a key, the labels of such rows. It is empty unless the verdict reports copies.
    """

    clues: pd.DataFrame
    suspected_copies: pd.Index
    _privacy: PrivacyScores
    _protection: Protection | None
    _verdict: Verdict
    _scores: pd.DataFrame
    _score_descriptions: dict[str, str]
    _size_summary: str
    _sections: "list[Section]"
    _shows_real: bool

    @property
    def verdict(self) -> str:
        """A summary of the fidelity, novelty and utility results."""
        return " ".join([self._verdict.headline, *self._verdict.details])

    @property
    def privacy(self) -> pd.DataFrame:
        """The ``score`` and 95% ``margin`` of each privacy test against the holdout; empty without one."""
        return self._privacy.scores.copy()

    def to_frame(self) -> pd.DataFrame:
        """Return each metric's ``score`` and the baseline of ``real`` data, with their 95% margins."""
        return self._scores.copy()

    def save(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML file."""
        Path(path).expanduser().write_text(self._render_html(standalone=True), encoding="utf-8")

    def __repr__(self) -> str:
        legend_lines = [
            "Greater is better. `real` is what real data scores, and a margin is half of a 95% interval."
        ]
        for name, description in self._score_descriptions.items():
            legend_lines.append(fill(f"{name}: {description}", _LINE_WIDTH, subsequent_indent="  "))
        blocks = [fill(self.verdict, _LINE_WIDTH), self._scores.round(2).to_string(), "\n".join(legend_lines)]
        if not self._privacy.scores.empty:
            blocks.append(self._privacy.format_text(_LINE_WIDTH))
        if self._protection:
            blocks.append(self._protection.format_text(_LINE_WIDTH))
        if not self.clues.empty:
            blocks.append(format_discrepancies(self.clues))
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        return self._render_html(standalone=False)

    def _render_html(self, *, standalone: bool) -> str:
        return render_page(
            "report.html.jinja",
            discrepancies=self.clues,
            verdict=self._verdict,
            scores=self._scores,
            score_descriptions=self._score_descriptions,
            size_summary=self._size_summary,
            privacy=self._privacy,
            protection=self._protection,
            sections=self._sections,
            shows_real=self._shows_real,
            standalone=standalone,
        )


def report(
    real: Table,
    synthetic: Table,
    *,
    key: Any = None,
    time: Hashable = "auto",
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
    holdout: Table | None = None,
    target: Hashable = None,
    synthesizer: Any = None,
    show_real: bool = False,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> Report:
    """Evaluate the fidelity, privacy and utility of a sample, and list its discrepancies.

    Parameters
    ----------
    real, synthetic, key, time, parent, synthetic_parent, column_types, random_state
        As for `detection_score`.
    holdout : DataFrame, optional
        A child table of real entities that the generator was not trained on. With it the report tests for
        copied series and membership inference, and `real` must be the training table. Rows of
        `synthetic_parent` that copy `parent` are found without it.
    target : str, optional
        A column to predict, as for `efficacy_score` and, with `holdout`, `attribute_inference_score`.
    synthesizer : estimator, optional
        The fitted synthesizer that drew the sample. The report then shows its privacy ledger, if it has
        one, and the protection of each column.
    show_real : bool, default=False
        Whether to draw individual real series. Such a report must not be shared.

    Returns
    -------
    Report

    Examples
    --------
    >>> import pandas as pd
    >>> real = pd.DataFrame({"height": [150.5, 160.5, 170.5] * 30})
    >>> result = report(real, real + 50, random_state=0)
    >>> result.clues.loc[0, "finding"]
    'typically 210, real 160'
    """
    require_catboost("report")
    from tabdit.metrics._report.figures import render_sections

    protection = describe_protection(synthesizer)
    rng = make_generator(random_state)
    full_data = build_comparison(
        real, synthetic, key, time, parent, synthetic_parent, holdout, column_types=column_types
    )
    data_with_holdout = full_data.drop_holdout_parents()
    data = data_with_holdout.drop_holdout()
    # These two validate `target` and `holdout`, so they precede the slow steps.
    problem = None if target is None else PredictionProblem(data, target, "auto")
    novelty = None if holdout is None else measure_novelty(data_with_holdout, rng)

    detection = measure_detection(data, rng)
    rows = _score_fidelity(data, detection, rng)
    parent_novelty = None if parent is None else measure_parent_novelty(full_data, rng)
    if novelty:
        rows["novelty"] = _score_novelty(data_with_holdout, novelty, parent_novelty, rng)
    if problem:
        rows["efficacy"] = _score_efficacy(problem, target, rng)
    scores = pd.DataFrame(
        [(*row.score, *row.baseline) for row in rows.values()],
        index=pd.Index(rows, name="metric"),
        columns=["score", "margin", "real", "real_margin"],
    )

    discrepancies = find_discrepancies(detection)
    ranked_subjects = [*discrepancies["about"], *detection.importances.index]
    suspected_copies = _list_suspected_copies(full_data, [novelty, parent_novelty])
    return Report(
        discrepancies,
        suspected_copies,
        measure_privacy(None if holdout is None else full_data, target, rng),
        protection,
        build_verdict(detection, novelty, parent_novelty, scores, has_discrepancies=not discrepancies.empty),
        scores,
        {name: row.description for name, row in rows.items()},
        _describe_sizes(data),
        render_sections(data_with_holdout, ranked_subjects, show_real, rng),
        show_real,
    )


def _list_suspected_copies(data: Comparison, results: list[Novelty | ParentNovelty | None]) -> pd.Index:
    assert data.synthetic_keys is not None
    suspected_ids = [entity_id for result in results if result for entity_id in result.suspected_ids]
    return data.synthetic_keys[np.isin(data.entity_ids[data.find_series(SYNTHETIC)], suspected_ids)]


def _measure_baseline(
    measure_score: Callable[[Comparison], Estimate], data: Comparison, side: int, rng: np.random.Generator
) -> Estimate:
    """Return the score of one half of `side` against the remaining real data; NaN if a half is too small."""
    baseline_data = data.make_baseline(side, rng)
    series_counts = np.bincount(baseline_data.sides, baseline_data.lengths > 0, HOLDOUT + 1)
    if series_counts[[side, SYNTHETIC]].min() < MIN_ENTITY_COUNT:
        return Estimate(np.nan, np.nan)
    return measure_score(baseline_data)


def _score_fidelity(data: Comparison, detection: Detection, rng: np.random.Generator) -> dict[str, _ScoreRow]:
    baseline_data = data
    if data.is_wide:
        # Two halves of real data differ in no column, so the narrowest wide table gives the same baseline.
        indices = np.sort(rng.permutation(len(data.columns))[: MAX_NARROW_COLUMNS + 1])
        baseline_data = replace(data, columns=tuple(data.columns[index] for index in indices))
    return {
        "detection": _ScoreRow(
            detection.score,
            _measure_baseline(lambda halves: measure_detection(halves, rng).score, baseline_data, REAL, rng),
            f"Fidelity of the {data.unit_name}: 2 * (1 - detection accuracy), at most 1. It is 1 if a "
            "classifier of real and synthetic data is no better than chance (50%), 0 if it is always right.",
        ),
        "row detection": _ScoreRow(
            measure_row_detection(data, rng),
            _measure_baseline(lambda halves: measure_row_detection(halves, rng), data, REAL, rng),
            "Fidelity of single rows: 1 if a classifier cannot distinguish synthetic from real ones, 0 if it "
            "always can. Real data can score below 1 too, so compare the two values.",
        ),
    }


def _score_novelty(
    data: Comparison, novelty: Novelty, parent_novelty: ParentNovelty | None, rng: np.random.Generator
) -> _ScoreRow:
    if parent_novelty and parent_novelty.status == "synthetic":
        score = min(novelty.score, parent_novelty.score)
        unit_name = "series or parent rows"
    else:
        score = novelty.score
        unit_name = data.unit_name
    return _ScoreRow(
        score,
        _measure_baseline(lambda halves: measure_novelty(halves, rng).score, data, HOLDOUT, rng),
        f"1 if no synthetic {unit_name} copy a member of the training set, 0 if all do.",
    )


def _score_efficacy(problem: PredictionProblem, target: Hashable, rng: np.random.Generator) -> _ScoreRow:
    score_name = "R²" if problem.is_regression else "balanced accuracy"
    return _ScoreRow(
        problem.measure_efficacy(SYNTHETIC, rng),
        problem.measure_efficacy(REAL, rng),
        f"Utility: the {score_name} for `{target}` on real data, of a model trained on the sample.",
    )


def _describe_sizes(data: Comparison) -> str:
    def describe_side(side: int, side_name: str) -> str:
        lengths = data.lengths[data.find_series(side)]
        row_text = f"{lengths.sum():,} {side_name} rows"
        return row_text if data.has_independent_rows else f"{row_text} of {len(lengths):,} entities"

    order_text = "" if data.time_label is None else f", in the order of `{data.time_label}`"
    return f"{describe_side(SYNTHETIC, 'synthetic')} against {describe_side(REAL, 'real')}{order_text}."
