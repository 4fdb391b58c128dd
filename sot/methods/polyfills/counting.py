"""Making a `Counter` of items."""

from collections import Counter
from typing import Any


def new_counter() -> Counter[Any]:
    return Counter()


def counted(items: Any) -> Counter[Any]:
    counts = new_counter()
    for item in items:
        count_in(counts, item)
    return counts


def count_in(counts: Counter[Any], item: Any) -> None:
    counts.update((item,))
