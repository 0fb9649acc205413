"""Decide whether `warm_start` may continue a fitted model."""

from typing import Any

from tabdit._encoding.parents import format_labels
from tabdit._schema.schema import Schema

_RESTART_HINT = "To fit from scratch, pass warm_start=False."


def check_warm_start_privacy(estimator: Any, fitted_min_entities: int) -> None:
    """Raise if the weights of the fitted `estimator` cannot have the guarantee that its parameters state."""
    if estimator.epsilon is not None or estimator.privacy_ledger_ is not None:
        raise ValueError(
            "warm_start cannot continue a fit with epsilon, or add epsilon to a fitted model: the weights "
            f"would depend on two fits, which one privacy budget does not cover. {_RESTART_HINT}"
        )
    if estimator.min_entities > fitted_min_entities:
        raise ValueError(
            f"warm_start cannot raise min_entities from {fitted_min_entities} to {estimator.min_entities}, "
            f"because the weights were trained on values that fewer entities have. {_RESTART_HINT}"
        )


def check_same_tables(previous_schema: Schema, schema: Schema) -> None:
    """Raise unless both fits have the same key and the same columns, in any order."""
    if previous_schema.child.key_labels != schema.child.key_labels:
        raise ValueError(
            f"warm_start needs the key of the fitted model, {previous_schema.child.key_labels}, but this fit "
            f"has {schema.child.key_labels}. Pass the same key=. {_RESTART_HINT}"
        )
    for previous_table, table in zip(previous_schema.tables, schema.tables, strict=True):
        previous_labels = previous_table.user_labels
        labels = table.user_labels
        differences = {
            "lacks": [label for label in previous_labels if label not in labels],
            "adds": [label for label in labels if label not in previous_labels],
        }
        if clauses := [f"{verb} {format_labels(found)}" for verb, found in differences.items() if found]:
            raise ValueError(
                f"warm_start needs the columns of the fitted model, but table {table.name!r} "
                f"{' and '.join(clauses)}. Pass the same columns. {_RESTART_HINT}"
            )
    if previous_schema.child.time_label != schema.child.time_label:
        raise ValueError(
            f"warm_start needs the time column of the fitted model, {previous_schema.child.time_label!r}, "
            f"but this fit has {schema.child.time_label!r}. Pass the same time=. {_RESTART_HINT}"
        )
