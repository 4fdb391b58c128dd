"""Data arrays and datasets."""

import sys
from typing import Any

import numpy as np

from sot.variables.concrete.wrappers.labels import is_plain_array, same_index

_OPTIONS = "keep_attrs arithmetic_join arithmetic_broadcast arithmetic_compat use_bottleneck use_numbagg".split()


def options(_: object = None) -> tuple[Any, ...]:
    return tuple(map(sys.modules["xarray.core.options"].OPTIONS.get, _OPTIONS))


def values_of(variable: Any) -> Any:
    """None where getting them would read a file or start a computation."""
    data = variable._data
    return data if type(data) is np.ndarray else variable.data if variable._in_memory else None


def has_plain_values(variable: Any) -> bool:
    return is_plain_array(values_of(variable))


def holds_array(variable: Any) -> bool:
    return type(variable._data) is np.ndarray


def _outline(variables: dict[Any, Any], indexes: dict[Any, Any]) -> tuple[Any, ...] | None:
    """Each variable's name, dimensions, names of attributes, and whether it has an index, which is a default one."""
    usual = sys.modules["xarray.core.indexes"].PandasIndex
    for name, index in indexes.items():
        if type(index) is not usual or variables[name]._dims != (name,):
            return None
    return tuple([(name, x._dims, tuple(x._attrs or ()), name in indexes) for name, x in variables.items()])


def array_signature(array: Any) -> tuple[Any, ...] | None:
    variable, coordinates = array._variable, _outline(array._coords, array._indexes)
    if coordinates is None or not has_plain_values(variable):
        return None
    return variable._dims, tuple(variable._attrs or ()), array._name is None, coordinates, holds_array(variable)


def dataset_signature(dataset: Any) -> tuple[Any, ...] | None:
    variables = _outline(dataset._variables, dataset._indexes)
    return None if variables is None else (variables, tuple([name in dataset._coord_names for name, *_ in variables]))


def same_labels(a: Any, b: Any) -> bool | None:
    """For two coordinates with indexes. None if they differ, since their arrays would have to be aligned."""
    return (a is b or (a.coord_dtype == b.coord_dtype and same_index(a.index, b.index))) or None


def same_values(a: Any, b: Any) -> bool | None:
    """For two coordinates without indexes. None if it takes xarray to tell."""
    if a._data is b._data:
        return True
    if type(a._data) is type(b._data) is np.ndarray and a.dtype == b.dtype and not a.dtype.hasobject:
        return bool(a.equals(b))
    return None


def coordinate_like(variable: Any, attrs: dict[Any, Any] | None, encoding: Any) -> Any:
    return type(variable)(variable._dims, variable._data, attrs, encoding, fastpath=True)


def new_array(cls: Any, values: Any, dims: Any, name: Any, attrs: Any, encoding: Any, coords: Any, indexes: Any) -> Any:
    variable = sys.modules["xarray"].Variable(dims, values, attrs, encoding, fastpath=True)
    return cls(variable, coords or {}, name=name, indexes=indexes or {}, fastpath=True)
