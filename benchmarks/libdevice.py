"""Measures the error of libdevice's functions for float64, by running NVIDIA's own code for them on this CPU.

A GPU's instructions are replaced by LLVM's. All are exact but four approximations, which only give first guesses: those
are computed in full here, and for doubles cut to the 20 bits that a GPU gives. The true values are taken from
`np.longdouble`, so this needs x86.
"""

import argparse
import ctypes
import re
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from sot.backends.cuda import ptx
from sot.backends.cuda.elements import FUNCTIONS

_CUT = "%b = bitcast double %q to i64\n%h = and i64 %b, -4294967296\n%r = bitcast i64 %h to double"
_WIDE = {x: f"%{x}w = zext i64 %{x} to i128\n" for x in "abcd"}
_PAIRS = "".join(_WIDE.values()) + "%bh = shl i128 %bw, 64\n%x = or i128 %aw, %bh\n%dh = shl i128 %dw, 64\n"
_PAIRS += "%y = or i128 %cw, %dh\n"
_HALVES = """
%lo = trunc i128 %z to i64\n%up = lshr i128 %z, 64\n%hi = trunc i128 %up to i64
%p = insertvalue { i64, i64 } undef, i64 %lo, 0\n%r = insertvalue { i64, i64 } %p, i64 %hi, 1"""
_PAIR = "{ i64, i64 }"
#: By the name of an intrinsic of NVVM's, or by what only one piece of inline PTX has: the result's type, the
#: parameters, and the code that gives `%r`.
_INTRINSICS = {
    "add.rn.d": ("double", "double %x, double %y", "%r = fadd double %x, %y"),
    "mul.rn.d": ("double", "double %x, double %y", "%r = fmul double %x, %y"),
    "d2i.lo": ("i32", "double %x", "%b = bitcast double %x to i64\n%r = trunc i64 %b to i32"),
    "d2i.hi": ("i32", "double %x", "%b = bitcast double %x to i64\n%h = lshr i64 %b, 32\n%r = trunc i64 %h to i32"),
    "d2i.rn": ("i32", "double %x", "%q = call double @llvm.rint.f64(double %x)\n%r = fptosi double %q to i32"),
    "f2i.rn": ("i32", "float %x", "%q = call float @llvm.rint.f32(float %x)\n%r = fptosi float %q to i32"),
    "lohi.i2d": (
        "double",
        "i32 %x, i32 %y",
        "%l = zext i32 %x to i64\n%h = zext i32 %y to i64\n%s = shl i64 %h, 32\n%b = or i64 %l, %s\n"
        "%r = bitcast i64 %b to double",
    ),
    "rcp.approx.d": ("double", "double %x", f"%q = fdiv double 1.0, %x\n{_CUT}"),
}
_INLINE = {
    "rsqrt": ("double", "double %x", f"%s = call double @llvm.sqrt.f64(double %x)\n%q = fdiv double 1.0, %s\n{_CUT}"),
    "sub.cc": (_PAIR, "i64 %a, i64 %b, i64 %c, i64 %d", f"{_PAIRS}%z = sub i128 %x, %y{_HALVES}"),
    "add.cc": (_PAIR, "i64 %a, i64 %b, i64 %c, i64 %d", f"{_PAIRS}%z = add i128 %x, %y{_HALVES}"),
    "clo, chi": (
        _PAIR,
        "i64 %a, i64 %b, i64 %c",
        f"{_WIDE['a']}{_WIDE['b']}{_WIDE['c']}%m = mul i128 %aw, %bw\n%z = add i128 %m, %cw{_HALVES}",
    ),
    "mul.lo": (_PAIR, "i64 %a, i64 %b", f"{_WIDE['a']}{_WIDE['b']}%z = mul i128 %aw, %bw{_HALVES}"),
}
_RENAMED = {
    **{"fma.rn.d": "fma.f64", "fmax.d": "maxnum.f64", "fmin.d": "minnum.f64", "trunc.d": "trunc.f64"},
    **{"fabs.f64": "fabs.f64", "fabs.f32": "fabs.f32", "round.f": "rint.f32"},
    **{"ex2.approx.f32": "exp2.f32", "lg2.approx.f": "log2.f32"},
}


def _for_the_cpu(library: llvm.ModuleRef, names: list[str]) -> str:
    """These functions and those that they call, as text."""
    bodies = {function.name: str(function) for function in library.functions if not function.is_declaration}
    for name in names:
        names += {each for each in re.findall(r"@([\w.]+)\(", bodies[name]) if each in bodies} - set(names)

    def intrinsic(match: re.Match[str]) -> str:
        name = match[1].replace(".ftz", "")
        return f"@llvm.{_RENAMED[name]}" if name in _RENAMED else f'@"{name}"'

    text = "\n".join([*map(str, library.global_variables), *map(bodies.__getitem__, names)])
    text = re.sub(r"@llvm\.nvvm\.([\w.]+)", intrinsic, text)
    text = re.sub(r'asm "(.*?)", ".*?"', lambda match: f'@"{next(key for key in _INLINE if key in match[1])}"', text)
    text = re.sub(r"addrspacecast \(ptr addrspace\(1\) (@[\w.]+) to ptr\)", r"\1", text)
    text = re.sub(r" addrspace\(1\)| #\d+|,? ![\w.]+ !\d+", "", text).replace("addrspacecast ptr", "bitcast ptr")
    types = "\n".join(str(each) for each in library.struct_types if each.name)
    own = (
        f'define {r} @"{name}"({p}) {{\n{code}\nret {r} %r\n}}'
        for name, (r, p, code) in (_INTRINSICS | _INLINE).items()
    )
    return "\n".join([types, text, *own, "define i32 @__nvvm_reflect(ptr %name) {\nret i32 0\n}"])


def load() -> dict[str, Callable[..., float]]:
    """By NumPy's names."""
    if (bitcode := ptx.libdevice()) is None:
        raise SystemExit("this needs libdevice, from the package nvidia-cuda-nvcc-cu12")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    names = [f"__nv_{name}" for name in dict.fromkeys(FUNCTIONS.values())]
    module = llvm.parse_assembly(_for_the_cpu(llvm.parse_bitcode(bitcode), names))
    engine = llvm.create_mcjit_compiler(module, llvm.Target.from_default_triple().create_target_machine())
    engine.finalize_object()
    found = {}
    for name, own in FUNCTIONS.items():
        signature = ctypes.CFUNCTYPE(*[ctypes.c_double] * (1 + getattr(np, name).nin))
        found[name] = signature(engine.get_function_address(f"__nv_{own}"))
        vars(found[name])["engine"] = engine
    return found


def arguments(rng: np.random.Generator, count: int) -> Any:
    """A third each within 1, within 20, and of any magnitude."""
    wide = rng.choice([-1, 1], count // 3) * 10.0 ** rng.uniform(-30, 30, count // 3)
    return np.concatenate([rng.uniform(-1, 1, count // 3), rng.uniform(-20, 20, count // 3), wide])


def _ulps(got: Any, want: Any) -> float:
    is_finite = np.isfinite(want.astype(float))
    return float(np.max(abs(got - want)[is_finite] / np.spacing(abs(want[is_finite].astype(float)))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=600_000, help="arguments for each function")
    count, rng = parser.parse_args().count, np.random.default_rng(0)
    print("| function | ulp from the true value | ulp from NumPy's |\n| --- | ---: | ---: |")
    for name, function in load().items():
        ufunc = getattr(np, name)
        given = [arguments(rng, count) for _ in range(ufunc.nin)]
        with np.errstate(all="ignore"):
            got = np.frompyfunc(function, ufunc.nin, 1)(*given).astype(float)
            true, numpys = ufunc(*(x.astype(np.longdouble) for x in given)), ufunc(*given)
            print(f"| {name} | {_ulps(got, true):.2f} | {_ulps(got, numpys):.0f} |", flush=True)


if __name__ == "__main__":
    main()
