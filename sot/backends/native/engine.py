"""Turns a module of IR into machine code in this process."""

import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from llvmlite.binding.newpassmanagers import NewPassManager

from sot.backends.native import disk_cache, symbols
from sot.backends.native.ir import Module

#: Changes whenever the same IR would be compiled differently.
_PIPELINE = "2"

#: One thread at a time is inside LLVM, and none is at a fork, whose child would inherit LLVM's locks held.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # Code is also freed, and symbols are named, under llvmlite's own lock alone. It is taken second.
    for held in (llvm.ffi.lib._lock._lock, lock):
        os.register_at_fork(before=held.acquire, after_in_parent=held.release, after_in_child=held.release)


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        return "+fma" in self.features or self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_half(self) -> bool:
        """Whether the CPU converts between float16 and float32."""
        return "+f16c" in self.features or self.triple.startswith(("aarch64", "arm64"))

    def machine(self, level: int) -> llvm.TargetMachine:
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, ",".join(sorted(self.features)), opt=level, reloc="pic", codemodel="small", jit=True
        )


@cache
def target() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    try:
        features = llvm.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot list them on every platform.
        features = []
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), frozenset(features))


@cache
def _machine() -> llvm.TargetMachine:
    """Kept, because its first use takes milliseconds."""
    return target().machine(2)


def vector_bytes() -> int:
    features = target().features
    return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16


class Library:
    """Loaded code, which is freed when this object is."""

    def __init__(self, ir: str, code: bytes, exports: Sequence[str]) -> None:
        #: The module as it was written.
        self.ir = ir
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target().machine(0))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._addresses: dict[str, int] = {name: self._engine.get_global_value_address(name) for name in exports}
        if missing := [name for name, address in self._addresses.items() if not address]:
            raise LookupError(f"the module does not export {', '.join(missing)}")

    def address(self, name: str) -> int:
        return self._addresses[name]


def load(module: Module, exports: Sequence[str], *, optimize: bool = True, thorough: bool = False) -> Library:
    """Without `optimize`, the IR goes to the code generator as it stands.

    `thorough` is LLVM's `-O2`, which doubles the time to compile. It pays for loops of scalars, and not for kernels.
    """
    ir = str(module)
    with lock:
        host = target()
        versions = (_PIPELINE, llvmlite.__version__, str(llvm.llvm_version_info), np.__version__, sys.version)
        key = disk_cache.key_of(ir, str((optimize, thorough)), host.triple, host.cpu, *sorted(host.features), *versions)
        code = disk_cache.read(key)
        if code is None:
            code = _compile(ir, optimize, thorough)
            disk_cache.write(key, code)
        _check_symbols(module)
        return Library(ir, code, exports)


def listing(ir: str, *, assembly: bool = False, thorough: bool = False) -> str:
    """The IR after optimisation, or the machine code, for people to read."""
    with lock, llvm.create_context() as context, _parse(ir, context) as parsed:
        _optimize(parsed, thorough)
        return str(_machine().emit_assembly(parsed) if assembly else parsed)


def _check_symbols(module: Module) -> None:
    for name, text in module.declarations.items():
        is_outside = text.startswith("declare") or "= external " in text
        is_outside = is_outside and name not in module.definitions and not name.startswith("llvm.")
        if is_outside and not symbols.is_resolved(name):
            raise LookupError(f"native code refers to the unknown symbol {name}")


def _compile(ir: str, optimize: bool, thorough: bool) -> bytes:
    # A context keeps every constant and type that it has seen, so each module has its own.
    with llvm.create_context() as context, _parse(ir, context) as parsed:
        if optimize:
            _optimize(parsed, thorough)
        return bytes(_machine().emit_object(parsed))


def _parse(ir: str, context: llvm.ContextRef) -> llvm.ModuleRef:
    header = f'target datalayout = "{_machine().target_data}" target triple = "{target().triple}" '
    parsed = llvm.parse_assembly(header + ir, context)
    try:
        parsed.verify()
    except RuntimeError:
        # The traceback would keep the module past the end of its context, and freeing it then crashes.
        parsed.close()
        raise
    return parsed


def _optimize(parsed: llvm.ModuleRef, thorough: bool) -> None:
    with llvm.create_pipeline_tuning_options(2) as options:
        # Kernels come with their vectors and their unrolling spelled out.
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        with llvm.create_pass_builder(_machine(), options) as builder:
            passes = builder.getModulePassManager() if thorough else _tidying()
            try:
                passes.run(parsed, builder)
            finally:
                # `close` finds the empty `_dispose` of the other base class, and frees nothing.
                NewPassManager._dispose(passes)
                passes.detach()


def _tidying() -> llvm.ModulePassManager:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes
