"""The differentially private fit: three mechanisms in sequence, whose epsilons and deltas add up.

1. The number of entities, which sizes the other two.
2. Histograms, from which the schema and the model specifications are built.
3. DP-SGD, which trains the networks.

The split of the budget depends on the first release. The total is fixed, so basic composition still holds
(Rogers et al., 2016).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tabdit._config import Config
from tabdit._data.aligned import restore_aligned_tables
from tabdit._data.inputs import LinkedTables
from tabdit._data.table_arguments import read_table_arguments
from tabdit._data.table_names import DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME
from tabdit._encoding.private.inputs import link_private_tables, read_private_table
from tabdit._encoding.private.preparation import PrivatePreparation, count_budget_shares
from tabdit._encoding.private.rules import check_rule_texts
from tabdit._encoding.spec_builder import PreparedTables
from tabdit._estimators.input_format import InputFormat
from tabdit._estimators.parameters import EstimatorParameters
from tabdit._nn.private.model import PrivateTableModel
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._privacy import mechanisms
from tabdit._privacy.accounting import LedgerEntry, find_zcdp_budget
from tabdit._privacy.dependencies import import_opendp, import_rdp_analysis
from tabdit._privacy.histograms import HistogramBudget
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._rules import split_requested_rules
from tabdit._schema.inference import validate_column_types
from tabdit._schema.schema import Schema
from tabdit._training.private.datasets import EntityDataset, LengthDataset, RowDataset
from tabdit._training.private.dp_sgd import MAX_ROWS_PER_ENTITY, run_dp_sgd
from tabdit._training.private.schedule import make_private_config, make_schedule
from tabdit._training.progress import make_progress_bar

_COUNT_EPSILON_FRACTION = 0.02
# Histograms get the budget that makes a column's noise this fraction of the entities, within a range.
_TARGET_NOISE_FRACTION = 1 / 500
_HISTOGRAM_EPSILON_FRACTIONS = (0.35, 0.7)
# Keeps the floating-point sums of the ledger within the budget.
_BUDGET_MARGIN = 1 - 1e-12
# Of delta: for the thresholds on categories, for the conversion from zCDP, and for DP-SGD.
_DELTA_FRACTIONS = (0.4, 0.2, 0.4)


@dataclass(frozen=True)
class PrivateFit:
    """Everything here is a function of public inputs and of the releases in `ledger`."""

    schema: Schema
    input_format: InputFormat
    models: torch.nn.ModuleDict
    ledger: tuple[LedgerEntry, ...]


def check_private_arguments(arguments: Mapping[str, Any]) -> None:
    """Raise for the estimator's arguments that have no private counterpart."""
    if arguments.get("checkpoint_dir") is not None:
        raise ValueError(
            "checkpoint_dir cannot be combined with epsilon: a checkpoint identifies its data, and steps "
            "that are repeated after a resume would spend the budget twice. Pass checkpoint_dir=None."
        )
    if arguments.get("warm_start"):
        raise ValueError(
            "warm_start cannot be combined with epsilon: the guarantee would not cover the data of the "
            "earlier fit. Pass warm_start=False."
        )
    if arguments["preset"] in ("paper", Config.paper()):
        raise ValueError(
            "preset='paper' cannot be combined with epsilon, which has its own network. Pass 'auto'."
        )
    if torch.distributed.is_available() and torch.distributed.is_torchelastic_launched():
        raise ValueError(
            "A fit with epsilon cannot run under torchrun, where each process would spend the whole budget. "
            "Run the script without torchrun."
        )


def fit_private_models(
    child: Any,
    parent: Any,
    *,
    key: Any,
    time: Any,
    parameters: EstimatorParameters,
    seed: int,
    allows_empty_child: bool = False,
) -> PrivateFit:
    """Fit within `parameters.epsilon` and `parameters.delta`. `seed` sets only the initial weights.

    `allows_empty_child` is for a `child` that is a random subset of a valid table.
    """
    assert parameters.epsilon is not None
    import_opendp()
    import_rdp_analysis()
    _, rule_texts = split_requested_rules(parameters.rules)
    check_rule_texts(rule_texts)
    column_types = validate_column_types(parameters.to_arguments()["column_types"])
    arguments = read_table_arguments(
        {DEFAULT_CHILD_NAME: read_private_table(child, DEFAULT_CHILD_NAME)},
        {DEFAULT_PARENT_NAME: read_private_table(parent, DEFAULT_PARENT_NAME)},
        key,
    )
    child, parent = restore_aligned_tables(*arguments.tables.values(), arguments.key)  # type: ignore[call-arg]
    tables, time_labels = link_private_tables(
        child, parent, arguments.key, time, column_types, allows_empty_child=allows_empty_child
    )

    epsilon = parameters.epsilon * _BUDGET_MARGIN
    threshold_delta, conversion_delta, sgd_delta = (
        fraction * parameters.delta * _BUDGET_MARGIN for fraction in _DELTA_FRACTIONS
    )
    count_epsilon = _COUNT_EPSILON_FRACTION * epsilon
    entity_count = max(mechanisms.release_count(len(tables.keys), count_epsilon), 1)
    ledger = [
        LedgerEntry(
            "entity count", "discrete Laplace", count_epsilon, 0.0, f"about {entity_count:,} entities"
        )
    ]

    histogram_epsilon = _choose_histogram_epsilon(tables, entity_count, epsilon, conversion_delta)
    budget = HistogramBudget(find_zcdp_budget(histogram_epsilon, conversion_delta), threshold_delta)
    preparation = PrivatePreparation(
        tables, column_types, rule_texts, budget, PrivacyPolicy(parameters.min_entities)
    )
    # Floating-point warnings would depend on single values.
    with np.errstate(all="ignore"):
        schema, prepared_tables = preparation.prepare_tables(
            time_labels, is_time_inferred=time is not None and not time_labels, entity_count=entity_count
        )
        ledger.append(
            LedgerEntry(
                "types, categories, bins and series lengths",
                "discrete Gaussian histograms",
                histogram_epsilon,
                threshold_delta + conversion_delta,
                f"{budget.release_count:,} histograms of one row per entity, with rho={budget.max_rho:.4g}",
            )
        )
        sgd_epsilon = epsilon - count_epsilon - histogram_epsilon
        with use_torch_defaults():
            models, sgd_entries = _train_models(
                prepared_tables, entity_count, sgd_epsilon, sgd_delta, parameters, seed
            )
    return PrivateFit(schema, InputFormat.from_arguments(arguments), models, (*ledger, *sgd_entries))


def _choose_histogram_epsilon(tables: LinkedTables, entity_count: int, epsilon: float, delta: float) -> float:
    rho = count_budget_shares(tables) / (2 * (_TARGET_NOISE_FRACTION * entity_count) ** 2)
    target_epsilon = rho + 2 * math.sqrt(rho * -math.log(delta))
    return epsilon * float(np.clip(target_epsilon / epsilon, *_HISTOGRAM_EPSILON_FRACTIONS))


def _train_models(
    tables: PreparedTables,
    entity_count: int,
    epsilon: float,
    delta: float,
    parameters: EstimatorParameters,
    seed: int,
) -> tuple[torch.nn.ModuleDict, Sequence[LedgerEntry]]:
    """Return the models by table name, and the ledger entry of their training unless they have no weights."""
    config = make_private_config(entity_count, epsilon, parameters.preset)
    models = torch.nn.ModuleDict()
    datasets: list[EntityDataset] = []
    for name, (table, spec) in tables.items():
        models[name] = model = PrivateTableModel(spec, config, seed)
        datasets += [
            data for data in (RowDataset(model, table), LengthDataset(model, table)) if data.network.heads
        ]
    if not datasets:
        return models.eval(), []

    schedule = make_schedule(
        datasets, entity_count, epsilon, delta, config.training_length, parameters.max_time
    )
    with make_progress_bar(parameters.verbose) as bar:
        bar.set_description_str("DP-SGD", refresh=False)
        for progress in run_dp_sgd(datasets, schedule):
            bar.update(progress - bar.n)
        bar.n = bar.total
    details = (
        f"{schedule.step_count:,} steps, sample rate {schedule.sample_rate!r}, noise multiplier "
        f"{schedule.noise_multiplier!r}, at most {MAX_ROWS_PER_ENTITY} rows per entity and step"
    )
    return models.eval(), [LedgerEntry("network weights", "DP-SGD", epsilon, delta, details)]
