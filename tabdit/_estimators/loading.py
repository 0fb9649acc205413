"""Open the model file of any estimator."""

import os
from typing import Any

from tabdit._estimators.autoregressive import AutoregressiveSynthesizer
from tabdit._estimators.denoiser import Denoiser
from tabdit._estimators.relational import RelationalSynthesizer
from tabdit._estimators.synthesizer import TabDiTSynthesizer
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._persistence.model_file import read_estimator_name

_ESTIMATOR_TYPES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (TabDiTSynthesizer, AutoregressiveSynthesizer, RelationalSynthesizer, Denoiser)
}


def load(path: str | os.PathLike[str], *, device: str = "auto") -> Any:
    """Load a file that an estimator's `save` or ``tabdit fit`` wrote.

    Parameters
    ----------
    path : str or path
    device : str, default="auto"
        "cpu", "cuda" or "mps". "auto" uses a GPU if one is available.

    Returns
    -------
    TabDiTSynthesizer, AutoregressiveSynthesizer, RelationalSynthesizer or Denoiser
        A fitted estimator of the class that was saved.
    """
    with use_torch_defaults():
        name = read_estimator_name(path)
    if name not in _ESTIMATOR_TYPES:
        raise ValueError(
            f"{os.fspath(path)!r} holds a fitted {name}, which is not a class of tabdit. "
            f"Open it with {name}.load."
        )
    return _ESTIMATOR_TYPES[name].load(path, device=device)
