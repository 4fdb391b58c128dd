import collections
import functools
import operator
import sys
import types

import numpy as np
import pytest

from sot.graph.names import Directory, Nameless, Stale

SOURCE = """
import functools

def outer(k):
    return lambda x: x + k

class Box:
    __slots__ = ("item",)

    @property
    def size(self):
        return 1

@functools.lru_cache
def cached(x):
    return x in {"a", "b", "c"}

alias = outer(1)
sizes = frozenset({1, 2})
"""


def load(monkeypatch, source=SOURCE):
    module = types.ModuleType("named")
    module.__file__ = "named.py"
    exec(compile(source, module.__file__, "exec"), vars(module))
    monkeypatch.setitem(sys.modules, "named", module)
    return module


def held(module):
    box = module.Box
    return [module, vars(module), box, box.item, box.size.fget.__code__, module.cached, module.alias.__code__]


def test_names_lead_to_the_like_objects_of_a_module_that_is_loaded_again(monkeypatch):
    names = list(map(Directory(None).name, held(load(monkeypatch))))
    assert str(names[4]) == "named.Box.size.fget.__code__"
    again = held(load(monkeypatch))
    assert all(map(operator.is_, map(Directory(None).find, names), again))


@pytest.mark.parametrize(
    "thing", [np.sum, np.add, np.float32, np.ndarray.sum, np.r_, len, type(None), type({}.keys()), collections.deque]
)
def test_what_libraries_hold_has_a_name(thing):
    assert Directory(None).find(Directory(None).name(thing)) is thing


@pytest.mark.parametrize(
    ("pick", "old", "new"),
    [
        (lambda module: module.outer, "x + k", "x - k"),
        (lambda module: module.cached, '"c"', '"d"'),
        (lambda module: module.Box, '("item",)', '("item", "other")'),
        (lambda module: module.Box.size.fget.__code__, "return 1", "return 1.0"),
        (lambda module: module.Box.size.fget.__code__, "def size", "def width"),
        (lambda module: module.alias, "outer(1)", "outer"),
        (lambda module: module.sizes, "{1, 2}", "{1, 3}"),
    ],
)
def test_an_edit_makes_a_name_stale(pick, old, new, monkeypatch):
    module, directory = load(monkeypatch), Directory(None)
    directory.name(module)
    name = directory.name(pick(module))
    load(monkeypatch, SOURCE.replace(old, new))
    with pytest.raises(Stale, match="named"):
        Directory(None).find(name)


def test_what_only_the_traced_function_holds_is_named_from_there():
    class Local:
        pass

    function = functools.partial(lambda: Local())
    assert Directory(function).find(Directory(function).name(Local)) is Local
    with pytest.raises(Nameless, match="Local"):
        Directory(None).name(Local)
