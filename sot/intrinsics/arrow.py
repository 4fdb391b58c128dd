"""Values and offsets as Arrow's list arrays, and back. Axes after the first of the values are lists of a fixed size."""

from typing import Any

import numpy as np

from sot.intrinsics.offsets import Lod
from sot.intrinsics.segments import Array


def _pyarrow() -> Any:
    try:
        import pyarrow
    except ImportError as error:
        raise ImportError("Arrow's arrays need the pyarrow package: pip install pyarrow", name="pyarrow") from error
    return pyarrow


def to_lists(values: Array, lod: Lod) -> Any:
    pa = _pyarrow()
    if 0 in values.shape[1:]:
        raise ValueError(f"Arrow has no lists with a fixed size of 0, as values of shape {values.shape} would need")
    array = pa.array(values.reshape(-1))
    for size in values.shape[:0:-1]:
        array = pa.FixedSizeListArray.from_arrays(array, size)
    for offsets in lod[::-1]:
        array = pa.LargeListArray.from_arrays(offsets, array)
    return array


def from_lists(array: Any) -> tuple[Array, list[Array]]:
    pa = _pyarrow()
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if not isinstance(array, pa.ListArray | pa.LargeListArray) or isinstance(array, pa.MapArray):
        what = f"an array of {array.type}" if isinstance(array, pa.Array) else f"a {type(array).__name__}"
        raise TypeError(f"from_arrow() takes a list or large_list array of pyarrow's, but was given {what}")
    lod: list[Array] = []
    while isinstance(array, pa.ListArray | pa.LargeListArray):
        _refuse_nulls(array, f"level {len(lod)}")
        offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int64)
        lod.append(offsets - offsets[0])
        array = array.flatten()
    shape = [len(array)]
    while isinstance(array, pa.FixedSizeListArray):
        _refuse_nulls(array, "the values")
        shape.append(array.type.list_size)
        array = array.flatten()
    if pa.types.is_nested(array.type):
        raise TypeError(f"the values of a Ragged cannot be {array.type}")
    _refuse_nulls(array, "the values")
    values = np.empty(0) if pa.types.is_null(array.type) else array.to_numpy(zero_copy_only=False)
    return values.reshape(shape), lod


def _refuse_nulls(array: Any, place: str) -> None:
    if array.null_count:
        raise ValueError(f"a Ragged has no nulls, but there are {array.null_count} in {place}: fill or drop them first")
