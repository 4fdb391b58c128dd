"""Moves a layer's arrays between the host and a device. Those that overlap still do afterwards."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from sot import places
from sot.nn.members import replace, search
from sot.nn.ties import Array, Placement, neighbours


def move(layer: Any, device: str) -> None:
    """All copies are made first, so that a layer for which there is no room stays as it was."""
    members = search(layer, ("array", "function"), logs=False)
    arrays = {id(member.value): member.value for member in members if member.role == "array"}
    made = dict(zip(arrays, moved(list(arrays.values()), device)))
    for _, value, role, holder, key in members:
        if role == "function":
            for cell in value.__closure__ or ():
                if cell != types.CellType():
                    cell.cell_contents = made.get(id(cell.cell_contents), cell.cell_contents)
        elif made[id(value)] is not value:
            replace(holder, key, made[id(value)])


def moved(arrays: Sequence[Any], device: str) -> list[Any]:
    is_to_host = places.checked(device) == "cpu"
    if not is_to_host:
        places.on_device().require()
    made, twins = list(arrays), [places.twin_of(array) for array in arrays]
    groups = neighbours(twins)
    groups += [[k] for k in set(range(len(arrays))).difference(*groups)]
    for group in groups:
        held = [arrays[k] for k in group]
        if places.is_on_device(held[0]):
            copies = _to_host(held) if is_to_host else map(places.adopted, held)
        else:
            copies = held if is_to_host or any(map(_stays, held)) else _to_device(held)
        for k, copy in zip(group, copies):
            made[k] = copy
    return made


def _stays(array: Array) -> bool:
    return id(array) in places.pinned or not places.on_device().can_hold(array)


def _laid_out(arrays: Sequence[Array]) -> tuple[Array, list[tuple[int, Any, Any, Any]]]:
    """New bytes that have the values of overlapping arrays, and the offset, shape, strides and dtype of each there."""
    low = min(Placement.of(array).bounds[0] for array in arrays)
    # Every element stays aligned.
    placements = [Placement.of(array, low - low % 16) for array in arrays]
    memory = np.zeros(max(each.bounds[1] for each in placements), np.uint8)
    for array, at in zip(arrays, placements):
        np.ndarray(at.shape, array.dtype, memory, at.start, at.strides)[...] = array
    return memory, [(at.start, at.shape, at.strides, array.dtype) for array, at in zip(arrays, placements)]


def _to_device(arrays: Sequence[Array]) -> list[Any]:
    there = places.on_device()
    if len(arrays) == 1:
        return [there.upload(arrays[0])]
    memory, views = _laid_out(arrays)
    storage = there.storage.holding(memory)
    return [there.view(storage, *each) for each in views]


def _to_host(arrays: Sequence[Any]) -> list[Array]:
    if len(arrays) == 1:
        return [places.to_host(arrays[0])]
    with places.on_device().on_host(arrays) as twins:
        memory, views = _laid_out(twins)
    return [np.ndarray(shape, dtype, memory, start, strides) for start, shape, strides, dtype in views]
