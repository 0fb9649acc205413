"""Find the text columns that hold several numbers or units in one cell, and fit their templates."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np
import pandas as pd
from msgspec import structs

from tabdit._codecs.pii.labels import is_account_label, is_id_label, split_label
from tabdit._codecs.pii.recognition import classify_personal_values
from tabdit._codecs.value_patterns import TEXT_TYPES, subsample_texts
from tabdit._data.column_profile import ColumnProfile, factorize_column, is_null_marker, to_texts
from tabdit._data.dtypes import DtypeSpec, to_object_series
from tabdit._data.scalars import pack_scalar
from tabdit._program.cells import is_finite
from tabdit._schema.transforms.base import TransformRequest, get_label_name
from tabdit._schema.transforms.number_template_grammar import get_units, is_quantity_template
from tabdit._schema.transforms.number_templates import (
    NUMBER_PATTERNS,
    Notation,
    NumberTemplates,
    Template,
    split_text,
)

type _Literals = tuple[str, ...]

_CODE_WORDS = frozenset(("code", "plz", "postal", "postcode", "release", "sku", "version", "zip", "zipcode"))
_DIGIT_PATTERN = re.compile("[0-9]")
_SCREENING_SIZE = 300
_MAX_TEXT_LENGTH = 60
_MIN_QUANTITY_FRACTION = 0.8  # of the distinct values
_MIN_DISTINCT_COUNT = 13
_MAX_LABEL_COUNT = 50
_MIN_LABEL_KEY_FRACTION = 0.8  # distinct first numbers per distinct value, in labels such as 18-24
_MAX_TEMPLATE_COUNT = 50
_MAX_SLOT_COUNT = 12
_MIN_UNPARSED_COUNT = 3  # fewer distinct texts such as "<0.1" among plain numbers are null markers


def find_number_templates(request: TransformRequest) -> list[NumberTemplates]:
    transforms = []
    for label, values in request.columns.items():
        is_constrained = request.declared_types[label] or label in request.time_labels
        if is_constrained or values.dtype.kind not in "OU" or _is_code_label(label):
            continue
        _, distinct_values = factorize_column(values, request.table_name)
        if len(distinct_values) < _MIN_DISTINCT_COUNT:
            continue
        notation = _choose_notation(distinct_values)
        if notation and (transform := _fit_transform(request, label, notation)):
            transforms.append(transform)
    return transforms


def _is_code_label(label: Hashable) -> bool:
    return is_id_label(label) or is_account_label(label) or bool(_CODE_WORDS & set(split_label(label)[-1:]))


def _choose_notation(distinct_values: pd.Series) -> Notation | None:
    """Return the notation under which a subsample has the simplest templates, or None if it has none."""
    subsample = distinct_values.iloc[:: len(distinct_values) // _SCREENING_SIZE + 1]
    if pd.api.types.infer_dtype(subsample) not in TEXT_TYPES:
        return None
    texts = [text[:_MAX_TEXT_LENGTH] for text in to_texts(subsample)]
    scores = {}
    for notation in NUMBER_PATTERNS:
        counts = Counter(split_text(text, notation)[0] for text in texts)
        valid_counts = {
            literals: count for literals, count in counts.items() if len(literals) > 1 and get_units(literals)
        }
        if sum(valid_counts.values()) >= _MIN_QUANTITY_FRACTION * len(texts):
            literal_count = sum(len(literals) * count for literals, count in valid_counts.items())
            scores[notation] = (sum(valid_counts.values()), -len(valid_counts), -literal_count)
    return max(scores, key=scores.__getitem__, default=None)


def _fit_transform(request: TransformRequest, label: Hashable, notation: Notation) -> NumberTemplates | None:
    values = request.columns[label]
    profile = request.make_profile(values)
    texts = to_texts(profile.distinct_values)
    is_null = is_null_marker(texts)
    # Plain numbers are the most frequent candidates, and splitting all their texts is slow.
    subsample_literals = {split_text(text, notation)[0] for text in subsample_texts(texts, 20_000)}
    numeric_literals = [literals for literals in subsample_literals if len(literals) > 1]
    if len(numeric_literals) == 1 and len(numeric_literals[0]) == 2:
        return None

    numbers_by_literals: dict[_Literals, list[list[str]]] = defaultdict(list)
    value_templates = np.full(len(texts) + 1, None, object)
    for index in np.flatnonzero(~is_null):
        literals, numbers = split_text(texts[index], notation)
        numbers_by_literals[literals].append(numbers)
        value_templates[index] = "#".join(literals)
    template_profile = request.make_profile(to_object_series(value_templates[profile.codes]).rename(label))
    selected_literals = _select_templates(template_profile, numbers_by_literals, label)
    number_lists = [
        numbers for literals in selected_literals for numbers in numbers_by_literals[literals] if numbers
    ]
    if len(number_lists) < _MIN_QUANTITY_FRACTION * (~is_null).sum() or not number_lists:
        return None
    if _is_label_set(profile, number_lists) or _has_ordered_codec(request, profile, selected_literals):
        return None

    templates, slot_names = _assign_slots(selected_literals)
    output_names = list(slot_names)
    has_missing = is_null.any() or not profile.is_present.all()
    # With a template column, one cell decides whether the whole value is missing.
    if has_missing or len(numbers_by_literals) > 1:
        output_names.append("format")
    transform = NumberTemplates(
        request.table_name,
        (pack_scalar(label),),
        (DtypeSpec.from_series(values),),
        tuple(request.make_label(label, f"{get_label_name(label)} [{name}]") for name in output_names),
        notation,
        templates,
        default_numbers=("",) * len(slot_names),
        null_marker=_choose_null_marker(profile, is_null),
    )
    return _fit_default_numbers(transform, request, profile)


def _select_templates(
    template_profile: ColumnProfile, numbers_by_literals: dict[_Literals, list[list[str]]], label: Hashable
) -> list[_Literals]:
    """Return the common templates of quantities and the common texts without digits, most frequent first."""
    common_texts = template_profile.distinct_values[template_profile.is_common]
    row_counts = dict(zip(common_texts, template_profile.row_counts[template_profile.is_common], strict=True))
    selected = []
    for literals, numbers in numbers_by_literals.items():
        if "#".join(literals) not in row_counts:
            continue
        if len(literals) == 1:
            is_selected = not classify_personal_values(list(literals), label)[0]
        else:
            is_selected = is_quantity_template(literals, np.array(numbers))
        if is_selected:
            selected.append(literals)
    selected.sort(key=lambda literals: (-row_counts["#".join(literals)], literals))
    return selected[:_MAX_TEMPLATE_COUNT]


def _is_label_set(profile: ColumnProfile, number_lists: list[list[str]]) -> bool:
    """Return whether the values are a fixed list of options, such as age bands or screen resolutions."""
    if len(profile.distinct_values) > _MAX_LABEL_COUNT:
        return False
    if isinstance(profile.values.dtype, pd.CategoricalDtype) or profile.is_common.all():
        return True
    first_numbers = [numbers[0] for numbers in number_lists if len(numbers) > 1]
    is_keyed = len(set(first_numbers)) >= _MIN_LABEL_KEY_FRACTION * len(number_lists)
    return is_keyed and profile.is_mostly_common


def _has_ordered_codec(
    request: TransformRequest, profile: ColumnProfile, selected_literals: list[_Literals]
) -> bool:
    """Return whether a codec already reads the column as times, durations or numbers."""
    fit = request.fit_column(profile.values, None)
    kind = fit.codec.metadata.kind
    if kind != "number":
        return kind in ("time", "duration")
    unparsed_codes = np.unique(profile.codes[profile.is_present & ~is_finite(fit.cells)])
    unparsed_texts = to_texts(profile.distinct_values.iloc[unparsed_codes])
    unparsed_count = sum(_DIGIT_PATTERN.search(text) is not None for text in unparsed_texts)
    numeric_template_count = sum(len(literals) > 1 for literals in selected_literals)
    return unparsed_count < _MIN_UNPARSED_COUNT or numeric_template_count < 2


def _name_slots(literals: _Literals) -> list[str]:
    """Return a name for each number. Numbers with equal names measure the same thing in any template."""
    if len(literals) == 1:
        return []
    units = get_units(literals) or []
    prefix = literals[0].strip()
    if all(units) and len(set(units)) == len(units):
        return [f"{prefix} {units[0]}".strip(), *map(str, units[1:])]
    template_text = "#".join(literal.strip() for literal in literals)
    if len(units) == 1:
        return [template_text]
    return [f"{index + 1} of {template_text}" for index in range(len(units))]


def _assign_slots(selected_literals: list[_Literals]) -> tuple[tuple[Template, ...], list[str]]:
    """Return the templates and the names of their slots. Each unit has a slot, with its own bounds."""
    names_by_template = list(map(_name_slots, selected_literals))
    distinct_count = len({name for names in names_by_template for name in names})
    if distinct_count > _MAX_SLOT_COUNT or sum(map(bool, names_by_template)) == 1:
        names_by_template = [[str(index + 1) for index in range(len(names))] for names in names_by_template]
    slot_names = list(dict.fromkeys(name for names in names_by_template for name in names))
    templates = tuple(
        Template(literals, tuple(map(slot_names.index, names)))
        for literals, names in zip(selected_literals, names_by_template, strict=True)
    )
    return templates, slot_names


def _choose_null_marker(profile: ColumnProfile, is_null: np.ndarray) -> str | None:
    """Return the most frequent null marker, unless missing values are more frequent."""
    marker_counts = np.where(is_null, profile.row_counts, 0)
    if marker_counts.max() <= (~profile.is_present).sum():
        return None
    return profile.distinct_values[marker_counts.argmax()]


def _fit_default_numbers(
    transform: NumberTemplates, request: TransformRequest, profile: ColumnProfile
) -> NumberTemplates | None:
    """Set each slot's default to its mean within the privacy bounds. Return None if a slot is not numeric."""
    outputs = transform.compute_outputs([profile.values], request.entity_indices)
    default_numbers = []
    for numbers, number_type in zip(
        outputs[: len(transform.default_numbers)], transform.output_types, strict=False
    ):
        try:
            fit = request.fit_column(numbers.rename(profile.values.name), number_type)
        except ValueError:
            return None
        is_number = is_finite(fit.cells)
        cells = fit.cells[is_number]
        low, high = profile.policy.estimate_bounds(
            cells, request.make_profile(numbers).privacy_units[is_number]
        )
        mean_cell = np.array([round(cells.clip(low, high).mean())])
        default_numbers.append(fit.codec.decode(mean_cell, np.random.default_rng(0)).iloc[0])
    return structs.replace(transform, default_numbers=tuple(default_numbers))
