"""LLVM's pass builders, each of which serves one run of passes.

llvmlite gives every one 1.5 KB of `PassInstrumentationCallbacks`, and never frees those. Where they lie depends on how
it was built, so we free them only for the build whose layout is known.
"""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite
import llvmlite.binding as llvm

_BUILD = llvmlite.__version__, llvm.config.package_format, sys.platform, platform.machine()
IS_KNOWN = _BUILD == ("0.50.0", "wheel", "linux", "x86_64")
#: In a `llvm::PassBuilder`, the offset of the pointer to them.
_CALLBACKS = 96
_free: Any = ctypes.PyDLL(None).free if IS_KNOWN else None


@contextmanager
def pass_builder(machine: llvm.TargetMachine) -> Iterator[llvm.PassBuilder]:
    with llvm.create_pipeline_tuning_options(2) as options:
        # Kernels come with their vectors and their unrolling spelled out.
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        with llvm.create_pass_builder(machine, options) as builder:
            address = ctypes.cast(builder._ptr, ctypes.c_void_p).value or 0
            callbacks = ctypes.c_void_p.from_address(address + _CALLBACKS).value if IS_KNOWN else None
            yield builder
    if callbacks:
        _free(ctypes.c_void_p(callbacks))
