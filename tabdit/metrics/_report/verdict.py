"""Summarize the scores in sentences."""

from typing import Literal, NamedTuple

import pandas as pd

from tabdit.metrics._detection import Detection
from tabdit.metrics._novelty import MIN_COPY_FRACTION, Novelty
from tabdit.metrics._parent_novelty import ParentNovelty

_MODERATE_ACCURACY = 0.65
_HIGH_ACCURACY = 0.85
_MAX_CONCLUSIVE_MARGIN = 0.1  # of the accuracy; beyond it, a non-significant result is inconclusive
_MIN_REPORTED_DETECTION_LIMIT = 0.05  # the fraction of copies that could go undetected
_MAX_IMPORTANT_SUBJECTS = 3

_PARENT_STATUS_SENTENCES = {
    "real": "The sample's parent rows are the real ones, under their real keys: only the series are "
    "synthetic. That suits an evaluation; to share a data set, sample new parents too.",
    "holdout_keys": "The sample has the keys of `holdout`. If it was drawn for those entities, its parent "
    "rows are the real ones, and only the series are synthetic.",
    "no_columns": "The parent table has only keys and identifiers, which were not checked for copies.",
}

type Rating = Literal["good", "fair", "poor"]


class Verdict(NamedTuple):
    rating: Rating
    headline: str
    details: list[str]


def build_verdict(
    detection: Detection,
    novelty: Novelty | None,
    parent_novelty: ParentNovelty | None,
    scores: pd.DataFrame,
    *,
    has_discrepancies: bool,
) -> Verdict:
    unit = detection.data.unit_name
    rating, headline = rate_fidelity(detection, has_discrepancies)
    details = [
        f"The detection accuracy is {detection.accuracy.value:.0%}: a classifier labeled that fraction of "
        f"the {unit} correctly as real or synthetic, where chance is 50%. That is a detection score of "
        f"{detection.score.value:.2f}, on a scale from 0 (always correct) to 1 (no better than chance)."
    ]
    if detection.is_significant:
        importances = detection.importances
        subjects = importances.index[importances >= importances.max() / 4][:_MAX_IMPORTANT_SUBJECTS]
        details.append(f"The classifier relied most on {', '.join(subjects)}.")

    if copy_headline := _describe_copies(novelty, parent_novelty, unit):
        details[:0] = ["`report.suspected_copies` lists the closest matches.", headline]
        rating = "poor"
        headline = copy_headline
    details += _describe_copy_checks(novelty, parent_novelty, unit)

    if "efficacy" in scores.index:
        score, baseline = scores.loc["efficacy", ["score", "real"]]
        details.append(
            f"Utility: predicting the target on real data, a model trained on the sample scores {score:.2f}, "
            f"and one trained on real data {baseline:.2f} (1 is perfect)."
        )
    return Verdict(rating, headline, details)


def rate_fidelity(detection: Detection, has_discrepancies: bool) -> tuple[Rating, str]:
    """Return the rating and the headline for the detection accuracy."""
    accuracy, margin = detection.accuracy
    unit = detection.data.unit_name
    if detection.is_significant and accuracy >= _HIGH_ACCURACY:
        return "poor", f"Low fidelity: the synthetic {unit} are easy to distinguish from real ones."
    if detection.is_significant and accuracy >= _MODERATE_ACCURACY:
        return "fair", f"Moderate fidelity: the synthetic {unit} can often be distinguished from real ones."
    if detection.is_significant or has_discrepancies:
        return "good", f"High fidelity: the synthetic {unit} are close to real ones, with small differences."
    if margin > _MAX_CONCLUSIVE_MARGIN:
        return (
            "fair",
            f"Inconclusive: no difference was found, but so few {unit} would show only a large one.",
        )
    return "good", f"High fidelity: the synthetic {unit} could not be distinguished from real ones."


def _describe_copies(novelty: Novelty | None, parent_novelty: ParentNovelty | None, unit: str) -> str | None:
    """Return the headline for a sample with copies, or None if none were found."""
    findings = []
    if novelty and novelty.has_copies:
        fraction = 1 - novelty.score.value
        quantity = f"About {fraction:.0%}" if fraction >= MIN_COPY_FRACTION else "Fewer than 1%"
        findings.append(f"{quantity} of the synthetic {unit} copy training data.")
    if parent_novelty and parent_novelty.has_copies:
        fraction = 1 - parent_novelty.score.value
        qualifier = "" if fraction >= 0.995 else " or more"
        findings.append(
            f"About {fraction:.0%}{qualifier} of the synthetic parent rows copy real parent rows, exactly or "
            "with small changes."
        )
    return " ".join([*findings, "Do not share them."]) if findings else None


def _describe_copy_checks(
    novelty: Novelty | None, parent_novelty: ParentNovelty | None, unit: str
) -> list[str]:
    """Return sentences on the checks that found no copies or could not run."""
    sentences = []
    scores_without_copies = {}
    if novelty is None:
        sentences.append(
            f"Copies of real {unit} would pass as real, and novelty was not measured: that needs `holdout`."
        )
    elif not novelty.has_copies:
        scores_without_copies[unit] = novelty.score
    if parent_novelty and parent_novelty.status != "synthetic":
        sentences.append(_PARENT_STATUS_SENTENCES[parent_novelty.status])
    elif parent_novelty and not parent_novelty.has_copies:
        scores_without_copies["parent rows"] = parent_novelty.score

    if len(scores_without_copies) == (2 if parent_novelty else 1):
        scope = f", in the {unit} or the parent rows" if parent_novelty else ""
        sentences.append(
            f"There is no sign that training data was copied{scope}. That is no guarantee against "
            "membership inference."
        )
    else:
        sentences += [
            f"No copies were found among the {noun}. That is no guarantee against membership inference."
            for noun in scores_without_copies
        ]
    for noun, score in scores_without_copies.items():
        detection_limit = min(1, 1 - score.value + score.margin)
        if detection_limit >= _MIN_REPORTED_DETECTION_LIMIT:
            sentences.append(
                f"With these tables, copies in up to {detection_limit:.0%} of the {noun} could go undetected."
            )
    return sentences
