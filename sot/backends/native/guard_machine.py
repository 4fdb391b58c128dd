"""A small machine that checks guards and calls the graph whose guards hold, without a Python frame.

It is compiled once and runs a table, so a new graph costs it no compile time. An instruction is four words: a `Step`,
a register, and two operands, which are numbers or the addresses of objects. Registers 0 and 1 hold the call's tuple
of arguments and its dict of keywords. Each step that loads an object puts it in the next register.
"""

import array
import ctypes
import enum
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sot.backends.native import shared
from sot.backends.native.ir import Function
from sot.backends.native.vectors import Variable, Vec, counting, i64

_WORD = 8
_METH_FASTCALL, _PY_EQ = 0x80, 2
_ALIGNED, _WRITEABLE = 0x100, 0x400
_HEADER = object.__basicsize__
#: Offsets in `PyObject`, in `PyArrayObject_fields`, and of the items of a tuple and of a bytes object.
_TYPE = _HEADER - _WORD
_NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS = (_HEADER + _WORD * field for field in (1, 2, 3, 5, 6))
_TUPLE_ITEMS, _BYTES_ITEMS = tuple.__basicsize__, bytes.__basicsize__ - 1


class Step(enum.IntEnum):
    """With `x` for the register's object, and `a` and `b` for the operands. A test that fails goes to the next TRY."""

    #: Starts an attempt that has `a` words. An error of the classes `b` in it counts as a failed test.
    TRY = enum.auto()
    #: Returns `a()`.
    GIVE_UP = enum.auto()
    #: Load `a`, `getattr(x, a)`, `x[a]` and `a(x)`.
    CONSTANT = enum.auto()
    ATTRIBUTE = enum.auto()
    ITEM = enum.auto()
    APPLY = enum.auto()
    #: Test `x is a`, `type(x) is a`, `x == a`, `len(x) == a`, `a not in x`, and `a(x)` unless `x is b`.
    IS = enum.auto()
    TYPE = enum.auto()
    EQUALS = enum.auto()
    LENGTH = enum.auto()
    LACKS = enum.auto()
    SATISFIES = enum.auto()
    #: Tests whether `x` is the object in register `a`, for the answer `b`.
    SAME = enum.auto()
    #: Tests that `b(x, y)` is False, for the `y` in register `a`.
    UNRELATED = enum.auto()
    #: Tests that the int fits 64 bits.
    FITS = enum.auto()
    #: Tests that the array's dtype is `b`, or that `a(x.dtype)`.
    DTYPE = enum.auto()
    #: Tests that the array has `a` axes and, unless `b` is negative, is aligned and writeable or not as `b` says.
    RANK = enum.auto()
    #: Tests that axis `a` has size `b`, or at least 2 if `b` is negative.
    SIZE = enum.auto()
    #: Starts on the axes of an array with items of `a` bytes. They follow from the innermost outwards.
    ITEMSIZE = enum.auto()
    #: Tests that axis `a` steps past all that those before it span: exactly so if `b` is 1, not so if it is 0.
    STRIDE = enum.auto()
    #: Adds `x` to the graph's inputs.
    PASS = enum.auto()
    #: Runs a graph. `a` is a `Run`, as a tuple.
    RUN = enum.auto()


#: The items of RUN's operand. If `graph` gives a tuple that starts with one of `shortcuts`, the attribute `counter` of
#: `counts` goes up by `one`, and the tuple's second item is the result. For any other tuple, and for an exception of
#: the class `interruption`, the result is `finish(that, args, kwargs)`. Anything else counts as a failed test.
RUN_FIELDS = ("graph", "shortcuts", "counts", "counter", "one", "interruption", "finish")


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def load(words: Sequence[int], registers: int, objects: list[Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
    """The table as a built-in function, which keeps the objects alive. No attempt has more registers or inputs."""
    state = (array.array("q", [registers, *words]).tobytes(), objects)
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return new(_definition(), state, None)  # type: ignore[no-any-return]


@cache
def _definition() -> int:
    """Never freed, because a built-in function looks at its definition even as it dies."""
    code = shared.load("ptr", "sot.dispatch", ["ptr", "ptr", "i64"], _write)
    definition = _MethodDef(b"dispatch", code, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    return ctypes.addressof(definition)


def _write(f: Function, state: str, arguments: str, count: str) -> None:
    _Machine(f, state, arguments).write()


class _Machine:
    """Writes the machine's IR. Addresses are handled as `i64`."""

    def __init__(self, f: Function, state: str, arguments: str) -> None:
        self.f = f
        self.zero = zero = i64(f, 0)
        table = self.read(self.address(state) + _TUPLE_ITEMS) + _BYTES_ITEMS
        room = self.read(table)
        self.registers, self.inputs = (self.address(f.let(f"alloca i64, {room}, align 8")) for _ in range(2))
        self.call_arguments = [self.read(self.address(arguments) + _WORD * k) for k in range(2)]
        for position, value in enumerate(self.call_arguments):
            self.store(self.registers + _WORD * position, value)
        self.next = Variable(table + _WORD)
        self.loaded = Variable(zero.like(2))
        self.passed, self.next_attempt, self.tolerated, self.extent = (Variable(zero) for _ in range(4))

    def address(self, pointer: str) -> Vec:
        return i64(self.f, self.f.let(f"ptrtoint ptr {pointer} to i64"))

    def read(self, address: Vec, dtype: Any = np.int64) -> Vec:
        pointer = self.f.let(f"inttoptr {address} to ptr")
        return address.let(f"load {address.like(0, dtype).type}, ptr {pointer}", dtype).to(np.int64)

    def store(self, address: Vec, value: Vec) -> None:
        self.f.do(f"store {value}, ptr {self.f.let(f'inttoptr {address} to ptr')}")

    def api(self, result: str, name: str, *arguments: Vec | int) -> Vec:
        """Pointers and sizes travel in the same registers."""
        value = self.f.call(result, name, [self.zero.like(x).argument for x in arguments])
        return Vec(self.f, np.dtype(np.int32 if result == "i32" else np.int64), 1, value)

    def invoke(self, function: Vec, *arguments: Vec) -> Vec:
        vector = self.address(self.f.alloca(f"[{len(arguments) + 1} x i64]"))
        for position, value in enumerate(arguments):
            self.store(vector + _WORD * position, value)
        return self.api("i64", "PyObject_Vectorcall", function, vector, len(arguments), 0)

    def release(self, value: Vec) -> None:
        self.api("void", "Py_DecRef", value)

    def release_registers(self) -> None:
        with counting(self.zero.like(2), self.loaded.get()) as index:
            self.release(self.read(self.registers + index * _WORD))
        self.loaded.set(self.zero.like(2))

    def jump_if(self, condition: Vec, label: str) -> None:
        onward = self.f.fresh("on")
        self.f.do(f"br {condition}, label %{label}, label %{onward}")
        self.f.start(onward)

    def require(self, condition: Vec) -> None:
        self.jump_if(~condition, "failed")

    def require_answer(self, answer: Vec, expected: Vec | int) -> None:
        self.jump_if(answer < 0, "raised")
        self.require(answer.eq(expected))

    def push(self, value: Vec) -> None:
        self.jump_if(value.eq(0), "raised")
        self.store(self.registers + self.loaded.get() * _WORD, value)
        self.loaded.set(self.loaded.get() + 1)

    def satisfies(self, x: Vec, predicate: Vec, known: Vec) -> None:
        self.jump_if(x.eq(known), "fetch")
        self.require_truth(self.invoke(predicate, x), True)

    def require_truth(self, verdict: Vec, expected: bool) -> None:
        self.jump_if(verdict.eq(0), "raised")
        answer = self.api("i32", "PyObject_IsTrue", verdict)
        self.release(verdict)
        self.require_answer(answer, expected)

    def leave(self, result: Vec) -> None:
        self.f.do(f"ret ptr {self.f.let(f'inttoptr {result} to ptr')}")
        self.f.start(self.f.fresh("unreached"))

    def write(self) -> None:
        f = self.f
        f.do("br label %fetch")
        f.start("fetch")
        step, register, a, b = (self.read(self.next.get() + _WORD * k) for k in range(4))
        self.next.set(self.next.get() + 4 * _WORD)
        x = self.read(self.registers + register * _WORD)
        f.do(f"switch {step}, label %failed [{' '.join(f'i64 {kind.value}, label %{kind.name}' for kind in Step)}]")
        for kind in Step:
            f.start(kind.name)
            self.perform(kind, x, a, b)
            f.do("br label %fetch")

        f.start("raised")
        with f.when(self.api("i32", "PyErr_ExceptionMatches", self.tolerated.get()).eq(0).text):
            self.release_registers()
            self.leave(self.zero)
        self.api("void", "PyErr_Clear")
        f.do("br label %failed")
        f.start("failed")
        self.release_registers()
        self.next.set(self.next_attempt.get())
        f.do("br label %fetch")

    def perform(self, step: Step, x: Vec, a: Vec, b: Vec) -> None:
        match step:
            case Step.TRY:
                self.next_attempt.set(self.next.get() + a * _WORD)
                self.tolerated.set(b)
                self.passed.set(self.zero)
            case Step.GIVE_UP:
                self.leave(self.invoke(a))
            case Step.CONSTANT:
                self.api("void", "Py_IncRef", a)
                self.push(a)
            case Step.ATTRIBUTE | Step.ITEM:
                self.push(self.api("i64", "PyObject_GetItem" if step is Step.ITEM else "PyObject_GetAttr", x, a))
            case Step.APPLY:
                self.push(self.invoke(a, x))
            case Step.IS:
                self.require(x.eq(a))
            case Step.TYPE:
                self.require(self.read(x + _TYPE).eq(a))
            case Step.EQUALS:
                self.require_answer(self.api("i32", "PyObject_RichCompareBool", x, a, _PY_EQ), 1)
            case Step.LENGTH:
                self.require_answer(self.api("i64", "PyObject_Size", x), a)
            case Step.LACKS:
                self.require_answer(self.api("i32", "PySequence_Contains", x, a), 0)
            case Step.SATISFIES:
                self.satisfies(x, a, b)
            case Step.SAME:
                self.require(x.eq(self.read(self.registers + a * _WORD)).eq(b.ne(0)))
            case Step.UNRELATED:
                self.require_truth(self.invoke(b, x, self.read(self.registers + a * _WORD)), False)
            case Step.FITS:
                overflow = self.address(self.f.alloca("i32"))
                self.api("i64", "PyLong_AsLongLongAndOverflow", x, overflow)
                self.require(self.read(overflow, np.int32).eq(0))
            case Step.DTYPE:
                self.satisfies(self.read(x + _DTYPE), a, b)
            case Step.RANK:
                flags = self.read(x + _FLAGS, np.int32) & (_ALIGNED | _WRITEABLE)
                self.require(self.read(x + _NDIM, np.int32).eq(a) & ((b < 0) | flags.eq(b * _WRITEABLE + _ALIGNED)))
            case Step.SIZE:
                size = self.read(self.read(x + _SHAPE) + a * _WORD)
                self.require(size.eq(b) | ((b < 0) & (size > 1)))
            case Step.ITEMSIZE:
                self.extent.set(a)
            case Step.STRIDE:
                size, stride = (self.read(self.read(x + field) + a * _WORD) for field in (_SHAPE, _STRIDES))
                extent = self.extent.get()
                self.require((abs(stride) >= extent) & ((b < 0) | stride.eq(extent).eq(b.ne(0))))
                self.extent.set(extent + abs(stride) * (size - 1))
            case Step.PASS:
                self.store(self.inputs + self.passed.get() * _WORD, x)
                self.passed.set(self.passed.get() + 1)
            case Step.RUN:
                self.run(*(self.read(a + _TUPLE_ITEMS + _WORD * k) for k in range(len(RUN_FIELDS))))

    def run(
        self, graph: Vec, shortcuts: Vec, counts: Vec, counter: Vec, one: Vec, interruption: Vec, finish: Vec
    ) -> None:
        f = self.f

        def hand_over(outcome: Vec) -> None:
            result = self.invoke(finish, outcome, *self.call_arguments)
            self.release(outcome)
            self.leave(result)

        outcome = self.api("i64", "PyObject_Vectorcall", graph, self.inputs, self.passed.get(), 0)
        self.release_registers()
        with f.when(outcome.eq(0).text):
            with f.when(self.api("i32", "PyErr_ExceptionMatches", interruption).eq(0).text):
                self.leave(outcome)
            kind, error, traceback = slots = [self.address(f.alloca("i64")) for _ in range(3)]
            self.api("void", "PyErr_Fetch", *slots)
            self.api("void", "PyErr_NormalizeException", *slots)
            self.release(self.read(kind))
            self.release(self.read(traceback))
            hand_over(self.read(error))
        f.module.declare("PyTuple_Type", "@PyTuple_Type = external global i8")
        with f.when(self.read(outcome + _TYPE).ne(self.address("@PyTuple_Type")).text):
            self.release(outcome)
            self.require(outcome.like(False, bool))
        with f.when(self.api("i32", "PySet_Contains", shortcuts, self.read(outcome + _TUPLE_ITEMS)).ne(1).text):
            hand_over(outcome)
        result = self.read(outcome + _TUPLE_ITEMS + _WORD)
        self.api("void", "Py_IncRef", result)
        self.release(outcome)
        before = self.api("i64", "PyObject_GetAttr", counts, counter)
        after = self.api("i64", "PyNumber_Add", before, one)
        with f.when(after.eq(0).text):
            self.release(result)
            self.leave(after)
        self.api("i32", "PyObject_SetAttr", counts, counter, after)
        self.release(before)
        self.release(after)
        self.leave(result)
