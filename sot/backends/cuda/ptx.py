"""From the kernels' IR to PTX, through LLVM's NVPTX target and NVIDIA's libdevice."""

import importlib.util
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from sot.backends.cuda.interface import BLOCK, Code
from sot.backends.native.llvm import disk_cache, engine, libraries
from sot.backends.native.llvm.ir import Module
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import i64

#: The compute capabilities that PTX is made for. The driver compiles it for any later GPU.
OLDEST, NEWEST = 80, 90
GPU = Cpu("nvptx64-nvidia-cuda", f"sm_{OLDEST}", frozenset())


def toolkit_file(name: str) -> Path | None:
    """A file of the package `nvidia-cuda-nvcc-cu12`."""
    spec = importlib.util.find_spec("nvidia")
    paths = (Path(folder, "cuda_nvcc", name) for folder in (spec and spec.submodule_search_locations) or ())
    return next((path for path in paths if path.is_file()), None)


@cache
def libdevice() -> bytes | None:
    path = toolkit_file("nvvm/libdevice/libdevice.10.bc")
    return path.read_bytes() if path else None


@cache
def _machine(capability: int) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(GPU.triple).create_target_machine(f"sm_{capability}", opt=2)


def module_of(code: Code) -> Module:
    """With an entry for each kernel."""
    module = Module(GPU)
    module.declarations |= code.module.declarations
    module.definitions |= code.module.definitions
    for entry, types in code.entries.items():
        parameters = [(kind, f"%p{k}") for k, kind in enumerate(types)]
        f = module.define(entry, f"ptx_kernel void @{entry}({', '.join(map(' '.join, parameters))})")
        registers = (f.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}.x", []) for name in ("ctaid", "tid"))
        block, thread = (i64(f, f.let(f"zext i32 {register} to i64")) for register in registers)
        f.call("void", f"{entry}.thread", [(block * BLOCK + thread).argument, *parameters])
        f.do("ret void")
    return module


def assemble(code: Code, capability: int = NEWEST) -> str:
    """Without libdevice, which the simulator does not need, its functions are left as `.extern`."""
    capability, module = NEWEST if capability >= NEWEST else OLDEST, module_of(code)
    library = libdevice() if module.outside() else None
    text = str(module)
    key = libraries.key_of(GPU, text, str(capability), str(len(library or b"")))
    if stored := disk_cache.read(key):
        return stored.decode()
    with engine.lock, llvm.create_context() as context:
        machine = _machine(capability)
        header = f'target datalayout = "{machine.target_data}" target triple = "{GPU.triple}" '
        with llvm.parse_assembly(header + text, context) as parsed:
            parsed.verify()
            if library:
                _link(parsed, llvm.parse_bitcode(library, context))
            engine.optimize(machine, parsed, context, engine.Effort.THOROUGH)
            assembly = str(machine.emit_assembly(parsed))
    disk_cache.write(key, assembly.encode())
    return assembly


def _link(parsed: llvm.ModuleRef, library: llvm.ModuleRef) -> None:
    library.triple, library.data_layout = parsed.triple, parsed.data_layout
    for function in library.functions:
        if not function.is_declaration and function.linkage is llvm.Linkage.external:
            # So that only those come along which are called.
            function.linkage = llvm.Linkage.linkonce_odr
    parsed.link_in(library)
