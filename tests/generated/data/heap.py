"""Looks at the objects that a call leaves behind: what they hold, which are one object, and who refers to them."""

import collections
import enum
import gc
import sys
import types
from array import array
from random import Random

import numpy as np

#: What belongs to the program's code, and not to its data.
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, enum.Enum)
_ATOMS = (int, float, complex, str, bytes, np.generic, types.NoneType)


def describe(roots):
    """A line for each value that the roots reach. A mutable object that was met before is described by that path."""
    lines, paths, stack = [], {}, list(roots.items())[::-1]
    while stack:
        path, value = stack.pop()
        if id(value) in paths:
            lines.append((path, f"the same object as {paths[id(value)][0]}"))
            continue
        if not isinstance(value, (*_ATOMS, *_CODE, tuple, frozenset)):
            paths[id(value)] = path, value
        own, parts = _parts(value)
        lines.append((path, f"{type(value).__name__} {own}"))
        stack += [(path[-80:] + step, part) for step, part in reversed(parts)]
    return lines


def _parts(value):
    if isinstance(value, int):
        return hex(value) if abs(value) > 10**40 else repr(value), []
    if isinstance(value, (*_ATOMS, bytearray, array, enum.Enum)):
        # The repr of a float gives all its bits, but for those of a NaN.
        return repr(value), []
    if isinstance(value, _CODE):
        return value.__name__, []
    if isinstance(value, Random):
        return f"in state {_digest(value.getstate())}", []
    if isinstance(value, np.random.Generator):
        return f"in state {value.bit_generator.state}", []
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.tolist()}, {value.strides}, {value.flags.num}", [(".base", value.base)]
    if isinstance(value, BaseException):
        return str(value), [(f".{name}", getattr(value, name)) for name in ("args", "__cause__", "__context__")]
    if isinstance(value, dict):
        parts = [part for at, (k, v) in enumerate(value.items()) for part in ((f".key{at}", k), (f".value{at}", v))]
        return f"of {len(value)}, {getattr(value, 'default_factory', None)}", parts
    if isinstance(value, list | tuple | set | frozenset | collections.deque):
        return f"of {len(value)}, {getattr(value, 'maxlen', None)}", [(f"[{at}]", v) for at, v in enumerate(value)]
    names = [name for name in getattr(value, "__slots__", None) or vars(value) if hasattr(value, name)]
    return f"with {names}", [(f".{name}", getattr(value, name)) for name in names]


def _digest(state):
    return hash(state[1]), state[2]


def surplus(objects):
    """Adds all that the objects reach to the list. Gives, by id, how many references to each come from elsewhere.

    That is above 0 after a leak, and below 0 if a reference was lost. Dicts do not show their references to strings
    that are keys, so those are left out.
    """
    inside, keys = reach(objects)
    objects.append(object())
    counts = [sys.getrefcount(each) for each in objects]
    objects.pop()
    return {
        id(each): count - counts[-1] - inside[id(each)] for each, count in zip(objects, counts) if id(each) not in keys
    }


def reach(objects):
    """Adds all that the objects reach to the list. Gives their references to each other, and their keys of text."""
    known = {id(each): each for each in objects}
    objects[:] = known.values()
    inside, keys = collections.Counter(), set()
    for holder in objects:
        if isinstance(holder, dict):
            keys.update(id(key) for key in holder if isinstance(key, str))
        if isinstance(holder, np.random.Generator):
            continue
        # An array does not show the collector its base.
        for each in [holder.base] if isinstance(holder, np.ndarray) else gc.get_referents(holder):
            if not isinstance(each, (*_CODE, types.TracebackType)):
                inside[id(each)] += 1
                if id(each) not in known:
                    known[id(each)] = each
                    objects.append(each)
    return inside, keys


def count_instances(namespace):
    """How many instances of the module's classes are alive, among the objects that are not frozen."""
    classes = {each for each in namespace.values() if isinstance(each, type) and each.__module__ == "generated_data"}
    return sum(type(each) in classes for each in gc.get_objects())


def constants(namespace):
    """The long-lived objects that compiled code is likely to refer to."""
    found, codes = [None, True, False, (), *range(-5, 257), *map(chr, range(128)), *namespace.values()], []
    for each in namespace.values():
        if isinstance(each, type) and each.__module__ == "generated_data":
            found += vars(each).values()
    codes += [each.__code__ for each in found if isinstance(each, types.FunctionType)]
    for code in codes:
        found += [code, *code.co_consts, *code.co_names]
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return list({id(each): each for each in found}.values())
