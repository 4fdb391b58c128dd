"""Turns a module of IR into machine code in this process."""

import ctypes
import enum
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import llvmlite.binding as llvm
from llvmlite.binding import ffi
from llvmlite.binding.newpassmanagers import NewPassManager

from sot import forks
from sot.backends.native.llvm import aborts, availability, jobs, symbols, targets
from sot.backends.native.llvm.ir import Module
from sot.backends.native.llvm.libraries import Image, Library, key_of, lock, stored
from sot.backends.native.llvm.pass_builders import pass_builder
from sot.backends.native.llvm.targets import Cpu

__all__ = ["Effort", "Library", "listing", "load", "lock", "optimize", "start"]

#: Three times the most that LLVM has been seen to allocate for each character of IR.
_BYTES_PER_CHARACTER = 150


@contextmanager
def _at_rest() -> Iterator[None]:
    with lock:
        jobs.rest()
        # Modules are also freed under llvmlite's own lock alone.
        with ffi.lib._lock:
            yield


forks.around.append(_at_rest)


class Effort(enum.Enum):
    """What LLVM spends on a module."""

    #: Code that is generated in a fifth of the time, and keeps most values in memory.
    HASTY = enum.auto()
    #: The IR goes to the code generator as it stands.
    PLAIN = enum.auto()
    TIDY = enum.auto()
    #: LLVM's `-O2`, which doubles the time to compile. It pays for loops of scalars, and not for kernels.
    THOROUGH = enum.auto()


def start(module: Module, exports: Sequence[str], effort: Effort = Effort.TIDY, apart: Sequence[str] = ()) -> Library:
    """Begins to compile the module. The functions named in `apart` get modules of their own, and a tidying alone."""
    *others, rest = module.split(apart)
    efforts = [*((ir, Effort.TIDY) for ir in others), (rest, effort)]
    needs = {name: symbols.origins.get(name) for name in module.outside()}
    with lock:
        keys = tuple(key_of(module.cpu, ir, effort.name) for ir, effort in efforts)
        parts = [stored(key) or _compile(module.cpu, *part) for key, part in zip(keys, efforts)]
    return Library(Image(keys, tuple(exports), needs), parts)


def load(module: Module, exports: Sequence[str], effort: Effort = Effort.TIDY, apart: Sequence[str] = ()) -> Library:
    """Finishes all that has been started, too."""
    with lock:
        try:
            library = start(module, exports, effort, apart)
        finally:
            jobs.rest()
        return library.link()


def listing(cpu: Cpu, ir: str, *, assembly: bool = False, effort: Effort = Effort.TIDY) -> str:
    """The IR after optimisation, or the machine code, for people to read."""
    with lock, llvm.create_context() as context, _parse(cpu, ir, context) as parsed:
        _optimize(cpu, parsed, context, effort)
        with targets.machine(cpu, 2) as machine:
            return str(machine.emit_assembly(parsed) if assembly else parsed)


def _compile(cpu: Cpu, ir: str, effort: Effort) -> jobs.Job:
    availability.require_room(targets.WORKING_BYTES + _BYTES_PER_CHARACTER * len(ir))
    # A context keeps every constant and type that it has seen, so each module has its own.
    context = llvm.create_context()
    parsed = _parse(cpu, ir, context)
    job = jobs.Job(parsed, context, cpu, 0 if effort is Effort.HASTY else 2)
    if effort is not Effort.HASTY:
        # LLVM 22 fails an assertion while it tunes some blends for AVX2, in a pass that this effort leaves out.
        job.retry = partial(_compile, cpu, ir, Effort.HASTY)
    if effort is not Effort.PLAIN:
        _optimize(cpu, parsed, context, effort)
    job.start()
    return job


class _Module(llvm.ModuleRef):  # type: ignore[misc]
    """Its context frees it. After an exception, the cycle collector may close the two in any order."""

    _owned = True


def _parse(cpu: Cpu, ir: str, context: llvm.ContextRef) -> llvm.ModuleRef:
    with ffi.OutputString() as error:
        text = (targets.header(cpu) + ir).encode()
        address = aborts.call(ffi.lib.LLVMPY_ParseAssembly, context, text, error, context=context)
        if not address:
            raise availability.CompilerError(f"LLVM cannot parse the module: {error}")
        parsed = _Module(ctypes.cast(address, ffi.LLVMModuleRef), context)
        aborts.call(ffi.lib.LLVMPY_VerifyModule, parsed, error, context=context)
        if error.bytes:
            raise availability.CompilerError(str(error))
    return parsed


def _optimize(cpu: Cpu, parsed: llvm.ModuleRef, context: llvm.ContextRef, effort: Effort) -> None:
    with targets.machine(cpu, 2) as machine:
        optimize(machine, parsed, context, effort)


def optimize(machine: llvm.TargetMachine, parsed: llvm.ModuleRef, context: llvm.ContextRef, effort: Effort) -> None:
    with pass_builder(machine) as builder:
        passes = builder.getModulePassManager() if effort is Effort.THOROUGH else _tidying(effort)
        try:
            aborts.call(ffi.lib.LLVMPY_RunNewModulePassManager, passes, parsed, builder, context=context)
        finally:
            # `close` finds the empty `_dispose` of the other base class, and frees nothing.
            if not passes.closed:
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
