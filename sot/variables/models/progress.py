"""`tqdm` in a function that is differentiated. The graph drives a real bar, and the trace follows only the iterable."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from sot.graph import ObjectType
from sot.ops.calls import Behaviour, call
from sot.variables.models.stdlib.output import stream_operand
from sot.variables.objects.functions import MethodVar, OutsideFunction
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Outcome, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import passed
from sot.variables.values.constants import ConstVar
from sot.variables.values.runtime_objects import RuntimeVar

#: The methods that only show something.
_METHODS = """
    clear close refresh reset set_description set_description_str set_postfix set_postfix_str unpause update write
""".split()


def show(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    return cls(None, *args, **kwargs)


#: What a gradient calls where it runs its function again.
show.quietly = lambda cls, /, *args, **kwargs: cls(disable=True)  # type: ignore[attr-defined]


def tell(bar: Any, method: str, /, *args: Any, **kwargs: Any) -> None:
    getattr(bar, method)(*args, **kwargs)


class Bar:
    """What the function gets in the place of a `tqdm`. This code is traced."""

    def __init__(self, cls: Any, /, iterable: Any = None, *args: Any, **kwargs: Any) -> None:
        if len(args) < 2 and kwargs.get("total") is None and hasattr(iterable, "__len__"):
            kwargs["total"] = len(iterable)
        self.iterable, self.real = iterable, show(cls, *args, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        for item in self.iterable:
            yield item
            tell(self.real, "update")
        tell(self.real, "close")

    def __len__(self) -> int:
        return len(self.iterable)

    def __enter__(self) -> Bar:
        return self

    def __exit__(self, *error: object) -> None:
        tell(self.real, "close")


def _method(name: str) -> Any:
    return lambda self, *args, **kwargs: tell(self.real, name, *args, **kwargs)


for _name in _METHODS:
    setattr(Bar, _name, _method(_name))


def _emit(tr: Tracer, function: Any, first: Any, args: Sequence[Var], kwargs: dict[str, Var], *kinds: Any) -> Var:
    values, named = passed(tr, args, {key: x for key, x in kwargs.items() if key != "file"})
    if "file" in kwargs:
        named["file"] = stream_operand(tr, kwargs["file"])
    return tr.lift(call(tr.g, function, [first, *values], named, Behaviour(effect=True, fresh=True), kinds))


@traces(show)
def _trace_show(tr: Tracer, cls: Var, /, *args: Var, **kwargs: Var) -> Var:
    return _emit(tr, show, real := cls.constant(tr), args, kwargs, ObjectType(real))


@traces(tell)
def _trace_tell(tr: Tracer, bar: Var, /, *args: Var, **kwargs: Var) -> Var:
    if isinstance(bar, ObjectVar) and bar.source:
        return _emit(tr, tell, tr.object_input(bar.source, bar.cls, bar.real), args, kwargs)
    return _emit(tr, tell, bar.sym(tr) if isinstance(bar, RuntimeVar) else bar.constant(tr), args, kwargs)


def call_bar(tr: Tracer, function: Var, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome | None:
    """None unless it makes a bar, or is a method of one that was made outside."""
    base = sys.modules["tqdm.std"].tqdm
    if isinstance(function, ConstVar) and issubclass(function.cls, type) and issubclass(function.value, base):
        return tr.lift(Bar).call(tr, [function, *args], kwargs)
    if isinstance(function, MethodVar):
        function, args = function.parts()[0].resolve(tr), [function.parts()[1], *args]
    is_ours = isinstance(function, OutsideFunction) and function.globals is vars(sys.modules["tqdm.std"])
    if is_ours and args and (name := function.code.co_name) in _METHODS:  # type: ignore[attr-defined]
        return tr.lift(tell).call(tr, [args[0], ConstVar(name), *args[1:]], kwargs)
    return None
