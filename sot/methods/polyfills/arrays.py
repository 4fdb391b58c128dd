"""NumPy's iterators over the places in an array."""

from collections.abc import Iterator
from typing import Any


def places_in_two(rows: int, columns: int) -> Iterator[Any]:
    for i in range(rows):
        for j in range(columns):
            yield i, j


def places_in_three(layers: int, rows: int, columns: int) -> Iterator[Any]:
    for i in range(layers):
        for j in range(rows):
            for k in range(columns):
                yield i, j, k


def places_and_elements(matrix: Any) -> Iterator[Any]:
    rows, columns = matrix.shape
    for i in range(rows):
        for j in range(columns):
            yield (i, j), matrix[i, j]
