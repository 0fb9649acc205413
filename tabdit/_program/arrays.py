"""Array API access for the executor, which runs on NumPy arrays and, on a GPU, on tensors."""

import weakref
from typing import Any, Literal

import numpy as np
from array_api_compat import array_namespace

# An int64 array or tensor.
type Array = Any

# By the id of a NumPy table, and then by device.
_device_tables: dict[int, dict[Any, Array]] = {}


def is_on_host(array: Array) -> bool:
    """Return whether reading the values of `array` needs no synchronization with a device."""
    return isinstance(array, (np.ndarray, np.generic, int))


def get_namespace(array: Array) -> Any:
    # NumPy implements the standard itself. The general lookup takes longer than an operation on one row.
    return np if is_on_host(array) else array_namespace(array)


def get_table_like(table: np.ndarray, template: Array) -> Array:
    """Return the constant `table` on the device of `template`. It is copied there once in its lifetime."""
    if is_on_host(template):
        return table
    if id(table) not in _device_tables:
        _device_tables[id(table)] = {}
        weakref.finalize(table, _device_tables.pop, id(table), None)
    copies = _device_tables[id(table)]
    if template.device not in copies:
        copies[template.device] = array_namespace(template).asarray(table, device=template.device, copy=True)
    return copies[template.device]


def to_integers(mask: Array) -> Array:
    xp = get_namespace(mask)
    return xp.astype(mask, xp.int64)


def search_sorted(table: Array, values: Array, side: Literal["left", "right"] = "left") -> Array:
    """Return the insertion indices of `values` in the ascending (n,) `table`."""
    if is_on_host(table):
        return table.searchsorted(values, side)
    # torch warns about a strided view, such as a column of cells.
    return array_namespace(table).searchsorted(table, values.contiguous(), side=side)


def clip_below(values: Array, limit: Array | int) -> Array:
    # NumPy's `clip` is several times slower on one row, and `maximum` would copy a scalar to the device.
    return np.maximum(values, limit) if is_on_host(values) else values.clip(min=limit)


def clip_above(values: Array, limit: Array | int) -> Array:
    return np.minimum(values, limit) if is_on_host(values) else values.clip(max=limit)
