"""Start a fit from the weights of an earlier one, and shorten its schedule.

The schema, the rules and the vocabularies are those of the new data. A weight is copied if its column and
its token exist in both fits, so a value that has lost its support leaves no row in the new model.
"""

import hashlib
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tabdit._config import Config
from tabdit._nn.model import TableModel
from tabdit._schema.schema import Schema
from tabdit._training.auto_config import has_many_series
from tabdit._training.parameter_labels import LabeledParameter, label_parameters
from tabdit._training.trainer import Stage

_STEP_FRACTION = 0.2
_LEARNING_RATE_SCALE = 0.5
# A network with a smaller fraction of copied weights is trained from scratch.
_MIN_COPIED_FRACTION = 0.6
# These share the latent space, so either all are copied or none is.
_LATENT_NETWORKS = frozenset({"encoder", "decoder", "dit"})
# These train in a few steps, and their output classes depend on the data.
_RETRAINED_NETWORKS = frozenset({"length_model", "next_event_model"})
_SIZE_SETTINGS = ("width", "memory", "head_width", "dit_width")
# Up to this many rows, copied weights are worth more than the wider networks that preset="auto" would choose.
_MAX_ROWS_FOR_NARROWER_MODEL = 20_000


@dataclass
class WarmStart:
    """The earlier fit. It is only read."""

    previous_schema: Schema
    previous_models: Any  # a ModuleDict of TableModel, by table name
    schema: Schema

    def adapt_auto_config(self, table_name: str, config: Config, row_count: int) -> Config:
        """Return `config` with the earlier model's architecture, unless `row_count` needs a wider one."""
        if table_name not in self.previous_models:
            return config
        previous_config = self.previous_models[table_name].config
        if previous_config.width < config.width and row_count > _MAX_ROWS_FOR_NARROWER_MODEL:
            return config
        config = replace(config, **{name: getattr(previous_config, name) for name in _SIZE_SETTINGS})
        # The number of categories can fall below the threshold at which a DiT is added, untrained.
        if has_many_series(self.previous_models[table_name].spec) and not previous_config.handover:
            return replace(config, handover=0)
        return config

    def compute_digest(self) -> str:
        digest = hashlib.sha256()
        for tensor in self.previous_models.parameters():
            digest.update(tensor.detach().cpu().numpy().tobytes())
        return digest.hexdigest()

    @torch.no_grad()
    def copy_weights(self, table_name: str, model: TableModel) -> set[Tensor]:
        """Copy the earlier weights into `model`, and return the parameters of the networks that got them."""
        sources = {}
        if table_name in self.previous_models:
            sources = _label_model(self.previous_schema, table_name, self.previous_models[table_name])
        targets = _label_model(self.schema, table_name, model)
        # By network, each parameter, its new value and the number of its entries that are copied.
        updates: dict[Hashable, list[tuple[Tensor, Tensor, int]]] = {}
        for key, target in targets.items():
            if key[0] not in _RETRAINED_NETWORKS:
                network = "decoder" if key[0] in _LATENT_NETWORKS else key[0]
                updates.setdefault(network, []).append(
                    (target.tensor, *_merge_weights(sources.get(key), target))
                )
        copied_parameters = set()
        for network, entries in updates.items():
            copied_count = sum(count for _, _, count in entries)
            if copied_count >= _MIN_COPIED_FRACTION * sum(tensor.numel() for tensor, _, _ in entries):
                copied_parameters |= {tensor.copy_(value) for tensor, value, _ in entries}
            elif network == "decoder":
                warnings.warn(
                    f"warm_start cannot reuse the weights of table {table_name!r}, because its data or the "
                    "preset needs another architecture. That table is trained from scratch.",
                    stacklevel=2,
                )
        return copied_parameters


def shorten_stages(stages: list[Stage], model: TableModel, copied_parameters: set[Tensor]) -> list[Stage]:
    """Return the schedule for a `model` in which `copied_parameters` are already trained."""
    shortened_stages = []
    for stage in stages:
        if not copied_parameters.issuperset(stage.module.parameters()):
            shortened_stages.append(stage)
        # Training on single rows would move the latent space, and make the decoder forget the history.
        elif not (stage.name == "row VAE" and model.decoder.has_series_stage):
            stage.step_count = max(round(_STEP_FRACTION * stage.step_count), 1)
            stage.learning_rate *= _LEARNING_RATE_SCALE
            shortened_stages.append(stage)
    return shortened_stages


def _label_model(
    schema: Schema, table_name: str, model: TableModel
) -> dict[tuple[Hashable, ...], LabeledParameter]:
    table = schema.get_table(table_name)
    return label_parameters(model, table.metadata, schema.get_context_columns(table))


def _merge_weights(source: LabeledParameter | None, target: LabeledParameter) -> tuple[Tensor, int]:
    """Return the value of `target` with the entries that `source` has too, and the number of those."""
    if source is None:
        return target.tensor, 0
    if source.labels is None or target.labels is None:
        is_compatible = source.tensor.shape == target.tensor.shape
        return (source.tensor, source.tensor.numel()) if is_compatible else (target.tensor, 0)
    source_rows = source.tensor.movedim(source.axis, 0).to(target.tensor.device) * (
        source.scale / target.scale
    )
    merged_rows = target.tensor.movedim(target.axis, 0).clone()
    if source_rows.shape[1:] != merged_rows.shape[1:]:
        return target.tensor, 0
    source_indices = {label: index for index, label in enumerate(source.labels)}
    shared_indices = [index for index, label in enumerate(target.labels) if label in source_indices]
    copied_rows = source_rows[[source_indices[target.labels[index]] for index in shared_indices]]
    merged_rows[shared_indices] = copied_rows
    return merged_rows.movedim(0, target.axis), copied_rows.numel()
