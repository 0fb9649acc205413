"""The transformer that removes noise from signals."""

import math
import os
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from time import perf_counter
from typing import Any, Literal, Self

import msgspec
import pandas as pd
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tabdit._arguments import check_count, draw_seed
from tabdit._data.scalars import PackedScalar, pack_scalar
from tabdit._encoding.signals.preparation import prepare_signals
from tabdit._encoding.signals.schema import NOISY_NAME, SignalSchema, unpack_labels
from tabdit._estimators.output_container import SetOutputMixin, convert_output
from tabdit._estimators.parameters import EstimatorParameters, select_privacy_arguments
from tabdit._messages import format_value
from tabdit._nn.denoiser.model import DenoiserModel, DenoiserSpec
from tabdit._nn.device import choose_device
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._persistence import model_file
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._sampling.denoising import WindowedDenoiser
from tabdit._training.denoiser.training import MAX_WINDOW, MIN_WINDOW, make_denoiser_spec, train_denoiser

_MAX_ABS_SNR = 100
_MAX_SAMPLED_CELLS = 2_000_000_000


def _check_snr(snr: Any) -> tuple[float, float]:
    bounds = tuple(snr) if isinstance(snr, tuple | list) else (snr, snr)
    message = f"snr must be a number of decibels or a pair (low, high), not {format_value(snr)}."
    if len(bounds) != 2 or not all(isinstance(bound, Real) for bound in bounds):
        raise TypeError(message)
    if not -_MAX_ABS_SNR <= bounds[0] <= bounds[1] <= _MAX_ABS_SNR:
        raise ValueError(f"{message} It needs -{_MAX_ABS_SNR} <= low <= high <= {_MAX_ABS_SNR}.")
    return float(bounds[0]), float(bounds[1])


def _check_columns(columns: Any) -> list[PackedScalar] | None:
    if columns is None:
        return None
    if not isinstance(columns, list | tuple | pd.Index):
        raise TypeError(f"columns must be a list of column names or None, not {format_value(columns)}.")
    if not len(columns):
        raise ValueError("columns is empty. List the columns to denoise, or pass None to infer them.")
    return [pack_scalar(label) for label in columns]


class _DenoiserParameters(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The arguments that are saved in a model file."""

    max_time: float | None
    max_steps: int | None
    columns: list[PackedScalar] | None
    window: int | None
    snr: tuple[float, float]
    min_entities: int
    verbose: bool | str
    random_state: int | None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> "_DenoiserParameters":
        # The arguments that synthesizers have too follow the same rules.
        shared = EstimatorParameters.from_arguments(
            {"preset": "auto", "column_types": None, "rules": None, **arguments}
        )
        max_steps = arguments["max_steps"]
        if max_steps is not None:
            max_steps = check_count("max_steps", max_steps, min_value=1)
        window = arguments["window"]
        if window is not None:
            window = check_count("window", window, min_value=MIN_WINDOW)
            if window > MAX_WINDOW:
                raise ValueError(f"window must be at most {MAX_WINDOW}, not {window}. Downsample the signal.")
        return cls(
            max_time=shared.max_time,
            max_steps=max_steps,
            columns=_check_columns(arguments["columns"]),
            window=window,
            snr=_check_snr(arguments["snr"]),
            min_entities=shared.min_entities,
            verbose=shared.verbose,
            random_state=shared.random_state,
        )

    def to_arguments(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self) | {"columns": self.columns and unpack_labels(self.columns)}


class _DenoiserHeader(msgspec.Struct, forbid_unknown_fields=True):
    """The contents of a model file, apart from the weights."""

    estimator: str
    parameters: _DenoiserParameters
    schema: SignalSchema
    spec: DenoiserSpec
    history: list[tuple[int, float | None, float | None]]


class Denoiser(SetOutputMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Learn from clean signals to remove noise, drift and artifacts from noisy ones.

    A table has one row per sample and one column per channel, and may hold many series of any lengths.
    `transform` returns the posterior mean of the clean signal, and `sample` draws from the posterior.

    Parameters
    ----------
    max_time : float, optional
        The time limit of the whole fit, in seconds. Training takes at least one step.
    max_steps : int, optional
        The number of training steps, unless `max_time` ends them. None uses 1,000 to 10,000, depending on
        the number of samples.
    columns : list, optional
        The channels: the columns to denoise, at most 128. None uses the numeric columns in which `clean`
        and `noisy` differ, or which `noise` has too. If `noise` has none of them, it uses the float columns.
    window : int, optional
        The context length in samples, from 8 to 4,096. None uses the length of the series, up to 512.
    snr : float or (float, float), default=(-15, 25)
        The range of signal-to-noise ratios, in decibels, at which `fit` adds `noise`. Pairs ignore it.
    min_entities : int, default=5
        A value of the parent table that fewer series have counts as unknown, and is not stored. This does
        not protect the signals, on all of which the weights are trained.
    device : str, default="auto"
        "cpu", "cuda" or "mps". "auto" uses a GPU if one is available.
    verbose : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" shows it in a notebook or a terminal.
    random_state : int, numpy.random.Generator or RandomState, optional
        The seed of the fit, and of each call of `sample` that is not given its own.

    Attributes
    ----------
    columns_ : list
        The channels.
    key_ : hashable, list, dict or None
        The key column or columns, as in `fit`.
    time_ : hashable or None
        The column that orders each series, or None if the row order does.
    has_parent_ : bool
        Whether the fit had a parent table.
    history_ : pandas.DataFrame
        The loss per window during training, on training and on held-out samples.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from tabdit import Denoiser
    >>> clean = pd.DataFrame({"level": np.sin(np.arange(2000) / 5)})
    >>> noisy = clean + np.random.default_rng(0).normal(0, 0.5, clean.shape)
    >>> denoised = Denoiser(max_steps=1, random_state=0).fit(clean, noisy=noisy).transform(noisy)
    >>> bool((denoised - clean)["level"].std() < 0.25)
    True
    """

    _schema: SignalSchema
    _model: DenoiserModel
    _fitted_privacy_arguments: dict[str, Any]
    history_: pd.DataFrame

    def __init__(
        self,
        *,
        max_time: float | None = None,
        max_steps: int | None = None,
        columns: Sequence[Hashable] | None = None,
        window: int | None = None,
        snr: float | tuple[float, float] = (-15, 25),
        min_entities: int = 5,
        device: str = "auto",
        verbose: Literal["auto"] | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self.max_time = max_time
        self.max_steps = max_steps
        self.columns = columns
        self.window = window
        self.snr = snr
        self.min_entities = min_entities
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        clean: Any,
        parent: Any = None,
        *,
        key: Any = None,
        time: Any = "auto",
        noisy: Any = None,
        noise: Any = None,
    ) -> Self:
        """Fit the model to clean signals and either `noisy` or `noise`. If this raises, nothing changes.

        Parameters
        ----------
        clean : DataFrame or path
            One row per sample; missing values and absent rows are allowed. A polars or Arrow table works
            too, as does the path of a CSV or Parquet file.
        parent : DataFrame or path, optional
            One row for each series, with categories and numbers that describe it: its subject or device.
        key : hashable, list or dict, optional
            The column or columns that identify a series, as for `TabDiTSynthesizer`. Without a key, the
            table is one series.
        time : hashable or None, default="auto"
            The column or index level that orders each series, at a regular sampling interval. "auto" uses
            a column of dates or of evenly spaced numbers, if there is one; None uses the row order.
        noisy : DataFrame or path, optional
            The same signals with noise. Rows are paired by key and time, or else by position in the series.
        noise : DataFrame, Series, array or path, optional
            A recording of noise alone, at the signals' sampling rate and in any unit. Excerpts are added to
            `clean` at the levels in `snr`. It has the channels' columns, or one column for all channels.

        Returns
        -------
        self
        """
        start_time = perf_counter()
        parameters = _DenoiserParameters.from_arguments(self.get_params())
        if (noisy is None) == (noise is None):
            raise ValueError(
                "Pass either noisy=, the same signals with noise, or noise=, a recording of noise alone."
            )
        device = choose_device(self.device)
        seed = draw_seed(self.random_state)
        schema, data = prepare_signals(
            clean,
            parent,
            key=key,
            time=time,
            noisy=noisy,
            noise=noise,
            columns=self.columns,
            snr_range=parameters.snr,
            policy=PrivacyPolicy(parameters.min_entities),
        )
        parent_sizes = tuple(column.token_count for column in schema.parent_columns)
        spec = make_denoiser_spec(data.clean, parent_sizes, parameters.window)
        deadline = math.inf if parameters.max_time is None else start_time + parameters.max_time
        with use_torch_defaults():
            model, history = train_denoiser(
                data, spec, parameters.max_steps, device, seed, deadline, parameters.verbose
            )
        return self._set_fitted_state(schema, model, history)

    def transform(self, noisy: Any, parent: Any = None) -> pd.DataFrame:
        """Return the posterior mean of the clean signals, which minimizes the squared error.

        Parameters
        ----------
        noisy : DataFrame or path
            Rows with the key, the time and the channels, in any order. Other columns are passed through.
        parent : DataFrame or path, optional
            The parent rows of these series. Without it, they count as unknown.

        Returns
        -------
        pandas.DataFrame
            A copy with the same index and row order, in which the channels are denoised and their missing
            values filled. An integer channel becomes float unless its rounding error is negligible.
        """
        check_is_fitted(self)
        table = self._schema.encode_table(noisy, parent)
        with use_torch_defaults(), torch.no_grad():
            mean = WindowedDenoiser(self._model, table).compute_mean()
        return convert_output(self._schema.decode_table(table, mean), self._get_output_container())

    def fit_transform(self, clean: Any, parent: Any = None, **fit_arguments: Any) -> pd.DataFrame:
        """Return ``fit(clean, parent, **fit_arguments).transform(clean, parent)``, as a Pipeline expects."""
        return self.fit(clean, parent, **fit_arguments).transform(clean, parent)

    def sample(
        self, noisy: Any, parent: Any = None, *, n_draws: int = 1, random_state: Any = None
    ) -> pd.DataFrame:
        """Draw clean signals from the posterior. Their spread is the uncertainty of `transform`.

        Parameters
        ----------
        noisy, parent
            As in `transform`.
        n_draws : int, default=1
            The number of draws for each series.
        random_state : int, numpy.random.Generator or RandomState, optional
            The seed of this call, which overrides the estimator's.

        Returns
        -------
        pandas.DataFrame
            The columns of `noisy` and the zero-based ``draw``, sorted by draw. Each draw has the rows, the
            row order and the index of `noisy`.
        """
        check_is_fitted(self)
        n_draws = check_count("n_draws", n_draws, min_value=1)
        seed = draw_seed(self.random_state if random_state is None else random_state)
        table = self._schema.encode_table(noisy, parent)
        if "draw" in list(table.table):
            raise ValueError(f"Table {NOISY_NAME!r} has a column 'draw', which the result needs. Rename it.")
        max_draws = max(_MAX_SAMPLED_CELLS // max(table.table.size, 1000), 1)
        check_count("n_draws", n_draws, min_value=1, max_value=max_draws)
        with use_torch_defaults(), torch.no_grad():
            draws = WindowedDenoiser(self._model, table).generate_draws(n_draws, seed)
            frames = [
                self._schema.decode_table(table, values).assign(draw=draw)
                for draw, values in enumerate(draws)
            ]
        return convert_output(pd.concat(frames), self._get_output_container())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which holds no code and no rows, but is not anonymized."""
        check_is_fitted(self)
        header = _DenoiserHeader(
            estimator=type(self).__name__,
            parameters=_DenoiserParameters.from_arguments(self.get_params() | self._fitted_privacy_arguments),
            schema=self._schema,
            spec=self._model.spec,
            history=list(self.history_.itertuples(index=False, name=None)),
        )
        model_file.write_model_file(path, header, self._model.state_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> Self:
        """Load a model that `save` wrote, on any device."""
        with use_torch_defaults():
            header, weights = model_file.read_model_file(path, _DenoiserHeader, cls.__name__)
            model = DenoiserModel(header.spec)
            model.load_state_dict(weights)
            model.to(choose_device(device)).eval()
        estimator = cls(**header.parameters.to_arguments(), device=device)
        return estimator._set_fitted_state(header.schema, model, header.history)

    def _set_fitted_state(self, schema: SignalSchema, model: DenoiserModel, history: Sequence[tuple]) -> Self:
        history_frame = pd.DataFrame(history, columns=["step", "loss", "held_out_loss"])
        # A single update, so that KeyboardInterrupt cannot leave attributes of two different fits.
        self.__dict__.update(
            _schema=schema,
            _model=model,
            _fitted_privacy_arguments=select_privacy_arguments(self.get_params()),
            columns_=unpack_labels([channel.label for channel in schema.channels]),
            key_=schema.get_key(),
            time_=next(iter(unpack_labels(schema.time_labels)), None),
            has_parent_=schema.has_parent,
            history_=history_frame.astype({"loss": float, "held_out_loss": float}),
        )
        return self
