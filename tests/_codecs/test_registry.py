"""A new column type needs only a codec class, a fit function and one entry in the registry."""

import re

import msgspec
import numpy as np
import pandas as pd
import pytest

from tabdit._codecs import registry
from tabdit._codecs.base import Codec
from tabdit._data.dtypes import to_object_series
from tabdit._decoding.tables import decode_child_table
from tabdit._encoding.parents import encode_parents
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._schema.inference import infer_schema


class ColorCodec(Codec, frozen=True, tag="color"):
    """Colors such as #00ff80, as 24-bit integers."""

    @property
    def metadata(self):
        return ColumnMetadata(self.name, "number", representable_range=(0, 2**24 - 1))

    @property
    def details(self):
        return "RGB colors"

    def _encode_distinct(self, distinct_values):
        return np.array([int(text[1:], 16) for text in distinct_values])

    def _decode_distinct(self, distinct_cells, codes):
        return self.dtype.build_series(to_object_series([f"#{cell:06x}" for cell in distinct_cells]), codes)


def try_fit_color(request):
    values = request.profile.distinct_values
    if len(values) and all(re.fullmatch("#[0-9a-f]{6}", str(value)) for value in values):
        return ColorCodec(*request.profile.codec_base_fields)
    return None


COLOR_TYPE = registry.ColumnType(ColorCodec, try_fit_color, "number", ("color",))
TABLE = pd.DataFrame(
    {"id": [1, 1, 2, 2], "paint": ["#0000ff", None, "#000100", "#0000ff"], "size": list("SMSM")}
)


def register_types(monkeypatch, column_types):
    """Apply what importing the registry derives from its list."""
    monkeypatch.setattr(registry, "REGISTERED_TYPES", column_types)
    for name, kind in registry.map_names_to_kinds(column_types).items():
        monkeypatch.setitem(registry.COLUMN_TYPES, name, kind)


def infer_table_schema(column_types=None, table=TABLE):
    return infer_schema(table, None, key="id", time=None, column_types=column_types, policy=PrivacyPolicy(1))


def test_registered_type_is_inferred_encoded_and_decoded(monkeypatch):
    register_types(monkeypatch, (COLOR_TYPE, *registry.REGISTERED_TYPES))

    schema, encoded = infer_table_schema()
    decoded = decode_child_table(schema, encode_parents(schema, TABLE), encoded.lengths, encoded.cells, 0)

    assert [codec.details for codec in schema.child.codecs] == ["RGB colors", "2 kept"]
    assert encoded.cells[[0, 2, 3], 0].tolist() == [255, 256, 255]
    pd.testing.assert_frame_equal(decoded, TABLE)


def test_registered_type_declines_a_column_of_missing_values(monkeypatch):
    register_types(monkeypatch, (COLOR_TYPE, *registry.REGISTERED_TYPES))

    assert not isinstance(infer_table_schema(table=TABLE.assign(paint=None))[0].child.codecs[0], ColorCodec)


@pytest.mark.slow
def test_declared_type_takes_precedence_over_registry_order(monkeypatch):
    register_types(monkeypatch, (*registry.REGISTERED_TYPES, COLOR_TYPE))

    assert infer_table_schema()[0].child.codecs[0].metadata.kind == "category"
    assert isinstance(infer_table_schema({"paint": "color"})[0].child.codecs[0], ColorCodec)
    with pytest.raises(ValueError, match=r"'size'.*declared as 'color'"):
        infer_table_schema({"size": "color"})


def test_registered_type_is_a_member_of_the_serialized_union(monkeypatch):
    register_types(monkeypatch, (COLOR_TYPE, *registry.REGISTERED_TYPES))
    codecs = infer_table_schema()[0].child.codecs
    codec_union = registry.make_codec_union(registry.REGISTERED_TYPES)

    assert msgspec.json.decode(msgspec.json.encode(codecs), type=tuple[codec_union, ...]) == codecs
