import ctypes
import itertools

import numpy as np
import pytest

from sot.backends.native import elements
from sot.backends.native.llvm import engine, targets
from sot.backends.native.llvm.ir import Module
from sot.backends.native.llvm.vectors import counting, i64, offset
from sot.backends.native.support import flags
from sot.graph import ArrayType, Node, Op, ScalarType, Value
from sot.graph.attrs import NO_ATTRS, UfuncAttrs
from sot.graph.layout import Layout


class Compiled:
    """One node in a loop of its own. An operand is a dtype for an array, a scalar type for a scalar, or a constant."""

    def __init__(self, op, operands, results, attrs=NO_ATTRS):
        def value(x):
            if isinstance(x, np.dtype):
                return Value(ArrayType(x, (64,), Layout.dense((64,))))
            return Value(ScalarType(np.dtype(x))) if isinstance(x, type) else x

        self.node = Node(op, [value(x) for x in operands], [value(x) for x in results], attrs)
        self.supported = elements.supports(self.node, targets.host())
        self.libraries = {}

    @classmethod
    def ufunc(cls, ufunc, *operands, operator=None):
        dtypes = [x.dtype if isinstance(x, np.generic) else np.dtype(x) for x in operands]
        results = ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))[ufunc.nin :]
        if not any(isinstance(x, np.dtype) for x in operands):
            results = [dtype.type for dtype in results]
        return cls(Op.UFUNC, operands, results, UfuncAttrs(ufunc, operator))

    def compile(self, lanes, watch_flags):
        module = Module(targets.host())
        values = [x for x in (*self.node.inputs, *self.node.outputs) if isinstance(x, Value)]
        pointers = {x: f"%p{x_index}" for x_index, x in enumerate(values)}
        f = module.define("run", f"void @run(i64 %n, ptr %flags, {', '.join(f'ptr {p}' for p in pointers.values())})")
        with counting(i64(f, 0), i64(f, "%n"), lanes) as i:
            at = {x: offset(pointer, i * x.type.dtype.itemsize) for x, pointer in pointers.items()}
            if watch_flags:
                flags.clear(f)
            operands = [
                elements.load(f, x.type.dtype, at[x], lanes) if isinstance(x, Value) else elements.constant(x, lanes)
                for x in self.node.inputs
            ]
            for x, result in zip(self.node.outputs, elements.emit(f, self.node, operands, lanes)):
                elements.store(f, x.type.dtype, at[x], result, lanes)
            if watch_flags:
                f.do(f"store i32 {flags.read(f)}, ptr {offset('%flags', i * 4)}")
        f.do("ret void")
        return engine.load(module, ["run"])

    def __call__(self, *arrays, lanes, watch_flags=True):
        """The results, and for each element the flags of its vector."""
        if (lanes, watch_flags) not in self.libraries:
            self.libraries[lanes, watch_flags] = self.compile(lanes, watch_flags)
        count = len(arrays[0])
        size = -(-count // lanes) * lanes
        raised = np.zeros(size, np.int32)
        results = [np.empty(size, x.type.dtype) for x in self.node.outputs]
        buffers = [raised, *(np.resize(x, size) if size > count else np.ascontiguousarray(x) for x in arrays), *results]
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(buffers))
        signature(self.libraries[lanes, watch_flags].address("run"))(size, *(x.ctypes.data for x in buffers))
        return [x[:count] for x in results], np.repeat(raised[::lanes], lanes)[:count]

    def check(self, reference, arrays, *, ulps=0, lanes=(1, 4), ignored_flags=0):
        """Compares values and flags with those of `reference` on each element by itself."""
        expected, expected_flags = by_element(reference, arrays)
        first = None
        for count in lanes:
            results, raised = self(*arrays, lanes=count)
            for result, wanted, same in zip(results, expected, first or results):
                wrong = (distance(result, wanted) > ulps) | (distance(result, same) > 0)
                assert not wrong.any(), describe(reference, count, wrong, arrays, result, wanted)
            first = results
            padded = np.resize(expected_flags, -(-len(raised) // count) * count).reshape(-1, count)
            wanted = np.repeat(np.bitwise_or.reduce(padded, axis=1), count)[: len(raised)]
            wrong = (raised ^ wanted) & ~ignored_flags != 0
            assert not wrong.any(), "flags of " + describe(reference, count, wrong, arrays, raised, wanted)


def by_element(reference, arrays):
    results, raised = [], np.zeros(len(arrays[0]), np.int32)
    # NumPy may treat the last few elements of an array in a way of their own.
    wide = [np.repeat(x, 64).reshape(-1, 64) for x in arrays]
    with np.errstate(all="call", call=lambda _, bits: raised.__setitem__(len(results), bits)):
        for row in zip(*wide):
            outcome = reference(*row)
            results.append([np.ravel(x)[0] for x in (outcome if isinstance(outcome, tuple) else [outcome])])
    return [np.array(column) for column in zip(*results)], raised


def distance(a, b):
    """In units of the last place. NaNs are all alike, and nothing is near an infinity or the other zero."""
    assert a.dtype == b.dtype
    if a.dtype.kind == "c":
        return np.maximum(distance(a.real, b.real), distance(a.imag, b.imag))
    if a.dtype.kind != "f":
        return np.where(a == b, 0, np.inf)
    bits = f"i{a.dtype.itemsize}"
    steps = np.abs(np.abs(a).view(bits).astype(np.int64) - np.abs(b).view(bits))
    alike = (np.signbit(a) == np.signbit(b)) & (np.isinf(a) == np.isinf(b)) & ~np.isnan(a) & ~np.isnan(b)
    return np.where(alike, steps, np.where(np.isnan(a) & np.isnan(b), 0, np.inf))


def describe(reference, lanes, wrong, arrays, got, wanted):
    cases = [f"{[x[i].item() for x in arrays]}: {got[i]}, not {wanted[i]}" for i in np.flatnonzero(wrong)[:4]]
    return f"{reference} on {arrays[0].dtype} in {lanes} lanes, {wrong.sum()} times: " + "; ".join(cases)


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 100, -1, -2, -7, info.bits - 1, info.bits, info.min, info.min + 1, info.max]
        return np.array([x for x in values if x >= info.min], dtype)
    info = np.finfo(dtype)
    if dtype.kind == "c":
        pieces = [0.0, -0.0, 1.0, -2.7, info.max, np.inf, np.nan]
        pairs = [*itertools.product(pieces, pieces), (0.3, 0.1), (info.tiny, 3), (info.tiny, info.tiny / 3)]
        return np.array([complex(*pair) for pair in pairs], dtype)
    values = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 1000.3, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan]
    return np.concatenate([np.array(values, dtype), -np.array(values, dtype)])


def combinations(*dtypes):
    return [x.ravel() for x in np.meshgrid(*map(special_values, dtypes))]


@pytest.fixture
def compiled():
    return Compiled


@pytest.fixture
def specials():
    return combinations


@pytest.fixture
def ulps_between():
    return distance
