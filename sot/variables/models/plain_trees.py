"""Takes nested tuples, lists, dicts and dataclasses apart, and puts them together again.

This is for real values, and `vmap` has it traced. `trees` does the same for trackers.

A *structure* is None for None, `LEAF`, or a tuple of a class, its keys and their structures. A *path* is the option
that gave the axes, the name of the whole, and then the class and the key of each step into it.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

from sot.intrinsics import Ragged

LEAF = "leaf"


def is_dataclass(cls: type) -> bool:
    return hasattr(cls, "__dataclass_fields__")


def parts_of(tree: Any) -> dict[Any, Any] | None:
    """None for a leaf."""
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return tree
    if is_dataclass(type(tree)):
        fields = type(tree).__dataclass_fields__.items()
        return {name: getattr(tree, name) for name, field in fields if field._field_type.name == "_FIELD"}
    return None


def flatten(found: list[Any], tree: Any, axes: Any, *path: Any) -> Any:
    """Gives the structure, and appends each leaf with its axis and path. Where `axes` is None, all is one leaf."""
    if axes is not None and tree is None:
        return None
    parts = None if axes is None else parts_of(tree)
    given = parts_of(axes)
    if given is not None and (parts is None or not _is_alike(tree, parts, axes, given)):
        raise ValueError(f"{path[0]} has {_described(axes)} for {name_of(path)}, which is {_described(tree)}")
    if parts is None:
        found.append((tree, axes, path))
        return LEAF
    cls, inner = type(tree), []
    for key, part in parts.items():
        inner.append(flatten(found, part, axes if given is None else given[key], *path, cls, key))
    return cls, tuple(parts), tuple(inner)


def _is_alike(tree: Any, parts: dict[Any, Any], axes: Any, given: dict[Any, Any]) -> bool:
    """A list stands for a tuple, and a dict for a dataclass."""
    if isinstance(tree, tuple | list) != isinstance(axes, tuple | list) or len(parts) != len(given):
        return False
    return all([key in given for key in parts])


def unflatten(leaves: Iterator[Any], *structures: Any) -> list[Any]:
    trees = []
    for each in structures:
        if type(each) is tuple:
            trees.append(container(each[0], each[1], unflatten(leaves, *each[2])))
        else:
            trees.append(None if each is None else next(leaves))
    return trees


def container(cls: Any, keys: tuple[Any, ...], parts: list[Any]) -> Any:
    if issubclass(cls, tuple):
        return cls._make(parts) if hasattr(cls, "_fields") else tuple(parts)
    if issubclass(cls, list):
        return parts
    if issubclass(cls, dict):
        return (cls if cls is collections.OrderedDict else dict)(zip(keys, parts))
    # Its `__post_init__` has had its say about these values.
    made = object.__new__(cls)
    for name, part in zip(keys, parts):
        object.__setattr__(made, name, part)
    return made


def name_of_part(name: str, cls: type, key: Any) -> str:
    return f"{name}.{key}" if is_dataclass(cls) or issubclass(cls, Ragged) else f"{name}[{key!r}]"


def name_of(path: tuple[Any, ...]) -> str:
    name = str(path[1])
    for cls, key in zip(path[2::2], path[3::2]):
        name = name_of_part(name, cls, key)
    return name


def described(cls: type, parts: dict[Any, Any] | None) -> str:
    if parts is None or issubclass(cls, Ragged):
        return f"of type {cls.__name__}"
    if issubclass(cls, tuple | list):
        return f"a {cls.__name__} of length {len(parts)}"
    return f"a {cls.__name__} with the keys {list(parts)}"


def _described(tree: Any) -> str:
    return "an array" if hasattr(tree, "ndim") and tree.ndim else described(type(tree), parts_of(tree))
