"""`copy`, whose source is traced but for these."""

from __future__ import annotations

import copy
import copyreg

import numpy as np

from sot.ops import GraphBreak
from sot.variables.containers.dicts import DictVar, new_dict
from sot.variables.containers.sequences import TupleVar
from sot.variables.objects.functions import OutsideFunction
from sot.variables.objects.instances import ObjectVar, native_base
from sot.variables.state.base import Outcome, Structure, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import apply
from sot.variables.values.constants import NONE, ConstVar, inherits
from sot.variables.values.graph_values import GraphVar


def _is_atomic(x: Var) -> bool:
    return x.cls in (bool, int, float, complex, str, bytes, type(None))


@traces(copy.deepcopy)
def deep_copy(tr: Tracer, x: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    """The original looks up each object by its address, which numbers do not have in a trace."""
    if _is_atomic(x) or (isinstance(x, GraphVar | ConstVar) and issubclass(x.cls, np.number | np.bool_)):
        return x
    if isinstance(x, Structure) and x.cls is tuple and all(_is_atomic(item.resolve(tr)) for item in x.parts()):
        return x
    return OutsideFunction(copy.deepcopy, None).call(tr, [x, *args], kwargs)  # type: ignore[arg-type]


@traces(np.ndarray.__copy__, np.ndarray.__deepcopy__)
def copy_array(tr: Tracer, array: Var, memo: Var = NONE, /) -> Var:
    return apply(tr, np.ndarray.copy, [array], {"order": ConstVar("K")})


@traces(object.__reduce_ex__)
def take_apart(tr: Tracer, instance: Var, protocol: Var, /) -> Var:
    """For an instance with a `__dict__` and nothing else."""
    cls = instance.cls
    plain = all(inherits(tr, cls, name, object) for name in ("__reduce__", "__getstate__"))
    plain = plain and not any(tr.lookup(cls, name) for name in ("__getnewargs__", "__getnewargs_ex__", "__slots__"))
    names = instance.instance_dict(tr) if plain and native_base(cls) is object else None
    if not isinstance(instance, ObjectVar) or not isinstance(names, DictVar) or protocol.constant(tr) < 2:
        raise GraphBreak(f"a {cls.__name__} is copied, which has more than a __dict__", "give it a __copy__ method")
    state = new_dict(tr, names.read(tr)) if names.length(tr) else NONE
    return TupleVar([tr.lift(copyreg.__newobj__), tr.lift((cls,)), state, NONE, NONE])  # type: ignore[attr-defined]
