"""`multivariate_normal`, as a decomposition, a plain draw and a product."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from sot import ops
from sot.ops.builder import Builder
from sot.ops.elementwise import as_array, same_size
from sot.ops.random import GENERATORS
from sot.ops.signals import Unsupported
from sot.ops.sym import class_of
from sot.variables.containers.sequences import is_numeric
from sot.variables.objects.functions import OutsideFunction
from sot.variables.polyfills import callbacks
from sot.variables.state.base import Invoke, Outcome, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import apply

#: Half of NumPy's, for a covariance that is not quite positive semidefinite.
_TOLERANCE = 5e-9
_LARGEST_VARIANCE = 1e300


def _prepare(g: Builder, cls: type, mean: Any, cov: Any, size: Any = None) -> tuple[Any, ...]:
    """The arguments of `callbacks.correlated`. What NumPy would warn of takes a side exit before the draw."""
    mean, cov = as_array(g, mean), as_array(g, cov)
    g.require((mean.ndim, cov.ndim) == (1, 2) and {mean.dtype, cov.dtype} <= {np.dtype(float), np.dtype(int)})
    g.require(size is None or (class_of(size) is int and size > 0))
    g.require(mean.size > 0)
    for each in cov.shape:
        same_size(g, each, mean.size)
    u, values, vh = np.linalg.svd(cov := cov.astype(float))
    with g.ignoring("invalid", "over", "under"):
        is_close = abs(vh.transpose() * values @ vh - cov) <= _TOLERANCE * (1 + abs(cov))
        g.require(ops.apply(g, bool, [is_close.all() & (values < _LARGEST_VARIANCE).all()], {}))
    factor = (u * np.sqrt(values)).transpose() if cls is np.random.Generator else np.sqrt(values)[:, None] * vh
    shape = (1 if size is None else size, mean.size)
    return shape, factor, mean, shape[size is None :]


def _gives_a_view(cls: Any) -> bool:
    """It depends on NumPy's version."""
    return not cls(np.random.PCG64(0)).multivariate_normal([0], [[1]], 2).flags.owndata


def multivariate_normal(cls: Any, tr: Tracer, generator: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    given = dict(zip(("mean", "cov", "size"), args)) | kwargs
    is_bound = len(given) == len(args) + len(kwargs) and {"mean", "cov"} <= given.keys() <= {"mean", "cov", "size"}
    is_plain = all(is_numeric(x) or x.cls in (list, tuple, type(None)) for x in given.values())
    if is_bound and is_plain and generator.cls is cls and tr.g.runs_as_traced and tr.has_objects:
        roll_back = tr.g.savepoint()
        with suppress(Unsupported):
            parts = _prepare(tr.g, cls, **{name: x.lower(tr) for name, x in given.items()})
            finish: Any = callbacks.correlated
            return Invoke(OutsideFunction(finish, None), [generator, *map(tr.lift, (*parts, _gives_a_view(cls)))], {})
        roll_back()
    return apply(tr, cls.multivariate_normal, [generator, *args], kwargs)


for _cls in GENERATORS:
    traces(_cls.multivariate_normal)(partial(multivariate_normal, _cls))
