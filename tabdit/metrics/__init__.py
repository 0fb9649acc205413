"""Fidelity, utility and privacy scores for any generator's output, and a report. Needs no torch."""

from tabdit.metrics._privacy_scores import (
    attribute_inference_score,
    dcr_score,
    membership_score,
    novelty_score,
)
from tabdit.metrics._relational.report import RelationalReport, relational_report
from tabdit.metrics._report.report import Report, report
from tabdit.metrics._scorer import make_scorer
from tabdit.metrics._scores import (
    detection_accuracy,
    detection_score,
    efficacy_score,
    row_detection_score,
)

__all__ = [
    "RelationalReport",
    "Report",
    "attribute_inference_score",
    "dcr_score",
    "detection_accuracy",
    "detection_score",
    "efficacy_score",
    "make_scorer",
    "membership_score",
    "novelty_score",
    "relational_report",
    "report",
    "row_detection_score",
]
