"""The CPU and the system that code is made for."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from sot.backends.native.llvm import disk_cache
from sot.backends.native.llvm.availability import Unavailable, require_llvm, require_room

if TYPE_CHECKING:
    import llvmlite.binding as llvm

#: What LLVM may need for its tables and for a small module.
WORKING_BYTES = 32 << 20
_MODEL_FIELDS = ("flags", "Features", "vendor_id", "cpu family", "model", "stepping", "CPU ")


class Cpu(NamedTuple):
    triple: str
    name: str
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64-", "arm64-"))

    @property
    def is_gpu(self) -> bool:
        """Whether it stands for a GPU's thread, which has no floating-point flags."""
        return self.triple.startswith("nvptx")

    @property
    def has_fma(self) -> bool:
        return "+fma" in self.features or self.is_arm

    @property
    def has_half(self) -> bool:
        """Whether the CPU converts between float16 and float32."""
        return "+f16c" in self.features or self.is_arm or self.is_gpu

    @property
    def vector_bytes(self) -> int:
        return 64 if "+avx512f" in self.features else 32 if "+avx2" in self.features else 16

    def machine(self, level: int) -> llvm.TargetMachine:
        # On Windows, LLVM reaches nothing through a pointer in an ELF file, so each address must be spelled in full.
        relocation, model = ("static", "large") if "-windows-" in self.triple else ("pic", "small")
        target: llvm.Target = _llvm().Target.from_triple(self.triple)
        return target.create_target_machine(
            self.name, ",".join(sorted(self.features)), opt=level, reloc=relocation, codemodel=model, jit=True
        )


@cache
def _llvm() -> Any:
    require_llvm()
    import llvmlite.binding as llvm

    require_room(WORKING_BYTES)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm


@cache
def host() -> Cpu:
    """The one that this process runs on. Only what is about to load code asks for it.

    To load LLVM takes longer than all else in a first call that finds its code on disk, so its answer is kept there.
    """
    import llvmlite

    if not ((model := _model()) and disk_cache.environment()):
        return _detect()
    key = disk_cache.key_of("cpu", model, llvmlite.__version__, disk_cache.environment())
    if known := disk_cache.read(key):
        return Cpu(*pickle.loads(known))
    disk_cache.write(key, pickle.dumps(tuple(cpu := _detect())))
    return cpu


def _model() -> str:
    """What Linux says of the first CPU. Under an emulator it may speak of the real one, but NumPy's features do not."""
    if sys.platform != "linux":
        return ""
    try:
        with open("/proc/cpuinfo") as file:
            lines = [line for line in takewhile(str.strip, file) if line.startswith(_MODEL_FIELDS)]
    except OSError:
        return ""
    return "".join(lines) + os.uname().machine if any(line.startswith(_MODEL_FIELDS[:2]) for line in lines) else ""


def _detect() -> Cpu:
    llvm = _llvm()
    try:
        features = llvm.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot list them on every platform.
        features = []
    if not __cpu_features__.get("AVX512_SKX", True):
        # As with `NPY_DISABLE_CPU_FEATURES`, or under an emulator.
        features = ["-" + x[1:] if x[1:].startswith(("avx512", "avx10")) else x for x in features]
    # The calling conventions are the system's, and the files are ELF, which is all that our linker reads.
    triple = llvm.get_process_triple() + "-elf" * (sys.platform in ("win32", "darwin"))
    cpu = Cpu(triple, llvm.get_host_cpu_name(), frozenset(features))
    if not (cpu.is_x86 or (cpu.is_arm and sys.platform != "win32")):
        raise Unavailable(f"it makes no code for {llvm.get_process_triple()}")
    return cpu


#: By the CPU and the level of optimisation. They are kept, because the first use of one takes milliseconds.
_idle: dict[tuple[Cpu, int], list[llvm.TargetMachine]] = {}


@contextmanager
def machine(cpu: Cpu, level: int) -> Iterator[llvm.TargetMachine]:
    """A machine that no other thread is using. It is not used again if the block raises."""
    idle = _idle.setdefault((cpu, level), [])
    try:
        taken = idle.pop()
    except IndexError:
        taken = cpu.machine(level)
    yield taken
    idle.append(taken)


@cache
def header(cpu: Cpu) -> str:
    """What the text of a module starts with."""
    with machine(cpu, 2) as any_machine:
        return f'target datalayout = "{any_machine.target_data}" target triple = "{cpu.triple}" '
