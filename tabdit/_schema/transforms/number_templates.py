"""Text with several numbers or units, such as 120/80, as a template category and one column per number."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from msgspec import Struct

from tabdit._codecs import ColumnCodec
from tabdit._codecs.categorical import PLACEHOLDER
from tabdit._data.column_profile import factorize_column, is_null_marker, to_texts
from tabdit._data.dtypes import to_object_series
from tabdit._messages import format_value
from tabdit._schema.transforms.base import Transform

type Notation = Literal["decimal_point", "decimal_comma", "ungrouped"]

# A hyphen directly after a number or a unit is a separator, as in 10-20.
_SIGN_REGEX = r"""(?:(?<![\w%'"°)/+])[-+\u2212])?"""
_DIGITS_REGEXES: dict[Notation, str] = {
    "decimal_point": r"[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])(?:\.[0-9]+)?|[0-9]+(?:\.[0-9]+)?",
    "decimal_comma": r"[1-9][0-9]{0,2}(?:\.[0-9]{3})+(?![0-9])(?:,[0-9]+)?|[0-9]+(?:,[0-9]+)?",
    "ungrouped": r"[0-9]+(?:\.[0-9]+)?",
}
NUMBER_PATTERNS = {
    notation: re.compile(f"({_SIGN_REGEX}(?:{digits_regex}))")
    for notation, digits_regex in _DIGITS_REGEXES.items()
}
_MAX_LISTED_TEMPLATES = 5


def split_text(text: str, notation: Notation) -> tuple[tuple[str, ...], list[str]]:
    """Return the literals around the numbers in `text`, and these numbers, which are one fewer."""
    tokens = NUMBER_PATTERNS[notation].split(text)
    return tuple(tokens[::2]), tokens[1::2]


class Template(Struct, frozen=True, forbid_unknown_fields=True):
    literals: tuple[str, ...]  # before, between and after the numbers
    slots: tuple[int, ...]  # the slot that holds each number

    @property
    def text(self) -> str:
        return "#".join(self.literals)


class NumberTemplates(Transform, frozen=True, tag="number_templates"):
    """The outputs are the numbers of each slot, as text, and then the template, unless it is constant.

    A slot is missing in the rows whose template does not use it.
    """

    notation: Notation
    templates: tuple[Template, ...]
    # For each slot, the number that is written if it is sampled as missing although the template uses it.
    default_numbers: tuple[str, ...]
    null_marker: str | None = None  # the text of missing values

    @property
    def _has_template_output(self) -> bool:
        return len(self.packed_output_labels) > len(self.default_numbers)

    @property
    def output_types(self) -> list[str | None]:
        number_type = "decimal_comma" if self.notation == "decimal_comma" else "decimal_point"
        template_types = ["category"] if self._has_template_output else []
        return [*[number_type] * len(self.default_numbers), *template_types]

    def compute_outputs(self, sources: Sequence[pd.Series], entity_indices: np.ndarray) -> list[pd.Series]:
        codes, distinct_values = factorize_column(sources[0], self.table_name)
        texts = to_texts(distinct_values)
        templates_by_literals = {template.literals: template for template in self.templates}
        # The last row is that of missing values, and the last column that of the template.
        distinct_outputs = np.full((len(texts) + 1, len(self.default_numbers) + 1), None, object)
        for index in np.flatnonzero(~is_null_marker(texts)):
            literals, numbers = split_text(texts[index], self.notation)
            template = templates_by_literals.get(literals)
            distinct_outputs[index, -1] = template.text if template else PLACEHOLDER
            for slot, number in zip(template.slots if template else (), numbers, strict=False):
                distinct_outputs[index, slot] = number
        output_count = len(self.packed_output_labels)
        return [to_object_series(distinct_outputs[codes, output]) for output in range(output_count)]

    def restore_sources(self, outputs: Sequence[pd.Series], *, is_imputing: bool = False) -> list[pd.Series]:
        slot_numbers = [
            np.where(numbers.isna(), default_number, numbers.to_numpy(object))
            for numbers, default_number in zip(outputs, self.default_numbers, strict=False)
        ]
        if self._has_template_output:
            template_texts = outputs[-1].to_numpy(object)
        else:
            template_texts = np.array([self.templates[0].text, None])[outputs[0].isna().to_numpy(int)]
        missing_text = None if is_imputing else self.null_marker
        rare_text = None if is_imputing else PLACEHOLDER
        texts = np.full(len(template_texts), missing_text, object)
        texts[pd.notna(template_texts)] = rare_text
        for template in self.templates:
            rows = np.flatnonzero(template_texts == template.text)
            texts[rows] = template.literals[0]
            for slot, literal in zip(template.slots, template.literals[1:], strict=True):
                texts[rows] += slot_numbers[slot][rows] + literal
        codes, distinct_texts = pd.factorize(texts)
        return [self.source_dtypes[0].build_series(to_object_series(distinct_texts), codes)]

    def describe_source(self, index: int, output_codecs: Sequence[ColumnCodec]) -> tuple[str, str]:
        examples = [format_value(template.text) for template in self.templates[:_MAX_LISTED_TEMPLATES]]
        if len(self.templates) > _MAX_LISTED_TEMPLATES:
            examples.append("...")
        return "number", f"written like {', '.join(examples)}; each # is modeled as a number"
