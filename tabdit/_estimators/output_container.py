"""scikit-learn's `set_output` for estimators that return tables without being transformers."""

from typing import Any, Literal, Self

import pandas as pd
from sklearn import get_config

_CONTAINERS = ("default", "pandas", "polars")


class SetOutputMixin:
    # `sklearn.base.clone` copies an attribute of this name.
    _sklearn_output_config: dict[str, str]

    def set_output(self, *, transform: Literal["default", "pandas", "polars"] | None = None) -> Self:
        """Choose the type of the tables that this estimator returns.

        Parameters
        ----------
        transform : "default", "pandas" or "polars", optional
            "default" is pandas. It overrides ``sklearn.set_config(transform_output=...)``. None leaves
            the setting unchanged.

        Returns
        -------
        self
        """
        if transform is not None:
            _check_container(transform)
            self._sklearn_output_config = {"transform": transform}
        return self

    def _get_output_container(self) -> str:
        local_config = getattr(self, "_sklearn_output_config", {})
        return _check_container(local_config.get("transform", get_config()["transform_output"]))


def _check_container(container: Any) -> str:
    if not isinstance(container, str) or container not in _CONTAINERS:
        raise ValueError(f"transform must be 'default', 'pandas' or 'polars', not {container!r}.")
    return container


def convert_output(frame: pd.DataFrame, container: str) -> Any:
    """Return `frame` in `container`. polars has no index, so named index levels become columns."""
    if container != "polars":
        return frame
    try:
        import polars
    except ImportError as error:
        raise ImportError("set_output(transform='polars') needs polars. Run: pip install polars") from error
    levels = [name for name in frame.index.names if name is not None and name not in list(frame)]
    return polars.from_pandas(frame.reset_index(levels) if levels else frame)
