"""The engines that are compared, each given its best chance."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.case import Case

#: From a benchmark's name, its case and its function, to a function that gives the same answers.
Engine = Callable[[str, Case, Callable[..., Any]], Callable[..., Any]]


def sot(name: str, case: Case, function: Callable[..., Any]) -> Callable[..., Any]:
    import sot

    return sot.jit(function)


def numba(name: str, case: Case, function: Callable[..., Any]) -> Callable[..., Any]:
    """A rewrite where there is one."""
    import numba

    from benchmarks.numba_rewrites import REWRITES

    return numba.njit(REWRITES.get(name, function), fastmath=name in REWRITES)


def numba_parallel(name: str, case: Case, function: Callable[..., Any]) -> Callable[..., Any]:
    """With `parallel=True`, and `prange` in the loops whose iterations are independent."""
    import numba

    from benchmarks.numba_rewrites import REWRITES

    if name in REWRITES:
        return numba.njit(REWRITES[name], parallel=True, fastmath=True)
    if case.independent:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        for node in ast.walk(tree):
            if isinstance(node, ast.For) and ast.unparse(node.target) == case.independent:
                node.iter.func.id = "prange"
        namespace = {**function.__globals__, "prange": numba.prange}
        exec(compile(tree, inspect.getfile(function), "exec"), namespace)
        function = namespace[function.__name__]
    return numba.njit(function, parallel=True)


def jax(name: str, case: Case, function: Callable[..., Any]) -> Callable[..., Any]:
    """A rewrite where there is one. Its time includes copying what it updates back into the arguments."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from benchmarks.jax_rewrites import REWRITES

    rewrite, updated = REWRITES.get(name, (lambda *args: (function(*args),), ()))
    compiled = jax.jit(rewrite)

    def run(*args: Any) -> Any:
        result, *new = jax.tree.map(np.asarray, compiled(*args))
        for position, array in zip(updated, new):
            args[position][...] = array
        return result

    return run


def torch(name: str, case: Case, function: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    return torch.compile(function)


ENGINES: dict[str, Engine] = {engine.__name__: engine for engine in (sot, numba, numba_parallel, jax, torch)}
