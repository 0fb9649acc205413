"""Serialize scalars of common types as text, so that labels and categories round-trip through JSON."""

import datetime as dt
import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

type PackedScalar = tuple[str, str]  # the type's name, and the value


def get_zone_name(zone: dt.tzinfo | None) -> str | None:
    name = pa.timestamp("s", zone).tz
    return f"dateutil/{name}" if type(zone).__name__ == "tzfile" else name


def _pack_to_json(*values: Any) -> str:
    return json.dumps([pack_scalar(value) for value in values])


def _unpack_from_json(text: str) -> tuple[Any, ...]:
    return tuple(unpack_scalar(packed) for packed in json.loads(text))


def _parse_timestamp(text: str) -> pd.Timestamp:
    value, zone = _unpack_from_json(text)
    return pd.Timestamp(value).tz_convert(zone) if zone else pd.Timestamp(value)


def _parse_period(text: str) -> pd.Period:
    ordinal, frequency = _unpack_from_json(text)
    return pd.Period(ordinal=ordinal, freq=frequency)


# By type name: the type, its serializer and its deserializer. Subclasses come before their bases.
_SERIALIZERS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "str": (str, str.__str__, str),
    "bool": (bool, str, lambda text: text == "True"),
    "int": (int, int.__repr__, int),
    "float": (float, repr, float),
    "complex": (complex, repr, complex),
    "none": (type(None), str, lambda text: None),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "timestamp": (
        pd.Timestamp,
        lambda value: _pack_to_json(value.isoformat(), get_zone_name(value.tz)),
        _parse_timestamp,
    ),
    "datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "timedelta": (dt.timedelta, lambda value: str(pd.Timedelta(value)), pd.Timedelta),
    "period": (
        pd.Period,
        lambda value: _pack_to_json(value.ordinal, value.freqstr),
        _parse_period,
    ),
    "interval": (
        pd.Interval,
        lambda value: _pack_to_json(value.left, value.right, value.closed),
        lambda text: pd.Interval(*_unpack_from_json(text)),
    ),
    "tuple": (tuple, lambda value: _pack_to_json(*value), _unpack_from_json),
}
SERIALIZABLE_TYPES = (*(value_type for value_type, _, _ in _SERIALIZERS.values()), np.generic)


def pack_scalar(value: Any) -> PackedScalar:
    if isinstance(value, np.generic):
        value = pd.Series([value]).tolist()[0]
    for name, (value_type, serialize, _) in _SERIALIZERS.items():
        if isinstance(value, value_type):
            return name, serialize(value)
    raise TypeError(f"{value!r} is a {type(value).__name__}, which a model file cannot hold. Use a string.")


def unpack_scalar(packed: PackedScalar) -> Any:
    type_name, text = packed
    _, _, deserialize = _SERIALIZERS[type_name]
    return deserialize(text)
