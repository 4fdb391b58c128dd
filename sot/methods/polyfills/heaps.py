"""The functions of `heapq`, for instances of a class that orders them in Python. They compare as its C code does."""

from typing import Any

from sot.methods.polyfills import rarely


def likely_of(value: Any, cls: type) -> Any:
    """Native code guesses that it has that class."""
    return value


def _precedes(heap: list[Any], first: int, second: int, cls: type) -> bool:
    size = len(heap)
    outcome = True if likely_of(heap[first], cls) < likely_of(heap[second], cls) else False
    if len(heap) != size:
        rarely()
        raise RuntimeError("list changed size during iteration")
    return outcome


def _rise(heap: list[Any], at: int, cls: type) -> None:
    while at > 0 and _precedes(heap, at, parent := (at - 1) >> 1, cls):
        heap[at], heap[parent] = heap[parent], heap[at]
        at = parent


def push(heap: list[Any], item: Any, cls: type) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, cls)


def pop(heap: list[Any], cls: type) -> Any:
    last = heap.pop()
    if not heap:
        return last
    least, heap[0] = heap[0], last
    at, size = 0, len(heap)
    while at < size >> 1:
        child = 2 * at + 1
        if child + 1 < size and not _precedes(heap, child, child + 1, cls):
            child += 1
        heap[at], heap[child] = heap[child], heap[at]
        at = child
    _rise(heap, at, cls)
    return least
