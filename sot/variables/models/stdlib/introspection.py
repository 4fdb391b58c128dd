"""What `inspect.signature` needs: mapping proxies and the recursion limit."""

from __future__ import annotations

import inspect
import sys
from functools import partial
from types import MappingProxyType
from typing import Any

from sot.graph.guards import Applied, fixed
from sot.ops import GraphBreak
from sot.variables.concrete.questions import recursion_limit_of
from sot.variables.models.stdlib.partials import Holder
from sot.variables.objects.attributes import ClassNames, get_attr
from sot.variables.objects.functions import OutsideFunction
from sot.variables.polyfills import signatures
from sot.variables.state.base import Invoke, Outcome, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE


@traces(MappingProxyType)
def make_proxy(tr: Tracer, mapping: Var, /) -> Var:
    if not issubclass(mapping.cls, dict):
        raise GraphBreak(f"a mappingproxy is made of a {mapping.cls.__name__}")
    return Holder(MappingProxyType, [mapping], {})


def _through_proxy(name: str, tr: Tracer, proxy: Var, /, *args: Var) -> Outcome:
    if not isinstance(proxy, Holder | ClassNames) or proxy.cls is not MappingProxyType:
        raise GraphBreak("this mappingproxy was made outside the trace, or before a break", "convert it with dict()")
    mapping = proxy.items[0].resolve(tr)
    if name == "get":
        args = (*args, NONE) if len(args) == 1 else args
    method = tr.special(mapping, name) if name.startswith("__") else tr.settle(get_attr(tr, mapping, name))
    return method.resolve(tr).call(tr, args, {})


for _name in "__getitem__ __contains__ __iter__ __len__ get keys values items copy".split():
    traces(vars(MappingProxyType)[_name])(partial(_through_proxy, _name))


@traces(sys.getrecursionlimit)
def recursion_limit(tr: Tracer) -> Var:
    return tr.wrap(sys.getrecursionlimit(), Applied(fixed(sys, "sys"), recursion_limit_of, "the recursion limit"))


@traces(inspect.getfullargspec)
def full_argument_specification(tr: Tracer, func: Var) -> Outcome:
    functions: Any = inspect.getfullargspec, signatures.getfullargspec
    general, quick = (OutsideFunction(each, None) for each in functions)
    return Invoke(quick, [general, func], {}, whole=True)
