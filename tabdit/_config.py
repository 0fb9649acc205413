"""The hyperparameters of a model."""

import math
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from numbers import Real
from typing import Any, Literal, NamedTuple, get_args, get_origin

_MIN_WINDOW = 4


class _Range(NamedTuple):
    """The valid values of a numeric field. A field without one in its metadata must be positive."""

    description: str
    contains: Callable[[float], bool]


_POSITIVE = _Range("finite and greater than 0", lambda value: 0 < value < math.inf)
_NON_NEGATIVE = _Range("finite and at least 0", lambda value: 0 <= value < math.inf)
_UNIT_INTERVAL = _Range("from 0 to 1", lambda value: 0 <= value <= 1)
_DROPOUT_RATE = _Range("at least 0 and less than 1", lambda value: 0 <= value < 1)


@dataclass(frozen=True)
class Config:
    """The architecture and training hyperparameters of a model, for `TabDiTSynthesizer(preset=...)`.

    Where a parameter has two options, the first is the default and the second is the paper's, which
    `Config.paper` uses throughout. They can be mixed.

    A Config is used unchanged for both tables. Its defaults suit a large table of many series.
    ``preset="auto"`` starts from them, adapts sizes and rates to each table, and omits the DiT
    (``handover=0``) for independent rows, parent tables, fewer than ten series, and series with a column
    of 1,024 to 16,384 categories but no dense one.

    Parameters
    ----------
    width : int
        The hidden size of the decoder.
    memory : int
        The LSTM size: the hidden size of the decoder's recurrent layer.
    head_width : int
        The hidden size of each cell's output head.
    window : int
        The context length in rows: of the copy mechanism, of the DiT, and of a forecast's history.
    dropout, cell_dropout, parent_dropout : float
        The dropout rates of the decoder's per-row features, of its per-cell features, and of the parent's
        columns. Forecasts keep the first two active (Monte Carlo dropout), which widens their spread.
    latent_size : int
        The dimension of a row's latent vector.
    beta : float
        The weight of the KL term in the row VAE's loss.
    handover : float
        The flow end time, from 0 (noise) to 1 (a clean latent): the DiT integrates the flow up to it, and
        the decoder is conditioned on the result. At 0 there is no latent and no diffusion.
    dit_width, dit_layers, dit_heads : int
        The hidden size, depth and attention heads of the DiT.
    condition_dropout : float
        The probability that the DiT trains without the parent, which classifier-free guidance needs.
    sampling_steps : int
        The number of solver steps from noise to `handover`.
    dense_channels : bool
        Whether a second DiT generates the values of dense numeric columns, such as signals, given the other
        columns. The columns are selected from the data. It needs ``handover > 0`` and the recurrent decoder.
    foresight : bool
        Whether to train the masked imputer, the network that conditions on observed cells. Without it, a fit
        is about a fifth shorter, and `impute`, `forecast` and `where=` raise an error.
    batch_rows : int
        The batch size, in rows.
    learning_rate : float
        The peak learning rate.
    decay_epochs : float, optional
        The time constant, in epochs, of the weight decay of the matrices that Muon trains. Smaller values
        regularize more, and make the series more alike. None uses 6 to 18, depending on the table's size,
        and 6 for the masked imputer.
    training_length : float
        A multiplier on the number of training steps, which is derived from the size of the data.
    guidance : float
        The scale of classifier-free guidance on the parent; 1 disables it.
    numbers : {"exact", "digits"}
        A number is encoded as a bin and all remaining digits, or as a sign, a magnitude and four digits.
    dates : {"gaps", "calendar"}
        A time is encoded as a delta from the previous row, or as a year, a month, a day and so on.
    encoder : {"coarse", "transformer"}
        The row VAE's encoder is a small MLP, or two transformers.
    decoder : {"recurrent", "transformer"}
        The decoder samples from the latents, the parent and the previous rows, or takes the most likely
        tokens from one latent row alone. The transformer's hidden size is `width`; it needs ``handover=1``.
    recall : bool
        Whether the recurrent decoder has a copy mechanism, which repeats cells of earlier rows, and a
        periodic hazard model, which repeats the intervals between their times.
    dit : {"compact", "original"}
        The DiT has rotary position embeddings and a coarse encoding of the parent, or is that of Peebles and
        Xie with a transformer encoder for the parent.
    diffusion : {"flow", "ddpm"}
        Flow matching, or noise prediction over `diffusion_steps` steps, which needs ``handover=1``.
    lengths : {"classes", "padding"}
        A length class is sampled first, or all series are padded to one length with end-of-series rows.
    optimizer : {"muon", "adamw"}
        The optimizer of the hidden matrices. AdamW has a weight decay of 0.05 and ignores `decay_epochs`.
    vae_layers, vae_heads : int
        The depth and attention heads of each transformer over a row's tokens.
    min_beta : float
        With the transformer decoder, `beta` weights the mean KL divergence per latent dimension against the
        mean loss per token, and decays to `min_beta` as the reconstruction stops improving.
    diffusion_steps : int
        The number of DDPM time steps.
    vae_steps, dit_steps : int, optional
        The training steps of these two stages. None derives them from the size of the data.
    dit_batch : int, optional
        The DiT's batch size, in series. None uses `batch_rows` rows.
    dit_learning_rate : float, optional
        The DiT's peak learning rate. None uses `learning_rate`.

    Examples
    --------
    >>> from tabdit import Config, TabDiTSynthesizer
    >>> syn = TabDiTSynthesizer(Config(training_length=3))
    >>> from dataclasses import replace
    >>> syn = TabDiTSynthesizer(replace(Config.paper(), dit_width=96, dit_layers=2))
    """

    width: int = 128
    memory: int = 192
    head_width: int = 96
    window: int = 128
    dropout: float = field(default=0.1, metadata={"range": _DROPOUT_RATE})
    cell_dropout: float = field(default=0.15, metadata={"range": _DROPOUT_RATE})
    parent_dropout: float = field(default=0.05, metadata={"range": _DROPOUT_RATE})
    latent_size: int = 8
    beta: float = 0.4
    handover: float = field(default=0.5, metadata={"range": _UNIT_INTERVAL})
    dit_width: int = 96
    dit_layers: int = 2
    dit_heads: int = 4
    condition_dropout: float = field(default=0.1, metadata={"range": _DROPOUT_RATE})
    sampling_steps: int = 3
    foresight: bool = True
    batch_rows: int = 1024
    learning_rate: float = 3e-3
    decay_epochs: float | None = None
    training_length: float = 1.0
    guidance: float = field(default=1.0, metadata={"range": _NON_NEGATIVE})
    numbers: Literal["exact", "digits"] = "exact"
    dates: Literal["gaps", "calendar"] = "gaps"
    encoder: Literal["coarse", "transformer"] = "coarse"
    decoder: Literal["recurrent", "transformer"] = "recurrent"
    recall: bool = True
    dit: Literal["compact", "original"] = "compact"
    diffusion: Literal["flow", "ddpm"] = "flow"
    lengths: Literal["classes", "padding"] = "classes"
    optimizer: Literal["muon", "adamw"] = "muon"
    vae_layers: int = 3
    vae_heads: int = 8
    min_beta: float = 0.05
    diffusion_steps: int = 200
    vae_steps: int | None = None
    dit_steps: int | None = None
    dit_batch: int | None = None
    dit_learning_rate: float | None = None
    dense_channels: bool = True

    @classmethod
    def paper(cls) -> "Config":
        """Return the published configuration, ``preset="paper"``. Training it takes hours on a GPU."""
        return cls(
            numbers="digits",
            dates="calendar",
            encoder="transformer",
            decoder="transformer",
            recall=False,
            foresight=False,
            dit="original",
            diffusion="ddpm",
            lengths="padding",
            optimizer="adamw",
            width=72,
            latent_size=792,
            beta=5.0,
            handover=1.0,
            dit_width=792,
            dit_layers=12,
            dit_heads=12,
            condition_dropout=0.005,
            guidance=4.0,
            sampling_steps=200,
            learning_rate=5e-5,
            dit_learning_rate=1e-4,
            dit_batch=128,
            # The paper sets these per dataset. These values are the medians of its table 10.
            vae_steps=85_000,
            dit_steps=52_000,
        )

    def __post_init__(self) -> None:
        for config_field in fields(self):
            value = _validate_field(config_field, getattr(self, config_field.name))
            object.__setattr__(self, config_field.name, value)
        if self.window < _MIN_WINDOW:
            raise ValueError(f"window must be at least {_MIN_WINDOW}, not {self.window}.")
        if self.dit_width % (2 * self.dit_heads):
            raise ValueError(
                f"dit_width must be a multiple of 2 * dit_heads ({2 * self.dit_heads}), not {self.dit_width}."
            )
        has_row_transformer = "transformer" in (self.encoder, self.decoder) or self.dit == "original"
        if has_row_transformer and self.width % self.vae_heads:
            raise ValueError(f"width must be a multiple of vae_heads ({self.vae_heads}), not {self.width}.")
        if self.decoder == "transformer" and self.handover != 1:
            raise ValueError(f"decoder='transformer' requires handover=1, not {self.handover}.")
        if self.diffusion == "ddpm" and self.handover != 1:
            raise ValueError(f"diffusion='ddpm' requires handover=1, not {self.handover}.")


def _validate_field(config_field: Field[Any], value: Any) -> Any:
    """Return `value` as a built-in type. NumPy scalars, as from a parameter search, have no JSON form."""
    name = config_field.name
    annotation = config_field.type
    if annotation is bool:
        return _validate_choice(name, value, (False, True))
    if get_origin(annotation) is Literal:
        return _validate_choice(name, value, get_args(annotation))
    allowed_types = get_args(annotation) or (annotation,)
    if value is None and type(None) in allowed_types:
        return None
    valid_range = config_field.metadata.get("range", _POSITIVE)
    return _validate_number(name, value, valid_range, is_integer=int in allowed_types)


def _validate_choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return choices[choices.index(value)]


def _validate_number(name: str, value: Any, valid_range: _Range, *, is_integer: bool) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if is_integer and not number.is_integer():
        raise ValueError(f"{name} must be an integer, not {value!r}.")
    if not valid_range.contains(number):
        raise ValueError(f"{name} must be {valid_range.description}, not {value!r}.")
    return int(number) if is_integer else number
