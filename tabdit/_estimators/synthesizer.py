"""The main estimator: its parameters, `fit` and its model file. Mixins add the methods that use the model."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, Literal, Self

import msgspec
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from tabdit._arguments import draw_seed
from tabdit._config import Config
from tabdit._data.aligned import restore_aligned_tables
from tabdit._data.table_arguments import read_table_arguments
from tabdit._data.table_names import DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME
from tabdit._encoding.preparation import prepare_tables
from tabdit._encoding.spec_builder import PreparedTables
from tabdit._estimators.completion import CompletionMixin
from tabdit._estimators.input_format import InputFormat, get_declared_dtypes
from tabdit._estimators.parameters import EstimatorParameters, select_privacy_arguments
from tabdit._estimators.prediction import PredictionMixin
from tabdit._estimators.private_fit import check_private_arguments, fit_private_models
from tabdit._estimators.sampling import SamplingMixin
from tabdit._estimators.table_models import make_history_frame, restore_models
from tabdit._estimators.warm_start_checks import check_same_tables, check_warm_start_privacy
from tabdit._nn.device import choose_device
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._persistence import model_file
from tabdit._privacy.accounting import LedgerEntry, make_ledger_frame
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.model_spec import ModelSpec
from tabdit._schema.schema import Schema
from tabdit._schema.summary import summarize_columns
from tabdit._training.auto_config import make_auto_config
from tabdit._training.pipeline import train_tables
from tabdit._training.warm_start import WarmStart


class _ModelHeader(msgspec.Struct, forbid_unknown_fields=True):
    """The contents of a model file, apart from the weights."""

    estimator: str
    parameters: EstimatorParameters
    schema: Schema
    models: dict[str, tuple[ModelSpec, Config]]
    history: list[tuple[str, str, int, float | None, float | None]]
    input_format: InputFormat = msgspec.field(default_factory=InputFormat)
    privacy_ledger: tuple[LedgerEntry, ...] | None = None


class TabDiTSynthesizer(SamplingMixin, CompletionMixin, PredictionMixin):
    """Fit a generative model to a parent table and its child table of time series, and sample synthetic data.

    The child table's foreign key refers to the parent table's primary key, and the child rows of one
    parent form a series (a sequence). A single table works too. The fitted model supports conditional
    sampling, imputation of missing values and forecasting. Samples satisfy the constraints found in the
    data, and PII such as names and email addresses is replaced with surrogates.

    Parameters
    ----------
    preset : "auto", "paper" or Config, default="auto"
        The architecture and training length. "auto" derives them from the data; "paper" is the
        published model, which takes hours on a GPU. A Config is used unchanged.
    max_time : float, optional
        The time limit of the whole fit, in seconds. Every training stage gets at least one step.
    guidance : float, optional
        The scale of classifier-free guidance toward the parent row; 1 disables it. None uses the preset's.
    sampling_steps : int, optional
        The number of diffusion steps. None uses the preset's. Like `guidance`, it affects only a DiT,
        which "auto" omits for independent rows, parent tables and fewer than ten series.
    min_entities : int, default=5
        The privacy threshold. A category or an extreme value that fewer entities have is excluded from
        the model and its samples.
    epsilon : float, optional
        The budget of differential privacy, for one entity with all its rows. It covers the model file and
        every sample. The fit needs ``tabdit[dp]``, trains a smaller network, enforces only listed `rules`,
        and is not reproducible. None gives no such guarantee.
    delta : float, default=1e-6
        The delta of (epsilon, delta)-differential privacy. It has no effect without `epsilon`.
    column_types : dict, optional
        Column types that override the inferred ones, such as ``{"zip": "category"}``. "identifier"
        marks IDs and PII, which are replaced with surrogates.
    rules : "auto", list of str or None, default="auto"
        The constraints that samples satisfy: discovered in the data, listed as in `rules_`, or none.
    device : str, default="auto"
        "cpu", "cuda" or "mps". "auto" uses a GPU if one is available.
    checkpoint_dir : str or path, optional
        A directory for checkpoints. Running an interrupted fit again resumes from the last checkpoint.
    warm_start : bool, default=False
        Whether `fit` starts from the weights of the fitted or loaded model, and trains for a fifth of the
        steps. The tables need the same columns, and may have new categories and later times.
    n_jobs : int, optional
        The number of joblib workers for sampling. None is one, unless `joblib.parallel_config` sets more.
    verbose : "auto" or bool, default="auto"
        Whether to show a progress bar. "auto" shows it in a notebook or a terminal.
    random_state : int, numpy.random.Generator or RandomState, optional
        The seed of the fit, and of each sampling call that is not given its own.

    Attributes
    ----------
    key_ : hashable, list, dict or None
        The key column or columns: the parent's primary key and the child's foreign key. It is a dict,
        as in `fit`, if their names differ.
    time_ : hashable or None
        The column that orders each series, or None if the row order does. Of a time that is spread over
        several columns, it is the coarsest.
    has_parent_ : bool
        Whether the fit had a parent table.
    rules_ : list of str
        The constraints that samples satisfy.
    history_ : pandas.DataFrame
        The loss per row during each training stage, on training and on held-out entities. It is empty
        after a fit with `epsilon`.
    privacy_ledger_ : pandas.DataFrame or None
        After a fit with `epsilon`, one row for each mechanism. The columns ``epsilon`` and ``delta`` add up
        to at most the budget. None if the model is not differentially private.

    Examples
    --------
    >>> from tabdit import TabDiTSynthesizer, datasets
    >>> child, parent = datasets.make_transactions(50, random_state=0)
    >>> syn = TabDiTSynthesizer(max_time=2, random_state=0).fit(child, parent, key="client_id")
    >>> clients = syn.sample_parents(10)
    >>> transactions = syn.sample(clients)
    >>> bool(transactions["client_id"].isin(clients["client_id"]).all())
    True
    """

    _fitted_privacy_arguments: dict[str, Any]
    history_: pd.DataFrame

    def __init__(
        self,
        preset: Literal["auto", "paper"] | Config = "auto",
        *,
        max_time: float | None = None,
        guidance: float | None = None,
        sampling_steps: int | None = None,
        min_entities: int = 5,
        epsilon: float | None = None,
        delta: float = 1e-6,
        column_types: Mapping[Any, str] | None = None,
        rules: Literal["auto"] | Sequence[str] | None = "auto",
        device: str = "auto",
        checkpoint_dir: str | os.PathLike[str] | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: Literal["auto"] | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self.preset = preset
        self.max_time = max_time
        self.guidance = guidance
        self.sampling_steps = sampling_steps
        self.min_entities = min_entities
        self.epsilon = epsilon
        self.delta = delta
        self.column_types = column_types
        self.rules = rules
        self.device = device
        self.checkpoint_dir = checkpoint_dir
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, child: Any, parent: Any = None, *, key: Any = None, time: Any = "auto") -> Self:
        """Fit the model to the tables. If this raises, the estimator is unchanged.

        Parameters
        ----------
        child : DataFrame or path
            The rows of all series; missing values are allowed. A polars or Arrow table works too, as
            does the path of a CSV file, or the path or ``file://`` URI of a Parquet file or directory.
            Parquet may exceed memory.
        parent : DataFrame or path, optional
            One row for each entity, including those without child rows.
        key : hashable, list or dict, optional
            The column or columns that identify an entity: the primary key of `parent` and the foreign
            key of `child`. If their names differ, pass ``{"child": "account", "parent": "id"}``.
            Without a key, rows are independent.
        time : hashable, list or None, default="auto"
            The column that orders each series. "auto" uses the date column, or else a numeric column
            by which the rows are sorted; None uses the row order. If it is given without `key`, the
            table is one series. A list names the parts of one time, such as ``["date", "hour"]``.

        Returns
        -------
        self
        """
        start_time = perf_counter()
        parameters = EstimatorParameters.from_arguments(self.get_params())
        is_warm_start = parameters.warm_start and hasattr(self, "_models")
        if is_warm_start:
            check_warm_start_privacy(self, self._fitted_privacy_arguments["min_entities"])
        device = choose_device(self.device)
        seed = draw_seed(self.random_state)
        if parameters.epsilon is not None:
            check_private_arguments(self.get_params())
            fit = fit_private_models(child, parent, key=key, time=time, parameters=parameters, seed=seed)
            return self._set_fitted_state(fit.schema, fit.input_format, fit.models.to(device), [], fit.ledger)
        arguments = read_table_arguments(
            {DEFAULT_CHILD_NAME: child},
            {DEFAULT_PARENT_NAME: parent},
            key,
            dtypes=get_declared_dtypes(self.column_types),
            out_of_core_name=DEFAULT_CHILD_NAME,
        )
        child, parent = arguments.tables.values()
        child, parent = restore_aligned_tables(child, parent, arguments.key)
        schema, tables = prepare_tables(
            child,
            parent,
            key=arguments.key,
            time=time,
            column_types=self.column_types,
            rules=self.rules,
            policy=PrivacyPolicy(parameters.min_entities),
            preset=parameters.preset,
        )
        deadline = math.inf if parameters.max_time is None else start_time + parameters.max_time
        settings = {"random_state": parameters.random_state, "max_time": parameters.max_time}
        warm_start = None
        if is_warm_start:
            check_same_tables(self._schema, schema)
            warm_start = WarmStart(self._schema, self._models, schema)
        configs = self._resolve_configs(schema, tables, parameters.preset, warm_start)
        with use_torch_defaults():
            models, history = train_tables(
                tables,
                configs,
                device,
                seed,
                deadline,
                parameters.verbose,
                self.checkpoint_dir,
                settings,
                warm_start,
            )
        return self._set_fitted_state(schema, InputFormat.from_arguments(arguments), models, history)

    def score(self, child: Any, parent: Any = None) -> float:
        """Return `metrics.detection_score` of a sample against these rows: 0 to 1, greater is better."""
        from tabdit import metrics

        check_is_fitted(self)
        return metrics.make_scorer(metrics.detection_score)(self, child, parent)

    def summary(self) -> pd.DataFrame:
        """Return a table of each column's inferred type and how it is encoded."""
        check_is_fitted(self)
        return self._input_format.restore_summary(summarize_columns(self._schema))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which holds no code and no real rows."""
        check_is_fitted(self)
        header = _ModelHeader(
            estimator=type(self).__name__,
            parameters=EstimatorParameters.from_arguments(self.get_params() | self._fitted_privacy_arguments),
            schema=self._schema,
            models={name: (model.spec, model.config) for name, model in self._models.items()},
            history=list(self.history_.itertuples(index=False, name=None)),
            input_format=self._input_format,
            privacy_ledger=self._ledger,
        )
        model_file.write_model_file(path, header, self._models.state_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> Self:
        """Load a model that `save` wrote, on any device."""
        with use_torch_defaults():
            header, weights = model_file.read_model_file(path, _ModelHeader, cls.__name__)
        return cls._from_header(header, weights, device)

    @classmethod
    def _from_header(cls, header: _ModelHeader, weights: dict[str, torch.Tensor], device: str) -> Self:
        models = restore_models(header.models, weights, device, is_private=header.privacy_ledger is not None)
        saved_arguments = header.parameters.to_arguments()
        parameter_names = cls._get_param_names()
        arguments = {name: value for name, value in saved_arguments.items() if name in parameter_names}
        estimator = cls(**arguments, device=device)
        return estimator._set_fitted_state(
            header.schema, header.input_format, models, header.history, header.privacy_ledger
        )

    def _set_fitted_state(
        self,
        schema: Schema,
        input_format: InputFormat,
        models: Any,
        history: Sequence[tuple],
        ledger: tuple[LedgerEntry, ...] | None = None,
    ) -> Self:
        rule_texts = [text for model in models.values() for text in model.spec.rule_texts]
        # A single update, so that KeyboardInterrupt cannot leave attributes of two different fits.
        self.__dict__.update(
            _schema=schema,
            _input_format=input_format,
            _models=models,
            _ledger=ledger,
            privacy_ledger_=None if ledger is None else make_ledger_frame(ledger),
            _fitted_privacy_arguments=select_privacy_arguments(self.get_params()),
            key_=input_format.get_key(schema),
            time_=schema.child.leading_time_label,
            has_parent_=not schema.parent.is_implicit,
            rules_=list(dict.fromkeys(rule_texts)),
            history_=make_history_frame(history),
        )
        return self

    def _adjust_config(self, config: Config) -> Config:
        """Return the configuration to train with. Subclasses override this."""
        return config

    def _resolve_configs(
        self, schema: Schema, tables: PreparedTables, preset: Config | None, warm_start: WarmStart | None
    ) -> dict[str, Config]:
        configs = {}
        for name, (encoded_table, spec) in tables.items():
            config = preset or make_auto_config(spec, encoded_table.lengths)
            if preset is None and warm_start is not None:
                config = warm_start.adapt_auto_config(name, config, len(encoded_table.cells))
            if name != schema.child.name:
                # `impute`, `forecast` and `where` use only the child table's imputer.
                config = replace(config, foresight=False)
            configs[name] = self._adjust_config(config)
        return configs
