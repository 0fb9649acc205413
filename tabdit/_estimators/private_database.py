"""The differentially private fit of a database: one private fit for each table, with equal budgets.

Each fit sees at most one parent row of an entity, with that row's children, so the budgets add up.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from msgspec.structs import replace

from tabdit._data.database import Database
from tabdit._data.scalars import pack_scalar
from tabdit._data.table_names import DEFAULT_CHILD_NAME, DEFAULT_PARENT_NAME
from tabdit._estimators.parameters import EstimatorParameters
from tabdit._estimators.private_fit import PrivateFit, fit_private_models
from tabdit._privacy.accounting import LedgerEntry
from tabdit._privacy.mechanisms import release_count
from tabdit._relational.arguments import check_column_arguments
from tabdit._relational.keys import list_modeled_labels
from tabdit._relational.private.frames import build_modeled_frame, build_series_frames, list_public_keys
from tabdit._relational.private.schema import describe_private_tables, get_owner_key
from tabdit._relational.rule_texts import RequestedRules, qualify_rule_text
from tabdit._relational.spec import DatabaseSpec, Partition, TableSpec
from tabdit._relational.table_codecs import OWNER_LABEL
from tabdit._rules.search_table import PARENT_PREFIX

# Keeps the floating-point sums of the ledger within the budget.
_BUDGET_MARGIN = 1 - 1e-12


def _divide_budget(parameters: EstimatorParameters, table_count: int) -> EstimatorParameters:
    assert parameters.epsilon is not None
    share = {
        "epsilon": _BUDGET_MARGIN * parameters.epsilon / table_count,
        "delta": _BUDGET_MARGIN * parameters.delta / table_count,
        "max_time": parameters.max_time and parameters.max_time / table_count,
    }
    try:
        return EstimatorParameters.from_arguments(parameters.to_arguments() | share)
    except ValueError as error:
        raise ValueError(
            f"The budget is too small for {table_count} private tables. For each, {error}"
        ) from None


@dataclass
class _TableFitter:
    database: Database
    specs: Mapping[str, TableSpec]
    parameters: EstimatorParameters  # of one table
    column_types: Mapping[Any, str]
    rules: RequestedRules
    seed: int

    def _list_column_types(self, name: str, role_name: str) -> list[tuple[Any, str]]:
        """Return the packed `column_types` of table `name`, which is the fit's table `role_name`."""
        spec = self.specs[name]
        types = {
            label: self.column_types.get((name, label), self.column_types.get(label))
            for label in list_modeled_labels(self.database.schema, spec)
        }
        types |= {key.columns[0]: "category" for key in list_public_keys(spec)}
        return [(pack_scalar((role_name, label)), kind) for label, kind in types.items() if kind]

    def fit_table(self, name: str, time: Any) -> PrivateFit | None:
        """Return None for an entity table that has only keys."""
        key = get_owner_key(self.specs[name])
        column_types = self._list_column_types(name, DEFAULT_CHILD_NAME)
        texts = self.rules.texts_by_table[name]
        if key is None:
            frame = build_modeled_frame(self.database, self.specs[name])
            parameters = replace(self.parameters, column_types=tuple(column_types), rules=texts)
            if not frame.shape[1]:
                return None
            return fit_private_models(frame, None, key=None, time=None, parameters=parameters, seed=self.seed)
        column_types += self._list_column_types(key.parent, DEFAULT_PARENT_NAME)
        texts = [text.replace(f"{key.parent}.", PARENT_PREFIX) for text in texts]
        parameters = replace(self.parameters, column_types=tuple(column_types), rules=texts)
        child, parent = build_series_frames(self.database, self.specs, key)
        return fit_private_models(
            child,
            parent,
            key=OWNER_LABEL,
            time=time,
            parameters=parameters,
            seed=self.seed,
            allows_empty_child=True,
        )


def fit_private_database(
    database: Database,
    *,
    entity_tables: list[str] | None,
    public_tables: list[str],
    time_labels: Mapping[str, Hashable],
    column_types: Mapping[Any, str],
    parameters: EstimatorParameters,
    seed: int,
) -> tuple[DatabaseSpec, torch.nn.ModuleDict, tuple[LedgerEntry, ...]]:
    """Return the specification, the models and the ledger, within the budget of `parameters`."""
    specs = describe_private_tables(database, entity_tables, public_tables)
    check_column_arguments(database, column_types, time_labels)
    rules = RequestedRules.from_argument(parameters.rules, specs)
    private_names = [name for name, spec in specs.items() if spec.role != "public"]
    parameters = _divide_budget(parameters, max(len(private_names), 1))
    assert parameters.epsilon is not None
    fitter = _TableFitter(database, specs, parameters, column_types, rules, seed)
    models = torch.nn.ModuleDict()
    ledger = []
    for index, name in enumerate(private_names):
        owner = get_owner_key(specs[name])
        try:
            fit = fitter.fit_table(name, time_labels.get(name, "auto"))
        except ValueError as error:
            raise ValueError(f"In the private fit of table {name!r}: {error}") from None
        if fit is None:
            row_count = max(release_count(len(database.tables[name]), parameters.epsilon), 1)
            details = f"about {row_count:,} entities"
            ledger.append(
                LedgerEntry(f"{name}: entity count", "discrete Laplace", parameters.epsilon, 0.0, details)
            )
            specs[name] = replace(specs[name], partitions=(Partition(None, row_count, False, True),))
            continue
        model: Any = fit.models[DEFAULT_CHILD_NAME]
        models[str(index)] = model
        ledger += [replace(entry, release=f"{name}: {entry.release}") for entry in fit.ledger]
        # Both counts are released ones.
        partition = Partition(owner, model.spec.series_count, owner is not None, owner is None, str(index))
        specs[name] = replace(specs[name], schema=fit.schema, partitions=(partition,))
    texts = [qualify_rule_text(name, text) for name in private_names for text in rules.texts_by_table[name]]
    return DatabaseSpec(database.schema, specs, (), tuple(texts)), models, tuple(ledger)
