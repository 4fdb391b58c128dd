"""A dictionary that can be wound back, for what holds only inside a region or an instruction."""

from collections.abc import Iterable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Scope(Generic[K, V]):
    def __init__(self, entries: dict[K, V] | None = None) -> None:
        self.entries: dict[K, V] = entries or {}
        self._trail: list[tuple[K, V | None]] = []

    def get(self, key: K) -> V | None:
        return self.entries.get(key)

    def __setitem__(self, key: K, value: V) -> None:
        self._trail.append((key, self.entries.get(key)))
        self.entries[key] = value

    def update(self, changes: Iterable[tuple[K, V]]) -> None:
        for key, value in changes:
            self[key] = value

    def mark(self) -> int:
        return len(self._trail)

    def changed_since(self, mark: int) -> list[K]:
        return [key for key, _ in self._trail[mark:]]

    def rewind(self, mark: int) -> list[tuple[K, V]]:
        """Undoes what was set since `mark`, and returns it in a form that `update` takes."""
        undone = []
        while len(self._trail) > mark:
            key, old = self._trail.pop()
            undone.append((key, self.entries.pop(key)))
            if old is not None:
                self.entries[key] = old
        return undone[::-1]
