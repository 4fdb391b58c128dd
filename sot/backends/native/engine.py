"""Turns a module of IR into machine code in this process."""

import enum
import os
import sys
import threading
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from llvmlite.binding.newpassmanagers import NewPassManager

from sot.backends.native import disk_cache, emitters, symbols
from sot.backends.native.ir import Module

#: Changes whenever the same IR would be compiled differently.
_PIPELINE = "3"

#: One thread at a time directs LLVM, and none is inside it at a fork, whose child would inherit LLVM's locks held.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # Code is also freed, and symbols are named, under llvmlite's own lock alone. The last hook runs first.
    _inner = llvm.ffi.lib._lock._lock
    os.register_at_fork(before=_inner.acquire, after_in_parent=_inner.release, after_in_child=_inner.release)
    os.register_at_fork(before=emitters.rest)
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class Target(NamedTuple):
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
def _machine(level: int, seat: int) -> llvm.TargetMachine:
    """Kept, because its first use takes milliseconds. Seat 0 belongs to whoever holds the lock."""
    return target().machine(level)


def vector_bytes() -> int:
    features = target().features
    return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16


class Effort(enum.Enum):
    """What LLVM spends on a module."""

    #: Code that is generated in a fifth of the time, and keeps most values in memory.
    HASTY = enum.auto()
    #: The IR goes to the code generator as it stands.
    PLAIN = enum.auto()
    TIDY = enum.auto()
    #: LLVM's `-O2`, which doubles the time to compile. It pays for loops of scalars, and not for kernels.
    THOROUGH = enum.auto()


class Image(NamedTuple):
    """What it takes to load a library from the disk cache, in any process."""

    keys: tuple[str, ...]
    exports: tuple[str, ...]
    #: The outside symbols that it refers to.
    needs: dict[str, symbols.Origin | None]


class Library:
    """Code that is loaded when an address in it is first needed, and freed when this object is."""

    def __init__(self, image: Image, parts: list[bytes | emitters.Job]) -> None:
        self.image = image
        self._parts = parts
        self._engine: llvm.ExecutionEngine | None = None
        self._addresses: dict[str, int] = {}

    def address(self, name: str) -> int:
        return self.link()._addresses[name]

    def link(self) -> Self:
        with lock:
            if self._engine is None:
                self._finish()
                for name, origin in self.image.needs.items():
                    symbols.require(name, origin)
                engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target().machine(0))
                for code in self._parts:
                    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
                engine.finalize_object()
                self._addresses = {name: engine.get_global_value_address(name) for name in self.image.exports}
                if missing := [name for name, address in self._addresses.items() if not address]:
                    raise LookupError(f"the module does not export {', '.join(missing)}")
                self._engine, self._parts = engine, []
        return self

    def _finish(self) -> None:
        for position, (key, part) in enumerate(zip(self.image.keys, self._parts)):
            if isinstance(part, emitters.Job):
                self._parts[position] = code = part.result()
                disk_cache.write(key, code)


def start(module: Module, exports: Sequence[str], effort: Effort = Effort.TIDY, apart: Sequence[str] = ()) -> Library:
    """Begins to compile the module. The functions named in `apart` get modules of their own, and a tidying alone."""
    *others, rest = module.split(apart)
    efforts = [*((ir, Effort.TIDY) for ir in others), (rest, effort)]
    needs = {name: symbols.origins.get(name) for name in module.outside()}
    with lock:
        keys = tuple(key_of(ir, effort.name) for ir, effort in efforts)
        parts = [disk_cache.read(key) or _compile(*part) for key, part in zip(keys, efforts)]
    return Library(Image(keys, tuple(exports), needs), parts)


def load(module: Module, exports: Sequence[str], effort: Effort = Effort.TIDY, apart: Sequence[str] = ()) -> Library:
    """Finishes all that has been started, too."""
    with lock:
        library = start(module, exports, effort, apart)
        emitters.rest()
        return library.link()


def restore(image: Image) -> Library:
    """Raises LookupError if the disk cache has lost a part."""
    parts = [disk_cache.read(key) for key in image.keys]
    if None in parts:
        raise LookupError("native code has left the disk cache")
    return Library(image, [part for part in parts if part])


def key_of(*parts: str) -> str:
    """A name in the disk cache, for something that also depends on the CPU and on the versions of things."""
    host = target()
    versions = (_PIPELINE, llvmlite.__version__, str(llvm.llvm_version_info), np.__version__, sys.version)
    return disk_cache.key_of(*parts, host.triple, host.cpu, *sorted(host.features), *versions)


def listing(ir: str, *, assembly: bool = False, effort: Effort = Effort.TIDY) -> str:
    """The IR after optimisation, or the machine code, for people to read."""
    with lock, llvm.create_context() as context, _parse(ir, context) as parsed:
        _optimize(parsed, effort)
        return str(_machine(2, 0).emit_assembly(parsed) if assembly else parsed)


def _compile(ir: str, effort: Effort) -> emitters.Job:
    # A context keeps every constant and type that it has seen, so each module has its own.
    context = llvm.create_context()
    parsed = _parse(ir, context)
    job = emitters.Job(parsed, context, _machine, 0 if effort is Effort.HASTY else 2)
    if effort is not Effort.PLAIN:
        _optimize(parsed, effort)
    job.start()
    return job


def _parse(ir: str, context: llvm.ContextRef) -> llvm.ModuleRef:
    header = f'target datalayout = "{_machine(2, 0).target_data}" target triple = "{target().triple}" '
    parsed = llvm.parse_assembly(header + ir, context)
    try:
        parsed.verify()
    except RuntimeError:
        # The traceback would keep the module past the end of its context, and freeing it then crashes.
        parsed.close()
        raise
    return parsed


def _optimize(parsed: llvm.ModuleRef, effort: Effort) -> None:
    with llvm.create_pipeline_tuning_options(2) as options:
        # Kernels come with their vectors and their unrolling spelled out.
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        with llvm.create_pass_builder(_machine(2, 0), options) as builder:
            passes = builder.getModulePassManager() if effort is Effort.THOROUGH else _tidying(effort)
            try:
                passes.run(parsed, builder)
            finally:
                # `close` finds the empty `_dispose` of the other base class, and frees nothing.
                NewPassManager._dispose(passes)
                passes.detach()


def _tidying(effort: Effort) -> llvm.ModulePassManager:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    if effort is not Effort.HASTY:
        passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes
