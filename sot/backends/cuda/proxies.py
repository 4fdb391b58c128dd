"""The base of the arrays that stand for another one, and have all of NumPy's operators, functions and methods."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

_VIEWS = ("T", "mT", "real", "imag")
_METHODS = frozenset(name for name, x in vars(np.ndarray).items() if callable(x) and not name.startswith("_"))
#: They change the array itself, and not its elements.
_METHODS -= {"resize", "setflags", "to_device"}


class Member:
    """Reads an attribute of its first argument, or calls a method of it."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(array, self.__name__)
        return found if self.__name__ in _VIEWS else found(*args, **kwargs)


def map_results(result: Any, leaf: Callable[[Any], Any]) -> Any:
    """NumPy's functions also return named tuples."""
    if not isinstance(result, tuple | list):
        return leaf(result)
    items = [map_results(item, leaf) for item in result]
    return getattr(type(result), "_make", type(result))(items)


def _part(name: str) -> property:
    def write(self: "Proxy", value: Any) -> None:
        if name == "imag" and self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        getattr(self, name)[...] = value

    return property(lambda self: self.apply(Member(name), self), write)


class Proxy(np.lib.mixins.NDArrayOperatorsMixin):
    __slots__ = ("__weakref__", "inner")
    inner: Any

    def apply(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    shape = property(lambda self: self.inner.shape)
    strides = property(lambda self: self.inner.strides)
    dtype = property(lambda self: self.inner.dtype)
    ndim = property(lambda self: self.inner.ndim)
    size = property(lambda self: self.inner.size)
    itemsize = property(lambda self: self.inner.itemsize)
    nbytes = property(lambda self: self.inner.nbytes)
    real, imag = _part("real"), _part("imag")

    def __getattr__(self, name: str) -> Any:
        if name in _VIEWS:
            return self.apply(Member(name), self)
        if name in _METHODS:
            return partial(self.apply, Member(name), self)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        return self.apply(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return self.apply(function, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self.apply(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.apply(operator.setitem, self, key, value)

    def __len__(self) -> int:
        return len(self.inner)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.inner)

    def __int__(self) -> int:
        return int(self.inner)

    def __float__(self) -> float:
        return float(self.inner)

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only an array of one integer and no axes can be an index")
        return int(self)

    def __complex__(self) -> complex:
        return complex(self.inner)

    def __copy__(self) -> Any:
        return self.copy("K")
