"""NumPy's own subclasses of its array: masked arrays and `np.memmap`."""

from typing import Any

import numpy as np

from sot.variables.concrete.wrappers.labels import is_plain_array

#: What `np.ma.nomask` is.
_NOMASK = np.False_


def masked_signature(array: Any) -> tuple[Any, ...] | None:
    own, data = array.__dict__, np.asarray(array)
    mask, fill = own["_mask"], own["_fill_value"]
    if own["_optinfo"] or own["_baseclass"] is not np.ndarray or own["_isfield"] or not is_plain_array(data):
        return None
    if mask is not _NOMASK and not (type(mask) is np.ndarray and mask.dtype == bool and mask.shape == data.shape):
        return None
    if not data.ndim or (fill is not None and (type(fill) is not np.ndarray or fill.ndim)):
        return None
    return (
        mask is not _NOMASK,
        None if fill is None else (fill.dtype.str, fill.tobytes()),
        own["_hardmask"],
        own["_sharedmask"],
    )


def set_mask(array: Any, mask: Any, has_mask: Any, fill: Any, is_hard: bool, is_shared: bool) -> Any:
    mask = mask if has_mask else _NOMASK
    array.__dict__.update(_mask=mask, _fill_value=fill, _hardmask=is_hard, _sharedmask=is_shared)
    return array


def new_masked(cls: Any, data: Any, *state: Any) -> Any:
    return set_mask(data.view(cls), *state)


def mapped_signature(array: Any) -> tuple[Any, ...] | None:
    return () if is_plain_array(np.asarray(array)) and array.ndim and array._mmap is not None else None


def part_of_file(view: Any, whole: Any) -> Any:
    part = view.view(np.memmap)
    part.__dict__.update({name: whole.__dict__[name] for name in ("_mmap", "filename", "offset", "mode")})
    return part
