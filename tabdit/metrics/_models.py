"""The tree models that the metrics train, and their input matrices."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_info

_MAX_ABS_FEATURE = 1e30  # small enough that sums fit in float32


def draw_model_seed(rng: np.random.Generator) -> int:
    """Return a seed in the 32-bit range that CatBoost and scikit-learn accept."""
    return int(rng.integers(2**31))


def get_thread_count() -> int:
    """Return the thread limit of this process. CatBoost ignores the one that joblib sets for its workers."""
    return min([cpu_count(), *(pool["num_threads"] for pool in threadpool_info())])


def require_catboost(function_name: str) -> None:
    """Raise ImportError, naming the metric `function_name`, if CatBoost cannot be imported."""
    try:
        import_module("catboost")
    except ImportError as error:
        raise ImportError(
            f"metrics.{function_name} trains a CatBoost model, but catboost cannot be imported ({error}). "
            "tabdit does not install it on Python 3.15 or later, for which it has no build. Evaluate the "
            "sample on Python 3.14, after `pip install catboost` if it is missing there. "
            "metrics.novelty_score, metrics.row_detection_score and tabdit.plot work without CatBoost.",
            name="catboost",
        ) from error


def make_catboost_model(
    rng: np.random.Generator, parameters: Mapping[str, Any], *, is_regression: bool = False
) -> Any:
    """Return an unfitted model that prints nothing and writes no files."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    model_class = CatBoostRegressor if is_regression else CatBoostClassifier
    return model_class(
        random_seed=draw_model_seed(rng),
        thread_count=get_thread_count(),
        logging_level="Silent",
        allow_writing_files=False,
        **parameters,
    )


def is_trainable(features: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether the (samples,) `targets` and any (samples, features) column vary, as CatBoost needs."""
    features = np.nan_to_num(features, nan=np.inf)
    return bool((targets != targets[:1]).any() and (features != features[:1]).any())


def stack_features(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Stack (samples,) `columns` into the (samples, features) float32 matrix that the trees use."""
    return np.column_stack([_to_float32(np.asarray(column, float)) for column in columns])


def _to_float32(values: np.ndarray) -> np.ndarray:
    low = np.fmin.reduce(values, initial=np.inf)
    high = np.fmax.reduce(values, initial=-np.inf)
    # Large values in a narrow range, such as timestamps, would become equal. A relative range below 1e-12
    # is rounding error.
    if 1e-12 * abs(low) < high - low < 1e-3 * abs(low):
        values = values - low
    return values.clip(-_MAX_ABS_FEATURE, _MAX_ABS_FEATURE).astype(np.float32)
