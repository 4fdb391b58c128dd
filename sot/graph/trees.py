"""Nested tuples, lists, dicts and slices, such as the arguments of a call."""

from collections.abc import Callable
from typing import Any


def map_tree(tree: Any, leaf: Callable[[Any], Any]) -> Any:
    """Rebuilds nested tuples, lists, dicts and slices, with `leaf` applied to everything else."""
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([map_tree(item, leaf) for item in tree])
    if kind is dict:
        return {key: map_tree(item, leaf) for key, item in tree.items()}
    if kind is slice:
        return slice(*map_tree((tree.start, tree.stop, tree.step), leaf))
    return leaf(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_tree(tree, found.append)
    return found
