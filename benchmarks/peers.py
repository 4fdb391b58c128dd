"""The engines that are compared, each given its best chance."""

import ast
import hashlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.case import Case
from benchmarks.loop_rewrites import REWRITES

#: The variable that names the folder for what the peers compile.
CACHES = "PEER_CACHE_DIR"
#: From a benchmark's name, its case and its function, to a function that gives the same answers.
Engine = Callable[[str, Case, Callable[..., Any]], Callable[..., Any]]


def sot(name: str, case: Case, function: Callable[..., Any]) -> Callable[..., Any]:
    import sot

    return sot.jit(function)


def _in_loops(name: str, case: Case, function: Callable[..., Any]) -> str:
    """The source of the rewrite, if there is one, with `prange` in the loops whose iterations are independent."""
    tree = ast.parse(inspect.getsource(REWRITES.get(name, function)))
    tree.body[0].name = "program"
    for node in ast.walk(tree):
        if isinstance(node, ast.For) and ast.unparse(node.target) == case.independent:
            node.iter.func.id = "prange"
    return f"import math\nimport numpy as np\n{ast.unparse(tree)}\n"


def _saved(source: str, *options: object) -> Path:
    """In a file that is named after it and the options, beside which its compiled form can be kept."""
    path = Path(os.environ[CACHES], f"peer_{hashlib.sha256(repr((source, options)).encode()).hexdigest()[:16]}.py")
    if not path.exists():
        path.write_text(source)
    return path


def _program_in(path: Path) -> Callable[..., Any]:
    spec = importlib.util.spec_from_file_location(name := path.name.partition(".")[0], path)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.program


def numba(name: str, case: Case, function: Callable[..., Any], parallel: bool = False) -> Callable[..., Any]:
    import numba

    path = _saved(f"from numba import prange\n{_in_loops(name, case, function)}", parallel)
    return numba.njit(_program_in(path), parallel=parallel, fastmath=name in REWRITES, cache=True)


def pythran(name: str, case: Case, function: Callable[..., Any], parallel: bool = False) -> Callable[..., Any]:
    """It is compiled at the first call, for the types of that. With `parallel`, OpenMP runs each `prange`."""
    from pythran import compile_pythrancode

    source = _in_loops(name, case, function)
    pragma = r"\1#omp parallel for schedule(guided)\n" * parallel
    source = re.sub(r"(?m)^( *)(for \w+ in )prange", pragma + r"\1\2range", source)
    flags = ["-O3", "-march=native", "-DUSE_XSIMD", *["-fopenmp"] * ("#omp" in source)]
    # As `fastmath` does for Numba, but without the start-up code that would change NumPy's results too.
    flags += ["-fassociative-math", "-freciprocal-math", "-fno-signed-zeros", "-fno-trapping-math"] * (name in REWRITES)
    blas = "compiler.blas=scipy-openblas"
    compiled: list[Callable[..., Any]] = []

    def build(*args: Any) -> Callable[..., Any]:
        kinds = (f"{x.dtype}{'[]' * x.ndim}" if isinstance(x, np.ndarray) else type(x).__name__ for x in args)
        path = _saved(text := f"#pythran export program({', '.join(kinds)})\n{source}", flags)
        if not (library := path.with_suffix(EXTENSION_SUFFIXES[0])).exists():
            options = {"extra_compile_args": flags, "extra_link_args": flags, "config": [blas]}
            compile_pythrancode(path.stem, text, output_file=str(library), **options)
        return _program_in(library)

    def run(*args: Any) -> Any:
        if not compiled:
            compiled.append(build(*args))
        return compiled[0](*args)

    return run


def jax(name: str, case: Case, function: Callable[..., Any]) -> Callable[..., Any]:
    """A rewrite where there is one. Its time includes copying what it updates back into the arguments."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from benchmarks import jax_rewrites

    rewrite, updated = jax_rewrites.REWRITES.get(name, (lambda *args: (function(*args),), ()))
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


ENGINES: dict[str, Engine] = {
    "sot": sot,
    "numba": numba,
    "numba_parallel": partial(numba, parallel=True),
    "pythran": pythran,
    "pythran_parallel": partial(pythran, parallel=True),
    "jax": jax,
    "torch": torch,
}
