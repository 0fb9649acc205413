"""Renaming a class or a field must never change silently what a model file means."""

import ast
import inspect
import textwrap

import msgspec
import pytest
from msgspec import inspect as type_info

from tabdit import TabDiTSynthesizer
from tabdit._estimators.synthesizer import _ModelHeader
from tabdit._persistence import model_file
from tabdit._persistence.format_1_names import TAGS
from tabdit._training.checkpoint import _CheckpointHeader


class UntypedModelHeader(msgspec.Struct):
    estimator: str
    parameters: dict
    schema: dict
    models: dict
    history: list


def find_structs(*root_types):
    """Return every Struct class that is reachable from the annotations of `root_types`."""
    structs = {}
    pending = list(type_info.multi_type_info(root_types))
    while pending:
        node = pending.pop()
        if isinstance(node, tuple):
            pending += node
        elif isinstance(node, type_info.StructType):
            if node.cls not in structs:
                structs[node.cls] = None
                pending += node.fields
        elif isinstance(node, type_info.Type | type_info.Field):
            pending += msgspec.structs.astuple(node)
    return list(structs)


def get_literal_tag(struct):
    """Return the literal `tag=` in the class statement, or None if the tag is inherited or computed."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(struct))).body
    keywords = {keyword.arg: keyword.value for keyword in definition.keywords}
    return getattr(keywords.get("tag"), "value", None)


STRUCTS = find_structs(_ModelHeader, _CheckpointHeader)
TAGGED_STRUCTS = [struct for struct in STRUCTS if struct.__struct_config__.tag is not None]


def test_every_struct_forbids_unknown_fields():
    assert [struct for struct in STRUCTS if not struct.__struct_config__.forbid_unknown_fields] == []


def test_every_union_tag_is_a_string_literal():
    literal_tags = {struct: get_literal_tag(struct) for struct in TAGGED_STRUCTS}

    assert literal_tags == {struct: struct.__struct_config__.tag for struct in TAGGED_STRUCTS}


def test_every_migrated_tag_belongs_to_a_reachable_struct():
    assert set(TAGS.values()) <= {struct.__struct_config__.tag for struct in TAGGED_STRUCTS}


@pytest.mark.slow
def test_renamed_privacy_bounds_field_fails_to_load(fitted_synthesizer, tmp_path):
    path = tmp_path / "model.tabdit"
    fitted_synthesizer.save(path)
    header, weights = model_file.read_model_file(path, UntypedModelHeader)
    model_file.write_model_file(path, header, weights)
    assert TabDiTSynthesizer.load(path).rules_ == fitted_synthesizer.rules_

    spec, _ = header.models["child"]
    step = next(step for step in spec["program"]["steps"] if step.get("privacy_bounds"))
    step["caps"] = step.pop("privacy_bounds")
    model_file.write_model_file(path, header, weights)

    with pytest.raises(ValueError, match="Upgrade tabdit") as raised:
        TabDiTSynthesizer.load(path)
    assert "unknown field `caps`" in str(raised.value.__cause__)
