"""Takes an object apart for a comparison, so that none of its state is passed over."""

import collections
import io
import pickle
import re
import types
import weakref
from collections.abc import Callable, Iterator, MappingView
from typing import Any, NamedTuple

import numpy as np

from sot.nn import Layer
from sot.nn.copies import recipe_of
from sot.nn.members import attributes_of, captured, is_ours
from sot.testing.wrappers import public_parts
from sot.variables.objects.instances import native_base


class Part(NamedTuple):
    #: How to write it, with `{}` for the whole.
    spelling: str
    value: Any
    #: Whether it is left out when the whole is pickled, as caches and handles are.
    is_incidental: bool = False


class Opaque(Exception):
    """An object has state that cannot be read."""


def _types_in(items: Any) -> list[str]:
    return sorted(type(item).__name__ for item in items)


def _stream(stream: Any) -> Any:
    return None if stream.closed else stream.getvalue()


#: What instances of these classes hold besides their items and attributes.
_HIDDEN: list[tuple[Any, str, Callable[[Any], Any]]] = [
    (BaseException, "{}.args", lambda error: error.args),
    (BaseException, "{}.__cause__", lambda error: error.__cause__),
    (set | frozenset, "the types in {}", _types_in),
    (io.StringIO | io.BytesIO, "{}.getvalue()", _stream),
    (io.StringIO | io.BytesIO, "{}.tell()", lambda stream: stream.closed or stream.tell()),
    (np.random.Generator, "the state of {}", lambda generator: generator.bit_generator.state),
    (np.random.RandomState, "the state of {}", np.random.RandomState.get_state),
    (collections.deque, "{}.maxlen", lambda items: items.maxlen),
    (collections.defaultdict, "{}.default_factory", lambda mapping: mapping.default_factory),
    (MappingView | type({}.values()) | type({}.items()) | type({}.keys()), "list({})", list),
    (types.MappingProxyType, "dict({})", dict),
    (types.MethodType, "{}.__func__", lambda method: method.__func__),
    (
        types.MethodType | types.BuiltinMethodType | types.MethodWrapperType,
        "{}.__self__",
        lambda method: method.__self__,
    ),
    (types.FunctionType, "{}.__code__", lambda function: function.__code__),
    (types.FunctionType, "what {} captures", captured),
    (weakref.ref, "{}()", lambda reference: reference()),
    (re.Match, "the spans of {}", lambda match: (match.string, match.regs)),
    (memoryview, "np.asarray({})", np.asarray),
]
#: The classes written in C whose state the comparison reads by itself.
_KNOWN = (
    *(object, tuple, list, dict, collections.OrderedDict, set, frozenset, types.SimpleNamespace),
    *(int, float, complex, str, bytes, bytearray, np.ndarray),
)


def parts_of(value: Any) -> Iterator[Part]:
    """All but the items of a container or an array, and the value of a number or a text."""
    cls: Any = type(value)
    if is_ours(cls) and hasattr(value, "__wrapped__"):
        yield Part("{}.__wrapped__", value.__wrapped__)
        return
    if isinstance(value, type):
        yield Part("{}", Attributes({k: x for k, x in vars(value).items() if not k.startswith("__")}), True)
        return
    if (public := public_parts(value)) is not None:
        yield Part("{}", Attributes(public))
        return
    # To look may make an empty `__dict__`, which pickling then has.
    attributes = Attributes(attributes_of(value))
    if cls.__module__.startswith("pandas"):
        attributes.pop("_cache", None)
    hidden = [Part(spelling, read(value)) for base, spelling, read in _HIDDEN if isinstance(value, base)]
    yield from hidden
    is_read = bool(hidden) or native_base(cls) in _KNOWN or isinstance(value, np.generic)
    pickles_itself = not isinstance(value, Layer) and any(
        getattr(cls, name) is not getattr(object, name) for name in ("__reduce_ex__", "__reduce__", "__getstate__")
    )
    recipe = _recipe(value) if not is_read or (pickles_itself and native_base(cls) is object) else None
    if recipe is not None:
        yield Part("the state of {}", recipe[0] if len(recipe) == 1 else recipe)
    elif not is_read:
        raise Opaque
    is_incidental = recipe is not None or isinstance(value, np.ndarray)
    yield Part("{}", attributes, is_incidental)


class Attributes(dict[str, Any]):
    """These are written with a dot."""


def _recipe(value: Any) -> list[Any] | None:
    """What pickle would store: the arguments, the state and the items."""
    try:
        recipe = recipe_of(value)
    except (TypeError, NotImplementedError, pickle.PicklingError):
        return None
    if isinstance(recipe, str):
        return [recipe]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe[1:5] if part is not None]
