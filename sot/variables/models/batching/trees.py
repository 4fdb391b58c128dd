"""Takes nested tuples, lists, dicts and dataclasses apart, and puts them together again. This code is traced.

A *structure* is None for None, `LEAF`, or a tuple of a class, its keys and their structures. A *path* is the option
that gave the axes, the name of the whole, and then the class and the key of each step into it.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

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
            trees.append(_container(each[0], each[1], unflatten(leaves, *each[2])))
        else:
            trees.append(None if each is None else next(leaves))
    return trees


def _container(cls: Any, keys: tuple[Any, ...], parts: list[Any]) -> Any:
    if issubclass(cls, tuple):
        return cls(*parts) if hasattr(cls, "_fields") else tuple(parts)
    if issubclass(cls, list):
        return parts
    if issubclass(cls, dict):
        return (cls if cls is collections.OrderedDict else dict)(zip(keys, parts))
    # Its `__post_init__` has had its say about these values.
    made = object.__new__(cls)
    for name, part in zip(keys, parts):
        object.__setattr__(made, name, part)
    return made


def name_of(path: tuple[Any, ...]) -> str:
    steps = zip(path[2::2], path[3::2])
    return str(path[1]) + "".join(f".{key}" if is_dataclass(cls) else f"[{key!r}]" for cls, key in steps)


def _described(tree: Any) -> str:
    parts, name = parts_of(tree), type(tree).__name__
    if parts is None:
        return "an array" if hasattr(tree, "ndim") and tree.ndim else f"of type {name}"
    return f"a {name} of {len(parts)}" if isinstance(tree, tuple | list) else f"a {name} with the keys {list(parts)}"
