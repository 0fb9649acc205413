"""Validate the estimator's arguments, and convert them to and from their model file representation."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from tabdit._arguments import check_count
from tabdit._config import Config
from tabdit._data.scalars import PackedScalar, pack_scalar, unpack_scalar
from tabdit._rules import is_rule_list
from tabdit._schema.inference import validate_column_types

# joblib counts a negative n_jobs back from the number of cores.
_MIN_N_JOBS = -(2**16)
DEFAULT_DELTA = 1e-6
# Beyond these limits the accountants lose their precision.
_EPSILON_RANGE = (0.05, 1e6)
_MIN_DELTA = 1e-12


def _check_optional_nonnegative(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number or None, not {value!r}.")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}.")
    return float(value)


def _check_epsilon(epsilon: Any) -> float | None:
    value = _check_optional_nonnegative("epsilon", epsilon)
    min_epsilon, max_epsilon = _EPSILON_RANGE
    if value is not None and not min_epsilon <= value <= max_epsilon:
        raise ValueError(
            f"epsilon must be from {min_epsilon:g} to {max_epsilon:,.0f}, not {epsilon}. Values from 1 to "
            "10 are usual, and None fits without differential privacy."
        )
    return value


def _check_delta(delta: Any) -> float:
    if isinstance(delta, bool) or not isinstance(delta, Real):
        raise TypeError(f"delta must be a number, not {delta!r}.")
    if not _MIN_DELTA <= float(delta) < 1:
        raise ValueError(
            f"delta must be at least {_MIN_DELTA:g} and less than 1, not {delta}. Choose it well below "
            "one over the number of entities."
        )
    return float(delta)


def _check_preset(preset: Any) -> Config | None:
    """Return the configuration that `preset` names, or None for "auto"."""
    if isinstance(preset, Config):
        return preset
    message = "preset must be 'auto', 'paper' or a tabdit.Config"
    if not isinstance(preset, str):
        raise TypeError(
            f"{message}, not of type {type(preset).__name__}. If that is a table, pass it to fit."
        )
    if preset not in ("auto", "paper"):
        raise ValueError(f"{message}, not {preset!r}.")
    return Config.paper() if preset == "paper" else None


def check_n_jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and check_count("n_jobs", n_jobs, min_value=_MIN_N_JOBS) == 0:
        raise ValueError("n_jobs must not be 0. Pass None for one process, or -1 for one on each core.")
    return n_jobs


class EstimatorParameters(Struct, frozen=True, forbid_unknown_fields=True):
    """The arguments that are saved in a model file. Machine-specific ones, such as `device`, are not."""

    preset: Config | None
    max_time: float | None
    guidance: float | None
    sampling_steps: int | None
    min_entities: int
    column_types: tuple[tuple[PackedScalar, str], ...] | None
    rules: str | list[str] | None
    verbose: bool | str
    random_state: int | None
    epsilon: float | None = None
    delta: float = DEFAULT_DELTA
    warm_start: bool = False

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> "EstimatorParameters":
        """Validate the result of `get_params`. Estimators without a DiT omit its sampling arguments."""
        preset = _check_preset(arguments["preset"])
        column_types = validate_column_types(arguments["column_types"])
        packed_types = tuple((pack_scalar(label), kind) for label, kind in column_types.items())
        verbose = arguments["verbose"]
        if verbose != "auto" and not isinstance(verbose, Integral):
            raise ValueError(f"verbose must be 'auto', True or False, not {verbose!r}.")
        sampling_steps = arguments.get("sampling_steps")
        if sampling_steps is not None:
            sampling_steps = check_count("sampling_steps", sampling_steps, min_value=1)
        warm_start = arguments.get("warm_start", False)
        if warm_start not in (True, False):
            raise ValueError(f"warm_start must be True or False, not {warm_start!r}.")
        rules = arguments["rules"]
        random_state = arguments.get("random_state")
        return cls(
            preset=preset,
            warm_start=bool(warm_start),
            max_time=_check_optional_nonnegative("max_time", arguments.get("max_time")),
            guidance=_check_optional_nonnegative("guidance", arguments.get("guidance")),
            sampling_steps=sampling_steps,
            min_entities=check_count("min_entities", arguments["min_entities"], min_value=1),
            column_types=None if arguments["column_types"] is None else packed_types,
            rules=list(rules) if is_rule_list(rules) else rules,
            verbose=verbose if verbose == "auto" else bool(verbose),
            random_state=int(random_state) if isinstance(random_state, Integral) else None,
            epsilon=_check_epsilon(arguments.get("epsilon")),
            delta=_check_delta(arguments.get("delta", DEFAULT_DELTA)),
        )

    def to_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of the estimator's constructor."""
        arguments = asdict(self)
        if self.preset is None:
            arguments["preset"] = "auto"
        elif self.preset == Config.paper():
            arguments["preset"] = "paper"
        if self.column_types is not None:
            arguments["column_types"] = {unpack_scalar(label): kind for label, kind in self.column_types}
        return arguments


def select_privacy_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that state a fit's protection, which a later `set_params` must not change."""
    return {name: arguments[name] for name in ("min_entities", "epsilon", "delta") if name in arguments}
