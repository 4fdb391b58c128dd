"""In a trace, every array is a NumPy array. What depends on where it really lives is left to CPython."""

from __future__ import annotations

import os

from sot import places
from sot.graph.guards import fixed
from sot.nn import files
from sot.ops import GraphBreak
from sot.variables.state.base import Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar


@traces(places.is_on_device)
def _is_on_device(tr: Tracer, x: Var, /) -> Var:
    return ConstVar(places.is_device_class(x.resolve(tr).cls))


def _setting(environment: os._Environ[str]) -> str:
    return environment.get("SOT_DEVICE", "").strip().lower() or "cpu"


@traces(places.default)
def _default(tr: Tracer, /) -> Var:
    if tr.ask(fixed(os.environ, "os.environ"), os.environ, _setting, name="SOT_DEVICE") != "cpu":
        raise GraphBreak("this makes a layer on the device that SOT_DEVICE names", "make it outside the function")
    return ConstVar("cpu")


@traces(files.write)
def _write(tr: Tracer, /, *args: Var) -> Var:
    raise GraphBreak("this saves a layer", "save it outside the jitted function")
