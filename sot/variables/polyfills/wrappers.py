"""What takes more than one step in the models of wrappers. A graph may leave between two writes."""

from typing import Any

import numpy as np


def each_item(sequence: Any) -> Any:
    for k in range(len(sequence)):
        yield sequence[k]


def assign_masked(data: Any, mask: Any, key: Any, value: Any, is_masked: Any) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        data[key] = value
    mask[key] = is_masked


def update_masked(target: Any, update: Any, mask: Any, other_mask: Any, other_data: Any) -> Any:
    mask |= other_mask
    return update(target, other_data)


def divide_masked(target: Any, data: Any, mask: Any, divisor: Any, is_refused: Any) -> Any:
    mask |= is_refused
    data /= np.where(mask, divisor.dtype.type(1), divisor)
    return target
