"""The parts of the objects of pandas, xarray and `np.ma`, without the caches that merely using them fills.

pandas shares arrays and indexes as it sees fit, until one is changed, so those are compared as copies.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def _labelled(x: Any) -> dict[str, Any]:
    own = {name: value for name, value in vars(x).items() if not name.startswith("_")}
    return {"index": x.index.view(), "attrs": x.attrs, "flags": x.flags.allows_duplicate_labels, **own}


def _frame(x: Any) -> dict[str, Any]:
    return {
        "columns": x.columns.view(),
        "arrays": [x._get_column_array(k).copy() for k in range(x.shape[1])],
        **_labelled(x),
    }


def _variable(x: Any) -> dict[str, Any]:
    data = x.to_index().copy(deep=True) if type(x).__name__ == "IndexVariable" else x._data
    data = np.asarray(data) if isinstance(data, np.generic) else data
    return {"dims": x.dims, "data": data, "attrs": dict(x._attrs or {}), "encoding": dict(x._encoding or {})}


def _coordinates(x: Any) -> dict[str, Any]:
    return {
        "coords": {name: _variable(each) for name, each in x.coords.variables.items()},
        "xindexes": {name: type(each) for name, each in x._indexes.items()},
    }


def _dataset(x: Any) -> dict[str, Any]:
    return {
        "variables": {name: x.variables[name] for name in x.data_vars},
        "attrs": dict(x.attrs),
        "encoding": dict(x.encoding),
        **_coordinates(x),
    }


def _masked(x: Any) -> dict[str, Any]:
    fill = np.ma.default_fill_value(x) if x._fill_value is None else x._fill_value
    own = {name: value for name, value in vars(x).items() if not name.startswith("_")}
    return {"mask": x._mask, "fill_value": np.asarray(fill), "hardmask": x._hardmask, **own}


_READERS: dict[tuple[str, str], Callable[[Any], dict[str, Any]]] = {
    ("pandas", "Series"): lambda x: {"array": x._values.copy(), "name": x.name, **_labelled(x)},
    ("pandas", "DataFrame"): _frame,
    ("xarray", "Variable"): _variable,
    ("xarray", "IndexVariable"): _variable,
    ("xarray", "DataArray"): lambda x: {"variable": x.variable, "name": x.name, **_coordinates(x)},
    ("xarray", "Dataset"): _dataset,
    ("numpy.ma", "MaskedArray"): _masked,
}


def public_parts(value: Any) -> dict[str, Any] | None:
    """By name. None for an object of another class."""
    for (module, name), read in _READERS.items():
        if type(value).__name__ == name and type(value) is getattr(sys.modules.get(module), name, None):
            return read(value)
    return None
