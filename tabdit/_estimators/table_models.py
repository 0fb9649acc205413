"""The parts of a fitted synthesizer that do not depend on how its tables are related."""

from collections.abc import Mapping, Sequence

import pandas as pd
import torch

from tabdit._config import Config
from tabdit._nn.device import choose_device
from tabdit._nn.model import TableModel
from tabdit._nn.private.model import PrivateTableModel
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._program.model_spec import ModelSpec

_HISTORY_COLUMNS = ["table", "stage", "step", "loss", "held_out_loss"]


def restore_models(
    descriptions: Mapping[str, tuple[ModelSpec, Config]],
    weights: dict[str, torch.Tensor],
    device: str,
    *,
    is_private: bool,
) -> torch.nn.ModuleDict:
    """Return the `TableModel` of each name in a model file."""
    model_type = PrivateTableModel if is_private else TableModel
    with use_torch_defaults():
        models = torch.nn.ModuleDict(
            {name: model_type(spec, config) for name, (spec, config) in descriptions.items()}
        )
        models.load_state_dict(weights)
        return models.to(choose_device(device)).eval()


def make_history_frame(history: Sequence[tuple]) -> pd.DataFrame:
    return pd.DataFrame(history, columns=_HISTORY_COLUMNS).astype({"loss": float, "held_out_loss": float})
