"""The privacy section of a report: the scores against the holdout, and what the synthesizer protects."""

from collections.abc import Hashable
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabdit.metrics._attribute_inference import measure_attribute_inference
from tabdit.metrics._comparison import REAL, SYNTHETIC, Comparison
from tabdit.metrics._estimates import Estimate
from tabdit.metrics._membership import measure_dcr, measure_membership, measure_with_parents

_SCORE_DESCRIPTIONS = {
    "membership": "1 if the sample does not show which real entities were in the training set, 0 if it shows "
    "all: 1 - max(0, 2 * AUC - 1) of a membership inference test.",
    "distance to closest record": "1 if the real record closest to a synthetic one is a training record no "
    "more often than chance, 0 if it always is. Any bias toward the training set counts, not only copies.",
}


class PrivacyScores(NamedTuple):
    scores: pd.DataFrame  # `score` and `margin` by metric; no rows without a holdout
    descriptions: dict[str, str]
    notes: list[str]

    def format_text(self, line_width: int) -> str:
        lines = ["Privacy, measured against the holdout:", self.scores.round(2).to_string()]
        for name, description in self.descriptions.items():
            lines.append(fill(f"{name}: {description}", line_width, subsequent_indent="  "))
        return "\n".join([*lines, *(fill(note, line_width) for note in self.notes)])


class Protection(NamedTuple):
    """What a fitted synthesizer states about itself, which no score verifies."""

    guarantee: str
    ledger: pd.DataFrame | None
    columns: pd.DataFrame  # table, column, type, protection and details

    def format_text(self, line_width: int) -> str:
        lines = [fill(self.guarantee, line_width)]
        if self.ledger is not None:
            lines.append(self.ledger.drop(columns="details", errors="ignore").to_string(index=False))
        return "\n".join(lines)


def measure_privacy(data: Comparison | None, target: Hashable, rng: np.random.Generator) -> PrivacyScores:
    """Score `data`, which is None without a holdout."""
    estimates: dict[str, Estimate] = {}
    descriptions = {}
    notes = []
    if data is None:
        notes.append("Membership inference and copies of series were not tested: that needs `holdout`.")
    else:
        descriptions.update(_SCORE_DESCRIPTIONS)
        estimates.update(
            zip(descriptions, measure_with_parents([measure_membership, measure_dcr], data, rng), strict=True)
        )
        if _is_sampled_for_training_parents(data):
            notes.append(
                "The sample was drawn for the training parents, whose series it resembles by design. That "
                "lowers these scores without any copying. To share data, sample new parents too."
            )
        if target is not None:
            try:
                estimates["attribute inference"] = measure_attribute_inference(data, target, rng)
            except ValueError as error:
                notes.append(f"Attribute inference was not tested. {error}")
            else:
                descriptions["attribute inference"] = (
                    f"1 if the sample discloses `{target}` of training entities no better than that of "
                    "held-out ones, 0 if it discloses it exactly."
                )
    index = pd.Index(estimates, name="metric")
    scores = pd.DataFrame(list(estimates.values()), index, ["score", "margin"], dtype=float)
    return PrivacyScores(scores, descriptions, notes)


def _is_sampled_for_training_parents(data: Comparison) -> bool:
    if not data.parent_columns or data.has_synthetic_parents:
        return False
    data = data.drop_empty_series()
    return bool(np.isin(*(data.entity_ids[data.find_series(side)] for side in (SYNTHETIC, REAL))).any())


def describe_protection(synthesizer: Any) -> Protection | None:
    """Read a fitted synthesizer's `summary()`, `min_entities` and `privacy_ledger_`. None gives None."""
    if synthesizer is None:
        return None
    if not all(hasattr(synthesizer, name) for name in ("summary", "min_entities")):
        raise TypeError(
            f"synthesizer must be a fitted tabdit synthesizer, not {type(synthesizer).__name__}. "
            "Omit it for another generator's sample."
        )
    columns = synthesizer.summary()
    ledger = getattr(synthesizer, "privacy_ledger_", None)
    min_entities = synthesizer._fitted_privacy_arguments["min_entities"]
    protections = [
        _describe_column(column["type"], column.get("role") == "public", min_entities, ledger is not None)
        for _, column in columns.iterrows()
    ]
    columns = columns[["table", "column", "type", "details"]].assign(protection=protections)
    if ledger is None:
        guarantee = (
            "The model was fitted without differential privacy, so there is no mathematical guarantee. "
            "Cells that the caller passes and constraints take precedence over the bounds on extreme values."
        )
        return Protection(guarantee, None, columns)
    guarantee = (
        f"The model was fitted with differential privacy. Its ledger adds up to ε = "
        f"{ledger['epsilon'].sum():.4g} and δ = {ledger['delta'].sum():.3g} for each entity with all its "
        "rows. That covers the model file and its samples, but neither real rows that are passed to the "
        "model nor this report, which is computed from the real tables."
    )
    return Protection(guarantee, ledger.copy(), columns)


def _describe_column(kind: str, is_public: bool, min_entities: int, is_private: bool) -> str:
    if is_public:
        return "Not protected: the table is public."
    if kind == "not modeled":
        return "Values are not stored."
    if kind in ("key", "foreign key"):
        return "Training keys are not stored."
    if kind == "identifier":
        return "Values are replaced with surrogates."
    if is_private:
        return "Differential privacy."
    if min_entities == 1:
        return "Rare and extreme values are not protected: min_entities is 1."
    if kind == "category":
        return f"Values that fewer than {min_entities} entities have are not stored or sampled."
    return f"Bounded to the range that {min_entities} entities reach."
