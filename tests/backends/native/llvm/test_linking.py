import ctypes
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from sot.backends.native.llvm import engine, linking, symbols, targets
from sot.backends.native.llvm.ir import Module
from sot.backends.native.llvm.linking import elf
from tests.backends.native.scripts import run_script

#: Calls and variables of its own, of another file and of the process, constants of each width, and a jump table.
FIRST = """
@outside = external global i64
@shared = external global i64
@zeros = internal global [600 x i64] zeroinitializer, align 64
@pointers = global [2 x ptr] [ptr @outside, ptr @second]
declare i64 @second(i64)
declare i64 @far(i64)

define i64 @first(i64 %k) {
  switch i64 %k, label %other [i64 0, label %a  i64 1, label %b  i64 2, label %c  i64 3, label %d  i64 4, label %e]
a:
  %1 = load i64, ptr @outside
  ret i64 %1
b:
  %2 = tail call i64 @far(i64 -7)
  ret i64 %2
c:
  store i64 30, ptr @shared
  %3 = call i64 @second(i64 %k)
  ret i64 %3
d:
  %4 = load volatile i64, ptr getelementptr (i64, ptr @zeros, i64 599)
  ret i64 %4
e:
  %5 = load ptr, ptr @pointers
  %6 = load i64, ptr %5
  ret i64 %6
other:
  %7 = sitofp i64 %k to double
  %8 = fmul double %7, 1.2345
  %9 = fptosi double %8 to i64
  ret i64 %9
}
"""
SECOND = """
@shared = global i64 1
@byte = internal global i8 1
@short = internal global i16 2
@word = internal global i32 3
@vector = internal global <2 x i64> <i64 4, i64 5>

define i64 @second(i64 %k) {
  %1 = load i64, ptr @shared
  %2 = load volatile i8, ptr @byte
  %3 = load volatile i16, ptr @short
  %4 = load volatile i32, ptr @word
  %5 = load volatile <2 x i64>, ptr @vector
  %6 = zext i8 %2 to i64
  %7 = zext i16 %3 to i64
  %8 = zext i32 %4 to i64
  %9 = extractelement <2 x i64> %5, i32 1
  %10 = add i64 %1, %6
  %11 = add i64 %7, %8
  %12 = add i64 %10, %11
  %13 = add i64 %12, %9
  ret i64 %13
}
"""


def systems():
    """On Arm, macOS passes these arguments as Linux does, so its code can be tried there too."""
    host = targets.host()
    return [host, *[host._replace(triple="arm64-apple-darwin23.0.0-elf")] * (host.is_arm and sys.platform == "linux")]


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("target", systems(), ids=lambda target: target.triple)
def test_every_kind_of_reference(target, level):
    machine, cell = target.machine(level), ctypes.c_int64(11)
    header = f'target datalayout = "{machine.target_data}" target triple = "{target.triple}"'
    files = [elf.read(machine.emit_object(llvm.parse_assembly(header + ir))) for ir in (FIRST, SECOND)]
    linked = linking.link(files, {"outside": ctypes.addressof(cell), "far": symbols.address("llabs")}.__getitem__)
    first = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(linked.addresses["first"])
    assert [first(k) for k in (0, 1, 2, 3, 4, 1000)] == [11, 7, 41, 0, 11, 1234]


@pytest.mark.parametrize("address", [0x1000, 2**46 + 8, 2**63 + 8])
def test_a_symbol_may_lie_at_any_distance(address):
    module = Module(targets.host())
    module.declare("sot.test.distant", "@sot.test.distant = external global i8")
    module.define("answer", "ptr @answer()").do("ret ptr @sot.test.distant")
    symbols.register("sot.test.distant", address)
    library = engine.load(module, ["answer"])
    assert ctypes.CFUNCTYPE(ctypes.c_void_p)(library.address("answer"))() == address


def test_an_unknown_symbol_that_the_code_generator_brings_in_raises(monkeypatch):
    module = Module(targets.host())
    f = module.define("answer", "double @answer(double %x)")
    f.do(f"ret double {f.call('double', 'llvm.tanh.f64', [('double', '%x')])}")
    monkeypatch.setattr(symbols, "_addresses", {})
    monkeypatch.setattr(symbols, "_libraries", list)
    with pytest.raises(LookupError, match="tanh"):
        engine.load(module, ["answer"])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_page_is_writable_and_executable():
    module = Module(targets.host())
    module.definitions["@cell"] = "@cell = global i64 1"
    module.define("answer", "ptr @answer()").do("ret ptr @cell")
    library, rights = engine.load(module, ["answer", "cell"]), {}
    for span, mode, *_ in map(str.split, Path("/proc/self/maps").read_text().splitlines()):
        start, end = (int(x, 16) for x in span.split("-"))
        rights |= {name: mode for name in ("answer", "cell") if start <= library.address(name) < end}
    assert rights == {"answer": "r-xp", "cell": "rw-p"}


def test_code_is_native_among_gigabytes_of_scattered_arrays(tmp_path):
    script = """
        import mmap
        import numpy as np, sot

        def diffuse(u, k):
            for _ in range(3):
                u[1:-1] += np.tanh(u[2:] - 2 * u[1:-1] + u[:-2]) / k
            return u.max()

        held = []
        for dtype in (np.float64, np.float32, np.complex128):
            # The holes are too small for a whole library, and just right for one of its sections.
            for _ in range(24):
                held += [np.empty(120 << 20, np.uint8), mmap.mmap(-1, 2 * mmap.PAGESIZE)]
            del held[-47::2]
            u, jitted = np.linspace(0, 1, 50_000).astype(dtype) ** 2, sot.check_no_breakgraph(diffuse)
            assert np.isclose(jitted(u.copy(), 4), diffuse(u, 4))
        assert sum(x.nbytes for x in held) > 8 << 30
    """
    assert run_script(script, SOT_CACHE_DIR=str(tmp_path)).stderr == ""
