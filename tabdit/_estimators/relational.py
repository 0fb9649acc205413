"""The estimator of whole databases, which validates its arguments and delegates to `tabdit._relational`."""

import math
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from time import perf_counter
from typing import Any, Literal, Self

import msgspec
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tabdit._arguments import draw_seed
from tabdit._config import Config
from tabdit._data.database import read_database
from tabdit._data.database_schema import DatabaseSchema
from tabdit._encoding.spec_builder import PreparedTables
from tabdit._estimators.parameters import EstimatorParameters, select_privacy_arguments
from tabdit._estimators.private_database import fit_private_database
from tabdit._estimators.private_fit import check_private_arguments
from tabdit._estimators.table_models import make_history_frame, restore_models
from tabdit._nn.device import choose_device
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._persistence import model_file
from tabdit._privacy.accounting import LedgerEntry, make_ledger_frame
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.model_spec import ModelSpec
from tabdit._relational.preparation import prepare_database
from tabdit._relational.private.sampling import PrivateDatabaseSampler
from tabdit._relational.private.schema import read_private_database
from tabdit._relational.sampling import DatabaseSampler, check_database_size
from tabdit._relational.spec import DatabaseSpec
from tabdit._relational.summary import summarize_database
from tabdit._schema.inference import validate_column_types
from tabdit._schema.table_roles import parse_table_names
from tabdit._training.auto_config import make_auto_config
from tabdit._training.pipeline import train_tables

_REQUIRED_SETTINGS = ("numbers", "dates", "decoder")


class _RelationalParameters(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The arguments that are saved in a model file."""

    shared: EstimatorParameters
    entity_tables: list[str] | None
    public_tables: list[str] | None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> "_RelationalParameters":
        shared = EstimatorParameters.from_arguments(arguments)
        for name in _REQUIRED_SETTINGS:
            if shared.preset is not None and getattr(shared.preset, name) != getattr(Config, name):
                raise ValueError(
                    f"preset has the paper's {name}={getattr(shared.preset, name)!r}, which a database does "
                    f"not support. Pass 'auto', or a Config with {name}={getattr(Config, name)!r}."
                )
        return cls(
            shared,
            parse_table_names("entity_tables", arguments["entity_tables"]),
            parse_table_names("public_tables", arguments["public_tables"]),
        )

    def to_arguments(self) -> dict[str, Any]:
        return self.shared.to_arguments() | {
            "entity_tables": self.entity_tables,
            "public_tables": self.public_tables,
        }


class _RelationalHeader(msgspec.Struct, forbid_unknown_fields=True):
    """The contents of a model file, apart from the weights."""

    estimator: str
    parameters: _RelationalParameters
    database: DatabaseSpec
    models: dict[str, tuple[ModelSpec, Config]]
    history: list[tuple[str, str, int, float | None, float | None]]
    privacy_ledger: tuple[LedgerEntry, ...] | None


def _resolve_configs(tables: PreparedTables, preset: Config | None) -> dict[str, Config]:
    """Return each model's configuration. No call needs the imputer, and "auto" omits the DiT."""
    return {
        name: replace(preset or replace(make_auto_config(spec, table.lengths), handover=0), foresight=False)
        for name, (table, spec) in tables.items()
    }


def _check_scale(scale: Any) -> float:
    if isinstance(scale, bool) or not isinstance(scale, Real):
        raise TypeError(f"scale must be a number, such as 0.5 or 2, not {scale!r}.")
    if not 0 < float(scale) < math.inf:
        raise ValueError(f"scale must be finite and greater than 0, not {scale}.")
    return float(scale)


class RelationalSynthesizer(BaseEstimator):
    """Fit a generative model to a relational database, and sample a synthetic copy with valid keys.

    The schema is any acyclic graph of tables, with composite, nullable and self-referencing foreign keys.
    Each row is conditioned on its ancestors, child tables that share a time form one sequence of events,
    and the rows that a second foreign key links are learned.

    Parameters
    ----------
    preset : "auto" or Config, default="auto"
        The architecture and training length. "auto" derives them from each table, and has no DiT. A Config
        applies to every table.
    max_time : float, optional
        The time limit of the whole fit, in seconds. Every table gets at least one training step.
    min_entities : int, default=5
        The privacy threshold. A category or an extreme value that fewer entities have is excluded from
        the model and its samples.
    epsilon : float, optional
        The budget of differential privacy, for one row of an entity table with all its descendants. The
        tables share it equally. Each table must be public, an entity table, or below exactly one entity.
        None gives no such guarantee.
    delta : float, default=1e-6
        The delta of (epsilon, delta)-differential privacy. It has no effect without `epsilon`.
    entity_tables : list of str, optional
        The tables whose rows are the subjects of privacy. A value below several of them needs
        `min_entities` of each, and any other table counts its own rows. None infers them.
    public_tables : list of str, optional
        Reference tables that are copied as they are, into the model file and into every sample.
    column_types : dict, optional
        Column types that override the inferred ones, by column or by table and column, such as
        ``{"zip": "category", ("orders", "note"): "identifier"}``.
    rules : "auto", list of str or None, default="auto"
        The constraints that samples satisfy: discovered in the data, listed as in `rules_`, or none.
    device : str, default="auto"
        "cpu", "cuda" or "mps". "auto" uses a GPU if one is available.
    checkpoint_dir : str or path, optional
        A directory for checkpoints. Running an interrupted fit again resumes from the last checkpoint.
    verbose : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" shows it in a notebook or a terminal.
    random_state : int, numpy.random.Generator or RandomState, optional
        The seed of the fit, and of each call of `sample` that is not given its own.

    Attributes
    ----------
    primary_keys_ : dict
    foreign_keys_ : list of tuple
        The keys, as `fit` takes them.
    entity_tables_ : list of str
        The tables whose rows count for `min_entities`.
    rules_ : list of str
        The constraints that samples satisfy, each after its table: ``"orders: date > customers.joined"``.
    history_ : pandas.DataFrame
        The loss per row during each training stage, on training and on held-out rows.
    privacy_ledger_ : pandas.DataFrame or None
        After a fit with `epsilon`, one row for each mechanism of each table, and otherwise None.

    Examples
    --------
    >>> from tabdit import RelationalSynthesizer, datasets
    >>> tables, keys = datasets.make_database(40, random_state=0)
    >>> syn = RelationalSynthesizer(max_time=0, rules=None, public_tables=["regions", "products"])
    >>> synthetic = syn.fit(tables, **keys).sample(scale=0.5)
    >>> len(synthetic["customers"])
    20
    >>> bool(synthetic["items"]["order_id"].isin(synthetic["orders"]["order_id"]).all())
    True
    """

    _database_spec: DatabaseSpec
    _fitted_privacy_arguments: dict[str, Any]
    _models: Any  # a ModuleDict of TableModel, by model name
    _ledger: tuple[LedgerEntry, ...] | None
    history_: pd.DataFrame

    def __init__(
        self,
        preset: Literal["auto"] | Config = "auto",
        *,
        max_time: float | None = None,
        min_entities: int = 5,
        epsilon: float | None = None,
        delta: float = 1e-6,
        entity_tables: Sequence[str] | None = None,
        public_tables: Sequence[str] | None = None,
        column_types: Mapping[Any, str] | None = None,
        rules: Literal["auto"] | Sequence[str] | None = "auto",
        device: str = "auto",
        checkpoint_dir: str | os.PathLike[str] | None = None,
        verbose: Literal["auto"] | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self.preset = preset
        self.max_time = max_time
        self.min_entities = min_entities
        self.epsilon = epsilon
        self.delta = delta
        self.entity_tables = entity_tables
        self.public_tables = public_tables
        self.column_types = column_types
        self.rules = rules
        self.device = device
        self.checkpoint_dir = checkpoint_dir
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        tables: Any,
        *,
        primary_keys: Mapping[str, Any] | None = None,
        foreign_keys: Sequence[Sequence[Any]] | None = None,
        time: Mapping[str, Hashable] | None = None,
    ) -> Self:
        """Fit the model to a database. If this raises, the estimator is unchanged.

        Parameters
        ----------
        tables : dict, path or str
            The tables by name, each a DataFrame, a polars or Arrow table, or the path of a CSV or Parquet
            file. A directory of such files works too, as does a SQLAlchemy URL. They must fit in memory.
        primary_keys : dict, optional
            By table name, the column or the list of columns that identifies a row. None uses the keys that
            a SQL database declares.
        foreign_keys : list of tuple, optional
            ``(table, column, parent)`` for each key, with a list of columns if it is composite. A fourth item
            names the referenced columns, if they are not the primary key. None uses the declared keys.
        time : dict, optional
            By table name, the column that orders the rows of one parent, or None for the row order. It is
            inferred for the other tables, and has no effect on a table whose rows form no series.

        Returns
        -------
        self
        """
        start_time = perf_counter()
        parameters = _RelationalParameters.from_arguments(self.get_params())
        shared = parameters.shared
        device = choose_device(self.device)
        seed = draw_seed(self.random_state)
        arguments: dict[str, Any] = {
            "entity_tables": parameters.entity_tables,
            "public_tables": parameters.public_tables or [],
            "time_labels": {} if time is None else time,
            "column_types": validate_column_types(self.column_types),
        }
        if shared.epsilon is not None:
            check_private_arguments(self.get_params())
            database = read_private_database(tables, primary_keys, foreign_keys)
            database_spec, models, ledger = fit_private_database(
                database, **arguments, parameters=shared, seed=seed
            )
            return self._set_fitted_state(database_spec, models.to(device), [], ledger)
        database_spec, prepared_tables = prepare_database(
            read_database(tables, primary_keys, foreign_keys),
            **arguments,
            rules=self.rules,
            policy=PrivacyPolicy(shared.min_entities),
            preset=shared.preset,
        )
        if not prepared_tables:
            return self._set_fitted_state(database_spec, torch.nn.ModuleDict(), [])
        deadline = math.inf if shared.max_time is None else start_time + shared.max_time
        settings = {"random_state": shared.random_state, "max_time": shared.max_time}
        configs = _resolve_configs(prepared_tables, shared.preset)
        with use_torch_defaults():
            models, history = train_tables(
                prepared_tables,
                configs,
                device,
                seed,
                deadline,
                shared.verbose,
                self.checkpoint_dir,
                settings,
            )
        return self._set_fitted_state(database_spec, models, history)

    def sample(self, scale: float = 1.0, *, random_state: Any = None) -> dict[str, pd.DataFrame]:
        """Sample a database with new keys, in which every key is unique and every reference is valid.

        Parameters
        ----------
        scale : float, default=1.0
            The size relative to the real database. Entity and reference tables get this multiple of their
            rows, and the tables below them follow. Public tables are not scaled.
        random_state : int, numpy.random.Generator or RandomState, optional
            The seed of this call, which overrides the estimator's.

        Returns
        -------
        dict of pandas.DataFrame
            The tables by name, with the same columns in the same order and dtypes.
        """
        check_is_fitted(self)
        scale = _check_scale(scale)
        check_database_size(self._database_spec, scale)
        seed = draw_seed(self.random_state if random_state is None else random_state)
        sampler_type = DatabaseSampler if self._ledger is None else PrivateDatabaseSampler
        return sampler_type(self._database_spec, self._models, scale, seed).sample_tables()

    def summary(self) -> pd.DataFrame:
        """Return each column's type and encoding, its table's ``role``, and the tables that count for it."""
        check_is_fitted(self)
        return summarize_database(self._database_spec)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which holds no code, and no real rows outside `public_tables`."""
        check_is_fitted(self)
        header = _RelationalHeader(
            estimator=type(self).__name__,
            parameters=_RelationalParameters.from_arguments(
                self.get_params() | self._fitted_privacy_arguments
            ),
            database=self._database_spec,
            models={name: (model.spec, model.config) for name, model in self._models.items()},
            history=list(self.history_.itertuples(index=False, name=None)),
            privacy_ledger=self._ledger,
        )
        model_file.write_model_file(path, header, self._models.state_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> Self:
        """Load a model that `save` wrote, on any device."""
        with use_torch_defaults():
            header, weights = model_file.read_model_file(path, _RelationalHeader, cls.__name__)
        saved_arguments = header.parameters.to_arguments()
        arguments = {
            name: saved_arguments[name] for name in cls._get_param_names() if name in saved_arguments
        }
        models = restore_models(header.models, weights, device, is_private=header.privacy_ledger is not None)
        estimator = cls(**arguments, device=device)
        return estimator._set_fitted_state(header.database, models, header.history, header.privacy_ledger)

    @property
    def _database_schema(self) -> DatabaseSchema:
        return self._database_spec.schema

    def _set_fitted_state(
        self,
        database_spec: DatabaseSpec,
        models: Any,
        history: Sequence[tuple],
        ledger: tuple[LedgerEntry, ...] | None = None,
    ) -> Self:
        keys = database_spec.schema.to_arguments()
        # A single update, so that KeyboardInterrupt cannot leave attributes of two different fits.
        self.__dict__.update(
            _database_spec=database_spec,
            _models=models,
            _ledger=ledger,
            _fitted_privacy_arguments=select_privacy_arguments(self.get_params()),
            privacy_ledger_=None if ledger is None else make_ledger_frame(ledger),
            primary_keys_=keys["primary_keys"],
            foreign_keys_=keys["foreign_keys"],
            entity_tables_=[name for name, table in database_spec.tables.items() if table.role == "entity"],
            rules_=list(database_spec.rule_texts),
            history_=make_history_frame(history),
        )
        return self
