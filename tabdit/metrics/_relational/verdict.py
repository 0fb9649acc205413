"""Summarize the scores of a database in sentences."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from tabdit._messages import format_count
from tabdit.metrics._detection import Detection
from tabdit.metrics._report.report import Report
from tabdit.metrics._report.verdict import Rating, Verdict, rate_fidelity

_RATINGS: list[Rating] = ["poor", "fair", "good"]


class _TableRating(NamedTuple):
    rating: Rating
    score: float
    headline: str
    subject: str


def build_relational_verdict(
    integrity: pd.DataFrame,
    cardinality: pd.DataFrame,
    detections: Mapping[str, Detection],
    discrepancies: Mapping[str, pd.DataFrame],
    reports: Mapping[str, Report],
) -> Verdict:
    """The headline is that of any key violation, or else of the table with the lowest fidelity."""
    candidates: list[_TableRating] = []
    for name, detection in detections.items():
        rating, headline = rate_fidelity(detection, not discrepancies[name].empty)
        candidates.append(
            _TableRating(rating, detection.score.value, headline, f"`{name}` with its children")
        )
    for name, report in reports.items():
        score = report.to_frame().loc["detection", "score"]
        candidates.append(_TableRating(report._verdict.rating, score, report._verdict.headline, f"`{name}`"))

    details = []
    rating = "fair"
    headline = "Inconclusive: no table could be tested for fidelity."
    if candidates:
        rating, _, headline, subject = min(
            candidates, key=lambda entry: (_RATINGS.index(entry.rating), entry.score)
        )
        details.append(f"That is the lowest rating of any table, and concerns {subject}.")
    if violation_count := int(integrity["violations"].sum()):
        worst = integrity.loc[integrity["violations"].idxmax()]
        details.insert(0, headline)
        rating = "poor"
        headline = (
            f"The sample has {format_count(violation_count, 'key violation')}, most of them in "
            f"`{worst['key']}` of `{worst['table']}`."
        )
    elif not integrity.empty:
        details.append("All primary keys are unique, and no foreign key is dangling.")
    if not cardinality.empty:
        details.append(f"The mean cardinality score is {cardinality['score'].mean():.2f}, where 1 is best.")
    if detections:
        accuracies = (
            f"{detection.accuracy.value:.0%} for `{name}`" for name, detection in detections.items()
        )
        details.append(
            f"With aggregated children, the detection accuracy is {', '.join(accuracies)}; chance is 50%."
        )
    details.append("Copies of real rows would pass as real: novelty was not measured.")
    return Verdict(rating, headline, details)
