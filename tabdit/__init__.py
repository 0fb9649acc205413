"""Synthetic parent and child tables of mixed-type time series."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tabdit import datasets, metrics, model_selection, plot
    from tabdit._config import Config
    from tabdit._data.key_inference import infer_keys
    from tabdit._data.sql.writing import write_database
    from tabdit._estimators.autoregressive import AutoregressiveSynthesizer
    from tabdit._estimators.denoiser import Denoiser
    from tabdit._estimators.loading import load
    from tabdit._estimators.oversampler import Oversampler
    from tabdit._estimators.relational import RelationalSynthesizer
    from tabdit._estimators.synthesizer import TabDiTSynthesizer

__all__ = [
    "AutoregressiveSynthesizer",
    "Config",
    "Denoiser",
    "Oversampler",
    "RelationalSynthesizer",
    "TabDiTSynthesizer",
    "datasets",
    "infer_keys",
    "load",
    "metrics",
    "model_selection",
    "plot",
    "write_database",
]

_LAZY_IMPORTS = {
    "AutoregressiveSynthesizer": "tabdit._estimators.autoregressive",
    "Denoiser": "tabdit._estimators.denoiser",
    "Oversampler": "tabdit._estimators.oversampler",
    "RelationalSynthesizer": "tabdit._estimators.relational",
    "Config": "tabdit._config",
    "TabDiTSynthesizer": "tabdit._estimators.synthesizer",
    "infer_keys": "tabdit._data.key_inference",
    "load": "tabdit._estimators.loading",
    "write_database": "tabdit._data.sql.writing",
}


def __getattr__(name: str) -> Any:
    # Imports are lazy, so that computing metrics does not import torch.
    if name in _LAZY_IMPORTS:
        return getattr(import_module(_LAZY_IMPORTS[name]), name)
    if name in __all__:
        return import_module(f"tabdit.{name}")
    raise AttributeError(f"module 'tabdit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
