"""Convert the untyped JSON and the weights of an earlier format to the current one."""

from typing import Any

import torch
from torch import Tensor

from tabdit._persistence.format_1_names import FIELD_NAMES, TAGS, UNTAGGED_CLASSES, WEIGHT_NAME_COMPONENTS

type Json = Any


def migrate_format_1(header: Json, weights: dict[str, Tensor]) -> tuple[Json, dict[str, Tensor]]:
    """Return the `header` and `weights` of a format 1 model file in the current format."""
    models = {
        name: [_rename_fields(spec, "Plan"), config] for name, (spec, config) in header["models"].items()
    }
    weights = {_rename_weight(name): weight for name, weight in weights.items()}
    for table_name, (spec, config) in models.items():
        if config["foresight"]:
            weights |= _make_unrestricted_inputs(f"{table_name}.imputer", spec, weights)
        if (kernel_name := f"{table_name}.decoder.periodic_hazard.lag_kernels") in weights:
            weights[kernel_name.replace("lag_kernels", "same_step_weight")] = torch.zeros(())
    return header | {"schema": _migrate_schema(header["schema"]), "models": models}, weights


def _rename_fields(node: Json, class_name: str | None) -> Json:
    """Rename the tags and fields in `node`. Objects without a tag are of the format 1 class `class_name`."""
    if isinstance(node, list):
        return [_rename_fields(item, class_name) for item in node]
    if not isinstance(node, dict):
        return node
    field_names = FIELD_NAMES.get(node.get("type", class_name or ""), {})
    renamed = {}
    for name, value in node.items():
        if name == "type":
            renamed[name] = TAGS[value]
        else:
            renamed[field_names.get(name, name)] = _rename_fields(value, UNTAGGED_CLASSES.get(name))
    return renamed


def _migrate_schema(schema: Json) -> Json:
    """Format 1 had exactly two tables, and kept the child's time column beside them."""
    parent = _rename_fields(schema["parent"], "Layout")
    parent |= {"name": "parent", "is_implicit": not schema["has_parent"]}
    child = _rename_fields(schema["child"], "Layout")
    child |= {
        "name": "child",
        "time_column": schema["time"],
        "is_series": schema["is_series"],
        "uses_row_blocks": schema["counts_stretches"],
    }
    return {"tables": [parent, child], "foreign_keys": [{"table": "child", "parent_table": "parent"}]}


def _rename_weight(name: str) -> str:
    table_name, *components = name.split(".")
    is_imputer = components[0] == "foresight"
    new_names = WEIGHT_NAME_COMPONENTS | {"own": "cell_projection" if is_imputer else "self_attention"}
    return ".".join([table_name, *(new_names.get(component, component) for component in components)])


def _make_unrestricted_inputs(prefix: str, spec: Json, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the input selection of a format 1 imputer, which predicts every column from every input."""
    column_count = len(spec["program"]["steps"])
    features_per_column = 12
    input_count = weights[f"{prefix}.cell_projection.weight"].shape[1] // features_per_column + 1
    return {
        f"{prefix}.column_groups": torch.zeros(column_count, dtype=torch.long),
        f"{prefix}.group_inputs": torch.ones(max(column_count, 1), input_count),
        f"{prefix}.visible_context": torch.ones(column_count + len(spec["parent_vocabularies"])),
    }
