"""A small machine that checks guards and calls the graph whose guards hold, without a Python frame.

It is compiled once and runs a table, so a new graph costs it no compile time. An instruction is four words: a
`GuardOp`, a register, and two operands, which are numbers or the addresses of objects. Registers 0 and 1 hold the
call's tuple of arguments and its dict of keywords. Each step that loads an object puts it in the next register.
"""

import array
import ctypes
import enum
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sot.backends.native.llvm import symbols
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Local, Vec, counting, i64, where
from sot.backends.native.support import shared
from sot.backends.native.support.interpreter import FREE_THREADED
from sot.graph.layout import ALIGNED, WRITE_FLAGS, WRITEABLE
from sot.graph.mappings import OWNDATA

_WORD = 8
_PY_EQ, _SLOT_OF_CALL, _MEMBER_OBJECT = 2, 50, 16
_HEADER = object.__basicsize__
#: Offsets in `PyObject`, in a list, tuple or dict, in `PyTypeObject` and in `PyArrayObject_fields`.
_TYPE, _LENGTH, _LIST_ITEMS, _TP_CALL = _HEADER - _WORD, _HEADER, _HEADER + _WORD, _HEADER + 14 * _WORD
_NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = (_HEADER + _WORD * field for field in range(1, 7))
_TUPLE_ITEMS, _BYTES_ITEMS = tuple.__basicsize__, bytes.__basicsize__ - 1


class GuardOp(enum.IntEnum):
    """With `x` for the register's object, and `a` and `b` for the operands. A test that fails goes to the next TRY."""

    #: Starts an attempt that has `a` words. An error of the classes `b` in it counts as a failed test.
    TRY = enum.auto()
    #: Leaves the call to `__call__`: always, or unless the list `a` is empty and the context variable `b` is None.
    GIVE_UP = enum.auto()
    UNWATCHED = enum.auto()
    #: Tests that the call has `a` positional arguments and `b` keywords.
    GIVEN = enum.auto()
    #: Tests that the function `a` has the code `b`.
    CODE = enum.auto()
    #: Load `a`, item number `a` of the tuple, `getattr(x, a)`, `x[a]` and `a(x)`.
    CONSTANT = enum.auto()
    POSITION = enum.auto()
    ATTRIBUTE = enum.auto()
    ITEM = enum.auto()
    APPLY = enum.auto()
    #: Loads a copy of the list, cut to one item if all have one dtype, or one class that is not `tuple` or `list`. The
    #: class of arrays is `a`.
    SAMPLE = enum.auto()
    #: Test `x is a`, `type(x) is a`, `x == a`, `len(x) == a`, `a not in x`, and `a(x)` unless `x is b`.
    IS = enum.auto()
    TYPE = enum.auto()
    EQUALS = enum.auto()
    LENGTH = enum.auto()
    LACKS = enum.auto()
    SATISFIES = enum.auto()
    #: Tests that the array owns its memory, or that its base is of the class `b` and does, or that `a(x)`.
    OWNED = enum.auto()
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
    #: Takes back the last `a` of those, and loads a tuple of them.
    BUNDLE = enum.auto()
    #: Runs a graph. `a` is a tuple of `RUN_FIELDS`, and `b` the address of a count of the calls not left to `finish`.
    RUN = enum.auto()
    #: Leaves the call to `a`, and adds one to the count whose address is `b`.
    CALL = enum.auto()


#: The items of RUN's operand. `graph` gives a tuple that starts with the index of an exit. If that is `usual`, the
#: second item is the result. If it is in the dict `results`, the result is `results[index](outcome)`. For
#: any other tuple, and for an exception of the class `interruption`, it is `finish(that, args, kwargs)`. Anything else
#: counts as a failed test.
RUN_FIELDS = ("graph", "usual", "results", "interruption", "finish")


def program(words: Sequence[int], registers: int, objects: list[Any]) -> object:
    """What the machine runs, which keeps the objects alive. No attempt has more registers, or more inputs."""
    return array.array("q", [registers, *words]).tobytes(), {}, objects


def serve_calls(cls: type, slot: Any) -> None:
    """From now on, a call of an instance that has a program in this slot goes to the machine before `__call__`.

    The machine takes the place of the C function by which CPython calls instances of the class. The frame of a
    `__call__` in Python, however short, would cost as much as the rest of a small call.
    """
    signature = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_int)
    get_slot = signature(("PyType_GetSlot", ctypes.pythonapi))
    field = ctypes.c_size_t.from_address(id(cls) + _TP_CALL)
    usual = get_slot(type("Callable", (), {"__call__": lambda self: None}), _SLOT_OF_CALL)
    if field.value == get_slot(cls, _SLOT_OF_CALL) == usual:
        symbols.register("sot.call_in_python", usual)
        sample: object = object.__new__(cls)
        marker = object()
        slot.__set__(sample, marker)
        position = _position_of(marker, sample)
        field.value = shared.load("ptr", f"sot.dispatch.{position}", ["i64"] * 3, partial(_write, position))


def _position_of(held: object, holder: object) -> int:
    words = (ctypes.c_size_t * (type(holder).__basicsize__ // _WORD)).from_address(id(holder))
    return _WORD * list(words).index(id(held))


def _write(position: int, f: Function, *parameters: str) -> None:
    _Machine(f, position, [i64(f, parameter) for parameter in parameters]).write()


class _Machine:
    """Writes the IR of a `tp_call`. Addresses are handled as `i64`."""

    def __init__(self, f: Function, position: int, call: list[Vec]) -> None:
        self.f, self.call = f, call
        self.zero = zero = i64(f, 0)
        instance, arguments, keywords = call
        # What the graph calls, or another thread, may give the instance another program.
        self.program = self.member(instance, position)
        with f.when((~self.is_tuple(self.program)).text):
            self.release(self.program)
            self.jump_if(zero.like(True, bool), "python")
        table = self.read(self.program + _TUPLE_ITEMS) + _BYTES_ITEMS
        room = self.read(table)
        self.registers, self.inputs, self.owned = (self.address(f.let(f"alloca i64, {room}, align 8")) for _ in "123")
        self.given = [arguments, where(keywords.eq(0), self.read(self.program + _TUPLE_ITEMS + _WORD), keywords)]
        for index, value in enumerate(self.given):
            self.store(self.registers + _WORD * index, value)
        self.next = Local(table + _WORD)
        self.loaded, self.held, self.passed = (Local(zero) for _ in range(3))
        self.next_attempt, self.tolerated, self.extent = (Local(zero) for _ in range(3))

    def member(self, instance: Vec, position: int) -> Vec:
        """A new reference to what a slot holds. Once it holds something, it always does."""
        value = self.read(instance + position)
        self.jump_if(value.eq(0), "python")
        if not FREE_THREADED:
            self.api("void", "Py_IncRef", value)
            return value
        fields = f"{{ptr, i32, i64, i32, ptr}} {{ptr null, i32 {_MEMBER_OBJECT}, i64 {position}, i32 0, ptr null}}"
        self.f.module.definitions["member"] = f"@member = private constant {fields}"
        return self.api("i64", "PyMember_GetOne", instance, self.address("@member"))

    def count(self, address: Vec) -> None:
        if FREE_THREADED:
            self.f.let(f"atomicrmw add ptr {self.f.let(f'inttoptr {address} to ptr')}, i64 1 monotonic")
        else:
            self.store(address, self.read(address) + 1)

    def is_tuple(self, x: Vec) -> Vec:
        return self.read(x + _TYPE).eq(self.symbol("PyTuple_Type"))

    def symbol(self, name: str) -> Vec:
        self.f.module.declare(name, f"@{name} = external global i8")
        return self.address(f"@{name}")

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
        with counting(self.zero, self.held.get()) as index:
            self.release(self.read(self.owned + index * _WORD))
        self.held.set(self.zero)

    def jump_if(self, condition: Vec, label: str) -> None:
        onward = self.f.fresh("on")
        self.f.do(f"br {condition}, label %{label}, label %{onward}")
        self.f.start(onward)

    def require(self, condition: Vec) -> None:
        self.jump_if(~condition, "failed")

    def require_answer(self, answer: Vec, expected: Vec | int) -> None:
        self.jump_if(answer < 0, "raised")
        self.require(answer.eq(expected))

    def append(self, items: Vec, count: Local, value: Vec) -> None:
        self.store(items + count.get() * _WORD, value)
        count.set(count.get() + 1)

    def push(self, value: Vec) -> None:
        """Takes a new reference, or a null for an error."""
        self.jump_if(value.eq(0), "raised")
        self.append(self.registers, self.loaded, value)
        self.append(self.owned, self.held, value)

    def satisfies(self, x: Vec, predicate: Vec, known: Vec) -> None:
        self.jump_if(x.eq(known), "fetch")
        self.require_truth(self.invoke(predicate, x), True)

    def require_truth(self, verdict: Vec, expected: bool) -> None:
        self.jump_if(verdict.eq(0), "raised")
        answer = self.api("i32", "PyObject_IsTrue", verdict)
        self.release(verdict)
        self.require_answer(answer, expected)

    def leave(self, result: Vec) -> None:
        self.release(self.program)
        self.f.do(f"ret ptr {self.f.let(f'inttoptr {result} to ptr')}")
        self.f.start(self.f.fresh("unreached"))

    def write(self) -> None:
        f = self.f
        f.do("br label %fetch")
        f.start("fetch")
        step, register, a, b = (self.read(self.next.get() + _WORD * k) for k in range(4))
        self.next.set(self.next.get() + 4 * _WORD)
        x = self.read(self.registers + register * _WORD)
        f.do(f"switch {step}, label %failed [{' '.join(f'i64 {kind.value}, label %{kind.name}' for kind in GuardOp)}]")
        for kind in GuardOp:
            f.start(kind.name)
            self.perform(kind, x, a, b)
            f.do("br label %fetch")

        f.start("python")
        f.do(f"ret ptr {f.call('ptr', 'sot.call_in_python', [x.argument for x in self.call])}")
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

    def perform(self, step: GuardOp, x: Vec, a: Vec, b: Vec) -> None:
        match step:
            case GuardOp.TRY:
                self.next_attempt.set(self.next.get() + a * _WORD)
                self.tolerated.set(b)
                self.passed.set(self.zero)
                self.loaded.set(self.zero.like(2))
            case GuardOp.UNWATCHED:
                value = self.address(self.f.alloca("i64"))
                self.store(value, self.zero)
                self.api("i32", "PyContextVar_Get", b, 0, value)
                watched = self.read(value).ne(self.symbol("_Py_NoneStruct")) | self.read(a + _LENGTH).ne(0)
                self.release(self.read(value))
                self.jump_if(watched, GuardOp.GIVE_UP.name)
            case GuardOp.GIVE_UP:
                self.release(self.program)
                self.jump_if(x.like(True, bool), "python")
            case GuardOp.GIVEN:
                self.require(self.read(self.given[0] + _LENGTH).eq(a) & self.read(self.given[1] + _LENGTH).eq(b))
            case GuardOp.CODE:
                self.require(self.read(a + _position_of(_write.__code__, _write)).eq(b))
            case GuardOp.CONSTANT:
                self.append(self.registers, self.loaded, a)
            case GuardOp.POSITION:
                self.append(self.registers, self.loaded, self.read(x + _TUPLE_ITEMS + a * _WORD))
            case GuardOp.ATTRIBUTE | GuardOp.ITEM:
                self.push(self.api("i64", "PyObject_GetItem" if step is GuardOp.ITEM else "PyObject_GetAttr", x, a))
            case GuardOp.APPLY:
                self.push(self.invoke(a, x))
            case GuardOp.SAMPLE:
                self.push(self.sample_of_copy(x, a) if FREE_THREADED else self.sample(x, a))
            case GuardOp.IS:
                self.require(x.eq(a))
            case GuardOp.TYPE:
                self.require(self.read(x + _TYPE).eq(a))
            case GuardOp.EQUALS:
                self.require_answer(self.api("i32", "PyObject_RichCompareBool", x, a, _PY_EQ), 1)
            case GuardOp.LENGTH:
                self.require_answer(self.api("i64", "PyObject_Size", x), a)
            case GuardOp.LACKS:
                self.require_answer(self.api("i32", "PySequence_Contains", x, a), 0)
            case GuardOp.SATISFIES:
                self.satisfies(x, a, b)
            case GuardOp.OWNED:
                self.jump_if((self.read(x + _FLAGS, np.int32) & OWNDATA).ne(0), "fetch")
                base = self.read(x + _BASE)
                self.jump_if(base.eq(0), "fetch")
                owner = where(self.read(base + _TYPE).eq(b), base, x)
                self.jump_if((self.read(owner + _FLAGS, np.int32) & OWNDATA).ne(0), "fetch")
                self.require_truth(self.invoke(a, x), True)
            case GuardOp.SAME:
                self.require(x.eq(self.read(self.registers + a * _WORD)).eq(b.ne(0)))
            case GuardOp.UNRELATED:
                self.require_truth(self.invoke(b, x, self.read(self.registers + a * _WORD)), False)
            case GuardOp.FITS:
                overflow = self.address(self.f.alloca("i32"))
                self.api("i64", "PyLong_AsLongLongAndOverflow", x, overflow)
                self.require(self.read(overflow, np.int32).eq(0))
            case GuardOp.DTYPE:
                self.satisfies(self.read(x + _DTYPE), a, b)
            case GuardOp.RANK:
                flags = self.read(x + _FLAGS, np.int32)
                fits = (flags & ALIGNED).ne(0) & (flags & WRITE_FLAGS).eq(WRITEABLE).eq(b.ne(0))
                self.require(self.read(x + _NDIM, np.int32).eq(a) & ((b < 0) | fits))
            case GuardOp.SIZE:
                size = self.read(self.read(x + _SHAPE) + a * _WORD)
                self.require(size.eq(b) | ((b < 0) & (size > 1)))
            case GuardOp.ITEMSIZE:
                self.extent.set(a)
            case GuardOp.STRIDE:
                size, stride = (self.read(self.read(x + field) + a * _WORD) for field in (_SHAPE, _STRIDES))
                extent = self.extent.get()
                self.require((abs(stride) >= extent) & ((b < 0) | stride.eq(extent).eq(b.ne(0))))
                self.extent.set(extent + abs(stride) * (size - 1))
            case GuardOp.PASS:
                self.append(self.inputs, self.passed, x)
            case GuardOp.BUNDLE:
                self.push(bundle := self.api("i64", "PyTuple_New", a))
                self.passed.set(first := self.passed.get() - a)
                with counting(self.zero, a) as index:
                    self.api("void", "Py_IncRef", item := self.read(self.inputs + (first + index) * _WORD))
                    self.store(bundle + _TUPLE_ITEMS + index * _WORD, item)
            case GuardOp.RUN:
                self.run(b, *(self.read(a + _TUPLE_ITEMS + _WORD * k) for k in range(len(RUN_FIELDS))))
            case GuardOp.CALL:
                self.release_registers()
                self.count(b)
                self.leave(self.api("i64", "PyObject_Call", a, *self.call[1:]))

    def sample_of_copy(self, x: Vec, of_arrays: Vec) -> Vec:
        copy = self.api("i64", "PyList_GetSlice", x, 0, sys.maxsize)
        self.jump_if(copy.eq(0), "raised")
        sample = self.sample(copy, of_arrays)
        self.release(copy)
        return sample

    def sample(self, x: Vec, of_arrays: Vec) -> Vec:
        items, count = self.read(x + _LIST_ITEMS), self.read(x + _LENGTH)
        kind, changes = Local(self.zero), Local(self.zero)
        with counting(self.zero, count) as index:
            item, before = self.read(items + index * _WORD), kind.get()
            kind.set(self.read(item + where(self.read(item + _TYPE).eq(of_arrays), item.like(_DTYPE), _TYPE)))
            changes.set(changes.get() + kind.get().ne(before).to(np.int64))
        is_nested = kind.get().eq(self.symbol("PyTuple_Type")) | kind.get().eq(self.symbol("PyList_Type"))
        return self.api("i64", "PyList_GetSlice", x, 0, where(changes.get().ne(1) | is_nested, count, 1))

    def run(self, served: Vec, graph: Vec, usual: Vec, results: Vec, interruption: Vec, finish: Vec) -> None:
        f = self.f

        def hand_over(outcome: Vec) -> None:
            result = self.invoke(finish, outcome, *self.given)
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
        with f.when((~self.is_tuple(outcome)).text):
            self.release(outcome)
            self.require(outcome.like(False, bool))
        index = self.read(outcome + _TUPLE_ITEMS)
        result = Local(outcome)
        with f.when(index.eq(usual).text):
            result.set(self.read(outcome + _TUPLE_ITEMS + _WORD))
            self.api("void", "Py_IncRef", result.get())
        with f.when(index.ne(usual).text):
            make = self.api("i64", "PyDict_GetItem", results, index)
            with f.when(make.eq(0).text):
                hand_over(outcome)
            result.set(self.invoke(make, outcome))
        self.release(outcome)
        self.count(served)
        self.leave(result.get())
