"""What a statement of the loop IR computes with: names, constants, polynomials, elements and expressions.

A name is a value of the graph, or one of the kinds here. It stands for what was last bound to it, so a schedule that
copies a loop keeps the names in it, and what is known of them holds for every copy.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sot.graph import INT, ArrayType, NumberType, ObjectType, Operand, ScalarType, Type, Value
from sot.graph.layout import is_one
from sot.graph.polynomials import ZERO, Poly
from sot.graph.types import DTYPES

DType: TypeAlias = np.dtype[Any]
BOOL, INDEX, BITS, POINTER = np.dtype(bool), np.dtype(np.int64), np.dtype(np.int32), np.dtype(object)


class Fn(enum.Enum):
    """The machine's operations, as `name(operands)`. Unlike the graph's, they never fail or warn, and integers wrap.

    Those down to `SELECT` work lane by lane, and an operand with one lane stands for all.
    """

    __hash__ = object.__hash__

    #: same(x): `x`, in as many lanes as the expression has.
    SAME = enum.auto()
    ADD = enum.auto()
    SUB = enum.auto()
    MUL = enum.auto()
    #: multiply_add(a, b, c): for a product of arrays. It is rounded once where the machine can do that.
    MULTIPLY_ADD = enum.auto()
    #: div(a, b): truncates. `udiv`, `umin` and `ult` take their operands to have no sign.
    DIV = enum.auto()
    UDIV = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    UMIN = enum.auto()
    ABS = enum.auto()
    #: norm(z): the square of a complex number's magnitude, roughly.
    NORM = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    NOT = enum.auto()
    SHR = enum.auto()
    LT = enum.auto()
    LE = enum.auto()
    EQ = enum.auto()
    NE = enum.auto()
    ULT = enum.auto()
    #: cast(x): as C converts, between pointers and ints too. A float must fit the integer that it becomes.
    CAST = enum.auto()
    #: opaque(x): `x`, of which the optimiser knows nothing, worked out no earlier than here.
    OPAQUE = enum.auto()
    IS_NAN = enum.auto()
    #: not_finite(x): for a complex number, in either part.
    NOT_FINITE = enum.auto()
    #: suspect(*floats): true at least where one is not finite. It is cheap, and may raise the CPU's flags. With fewer
    #: lanes than its operands have, each of its own stands for several.
    SUSPECT = enum.auto()
    SELECT = enum.auto()

    # Lanes.
    #: lane_numbers(): 0, 1, 2, ...
    LANE_NUMBERS = enum.auto()
    #: lane(x, k): for a constant `k`.
    LANE = enum.auto()
    ANY = enum.auto()
    #: any_suspect(*floats): `any(suspect(...))`, but it raises no flag for a lone infinity.
    ANY_SUSPECT = enum.auto()
    #: sound(alarm, mask): `alarm`, with the sign bit of some lane set if any of the mask is true.
    SOUND = enum.auto()

    # Reductions.
    #: reset(reduction)
    RESET = enum.auto()
    #: total(reduction)
    TOTAL = enum.auto()
    #: is_settled(reduction): whether a search has found something.
    IS_SETTLED = enum.auto()
    #: notice(reduction, x, mask): remembers what kinds of floats that are not finite have gone in.
    NOTICE = enum.auto()
    #: errors_of(reduction, total): NumPy's bits for what a total that is not finite owes to the arithmetic.
    ERRORS_OF = enum.auto()

    # Memory.
    #: address(element)
    ADDRESS = enum.auto()
    #: stack(bytes): room in the function's frame, for a constant number of bytes.
    STACK = enum.auto()
    #: table(*ints): a pointer to those constants.
    TABLE = enum.auto()
    #: malloc(bytes): null if there is no room.
    MALLOC = enum.auto()
    FREE = enum.auto()
    #: release_all(): what a `Release` of all that the function owns would do.
    RELEASE_ALL = enum.auto()
    #: zero(pointer, bytes)
    ZERO = enum.auto()
    #: move(target, source, bytes): they may overlap.
    MOVE = enum.auto()
    #: pad(target, source, length, lanes): copies a row, for two elements that are its first, and fills up the lanes.
    PAD = enum.auto()
    #: copy_row(target, source, length, fields): as `pad`. With several fields, what lies between is copied too.
    COPY_ROW = enum.auto()
    #: transpose(target, source, gap, rows, columns): the target's stride leads from one dense row to the next. From the
    #: source on lies the first column, densely, and each further one so many bytes later.
    TRANSPOSE = enum.auto()
    #: skip(bools, done, length, lanes, value): `done`, moved past whole stretches of that value, short of the end.
    SKIP = enum.auto()
    #: seek(bools, done, length, lanes): `done`, or if no lane from there is true, nearer to the next that is.
    SEEK = enum.auto()
    #: prefetch(element, writes): asks for it, to be written or only read. It may be out of range.
    PREFETCH = enum.auto()
    #: fence(): makes streaming stores visible.
    FENCE = enum.auto()
    #: barrier(): the optimiser takes all memory to have changed.
    BARRIER = enum.auto()

    # Floating-point errors.
    CLEAR_FLAGS = enum.auto()
    #: read_flags(): NumPy's bits for what this thread has raised.
    READ_FLAGS = enum.auto()
    #: note(status, site, bits): atomically sets the bits in word `site`, and in word 0.
    NOTE = enum.auto()
    #: events(): a mark in the log of warnings that wait to be given, to which `rewind(mark)` goes back.
    EVENTS = enum.auto()
    REWIND = enum.auto()

    # Threads and signals.
    #: threads(): how many a job would get at the moment. `workers()` is above the number of any, and never changes.
    THREADS = enum.auto()
    WORKERS = enum.auto()
    #: now(): in nanoseconds.
    NOW = enum.auto()
    #: release_gil(): until something needs it. Inside a `Parallel` it does nothing.
    RELEASE_GIL = enum.auto()
    #: poll(exit's index, may release the GIL): whether that raised. `Graph` says what a poll is.
    POLL = enum.auto()
    #: poll_if_released(): as `poll`, if the work so far has been long enough to release the GIL.
    POLL_IF_RELEASED = enum.auto()


#: These give one value for all lanes.
ACROSS_LANES = frozenset({Fn.LANE, Fn.ANY, Fn.ANY_SUSPECT, Fn.NOTICE})
_LANEWISE = frozenset(fn for fn in Fn if fn.value <= Fn.SELECT.value)
_TESTS = (Fn.LT, Fn.LE, Fn.EQ, Fn.NE, Fn.ULT)
#: The others have the dtype of their operands.
_RESULTS = {
    **dict.fromkeys((*_TESTS, Fn.IS_NAN, Fn.NOT_FINITE, Fn.SUSPECT, Fn.ANY, Fn.ANY_SUSPECT, Fn.IS_SETTLED), BOOL),
    **dict.fromkeys((Fn.POLL, Fn.POLL_IF_RELEASED), BOOL),
    **dict.fromkeys((Fn.ADDRESS, Fn.STACK, Fn.TABLE, Fn.MALLOC, Fn.EVENTS), POINTER),
    **dict.fromkeys((Fn.LANE_NUMBERS, Fn.SKIP, Fn.SEEK, Fn.THREADS, Fn.WORKERS, Fn.NOW), INDEX),
    **dict.fromkeys((Fn.ERRORS_OF, Fn.READ_FLAGS), BITS),
}
_FOLDS: dict[Fn, Callable[..., Any]] = {
    **{Fn[name.upper()]: getattr(operator, name) for name in "add sub mul lt le eq ne".split()},
    **{Fn.MIN: min, Fn.MAX: max, Fn.AND: operator.and_, Fn.OR: operator.or_, Fn.NOT: operator.not_, Fn.ANY: bool},
}
_PLAIN = frozenset({bool, int, float})
_NEUTRAL = {Fn.ADD: 0, Fn.XOR: 0, Fn.MUL: 1, Fn.AND: True, Fn.OR: False}


class Arithmetic:
    """Operators that make expressions. A Python number stands for a constant like the other operand."""

    __slots__ = ()

    def __add__(self, other: Operand) -> Expr:
        return expr(Fn.ADD, self, other)

    def __sub__(self, other: Operand) -> Expr:
        return expr(Fn.SUB, self, other)

    def __mul__(self, other: Operand) -> Expr:
        return expr(Fn.MUL, self, other)

    def __floordiv__(self, other: Operand) -> Expr:
        return expr(Fn.DIV, self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return expr(Fn.SHR, self, other)

    def __and__(self, other: Operand) -> Expr:
        return expr(Fn.AND, self, other)

    def __or__(self, other: Operand) -> Expr:
        return expr(Fn.OR, self, other)

    def __xor__(self, other: Operand) -> Expr:
        return expr(Fn.XOR, self, other)

    def __invert__(self) -> Expr:
        return same(self.operands[0]) if isinstance(self, Expr) and self.fn is Fn.NOT else expr(Fn.NOT, self)

    def __lt__(self, other: Operand) -> Expr:
        return expr(Fn.LT, self, other)

    def __le__(self, other: Operand) -> Expr:
        return expr(Fn.LE, self, other)

    def __gt__(self, other: Operand) -> Expr:
        return expr(Fn.LT, other, self)

    def __ge__(self, other: Operand) -> Expr:
        return expr(Fn.LE, other, self)

    def eq(self, other: Operand) -> Expr:
        return expr(Fn.EQ, self, other)

    def ne(self, other: Operand) -> Expr:
        return expr(Fn.NE, self, other)

    def is_in_range(self, size: Operand) -> Expr:
        return expr(Fn.ULT, self, size)

    def min(self, other: Operand) -> Expr:
        return expr(Fn.MIN, self, other)

    def max(self, other: Operand) -> Expr:
        return expr(Fn.MAX, self, other)

    def any(self) -> Expr:
        return expr(Fn.ANY, self)

    def to(self, dtype: Any) -> Expr:
        return same(self) if dtype_of(self) == dtype else expr(Fn.CAST, self, dtype=np.dtype(dtype))


class Expr(Arithmetic):
    """It is worked out anew wherever it is used."""

    __slots__ = ("dtype", "fn", "lanes", "operands")

    def __init__(self, fn: Fn, operands: tuple[Operand, ...], dtype: DType, lanes: int) -> None:
        self.fn, self.operands, self.dtype, self.lanes = fn, operands, dtype, lanes

    def over(self, operands: tuple[Operand, ...]) -> Expr:
        """The same operation on other operands, which may have more lanes."""
        lanes = 1 if self.fn in ACROSS_LANES else max([self.lanes, *map(lanes_of, operands)])
        return Expr(self.fn, operands, self.dtype, lanes)


class Register(Value, Arithmetic):
    """A name for what the graph has none for."""

    __slots__ = ("dtype", "lanes")

    def __init__(self, dtype: DType = INDEX, lanes: int = 1, name: str = "") -> None:
        super().__init__(ScalarType(dtype), name)
        self.dtype, self.lanes = dtype, lanes


class Buffer(Register):
    """A pointer to elements, which keeps nothing alive."""

    __slots__ = ("item",)

    def __init__(self, item: DType, name: str = "") -> None:
        super().__init__(POINTER, 1, name)
        self.item = item


class Axis(Register):
    """The counter of one of a kernel's loops. The outermost is number 0."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        super().__init__(name=f"i{number}")
        self.number, self.id = number, number - (1 << 20)


@cache
def axis(number: int) -> Axis:
    return Axis(number)


def counter(number: int) -> Poly:
    return Poly.of(axis(number))


def axes_of(poly: Poly) -> frozenset[int]:
    return frozenset(atom.number for atom in poly.atoms() if type(atom) is Axis)


class Variable(Value, Arithmetic):
    """A place that `Assign` changes. Only its own function can see it. One for an array or an object owns that."""

    __slots__ = ("lanes",)

    def __init__(self, type: Type = INT, lanes: int = 1, name: str = "") -> None:
        super().__init__(type, name)
        self.lanes = lanes


class Measure(NamedTuple):
    """A size, or a stride in bytes, that is read from the array itself."""

    array: Value
    axis: int
    is_stride: bool = False

    @property
    def id(self) -> float:
        return self.array.id + (2 * self.axis + self.is_stride + 1) / 256


class Ref(NamedTuple):
    """An element of an array or a buffer. With an index that has lanes, it is one for each."""

    array: Value
    indices: tuple[Poly, ...]
    #: In bytes.
    strides: tuple[Poly, ...]
    #: Elements of different groups are never the same memory.
    group: int | None = None

    @staticmethod
    def of(array: Value, indices: tuple[Poly, ...], group: int | None = None) -> Ref:
        """With the strides that the array has."""
        kind = array.array
        strides = [ZERO if is_one(n) else Poly.of(Measure(array, k, True)) for k, n in enumerate(kind.shape)]
        if kind.layout.packed:
            strides[kind.layout.order[-1]] = Poly.of(kind.dtype.itemsize)
        return Ref(array, indices, tuple(strides), group)

    @staticmethod
    def at(buffer: Value, position: Operand = 0, stride: Operand = None) -> Ref:
        """In a row that is dense, unless it has a stride."""
        return Ref(buffer, (poly(position),), (poly(item_of(buffer).itemsize if stride is None else stride),))

    @property
    def dtype(self) -> DType:
        return item_of(self.array)

    @property
    def address(self) -> Expr:
        return expr(Fn.ADDRESS, self)

    def atoms(self) -> list[Value]:
        return [atom for index in self.indices for atom in index.atoms()]

    def distance(self, steps: Mapping[Value, int]) -> Poly:
        """By how many bytes it moves when the atoms of its indices grow by these."""
        return sum((growth(index, steps) * stride for index, stride in zip(self.indices, self.strides)), ZERO)


def growth(form: Poly, steps: Mapping[Value, int]) -> Poly:
    return sum((form.slope(atom) * steps[atom] for atom in dict.fromkeys(form.atoms()) if atom in steps), ZERO)


def is_array(operand: Operand) -> bool:
    return isinstance(operand, Value) and isinstance(operand.type, ArrayType)


def is_time_scalar(operand: Operand) -> bool:
    """Whether it is a `datetime64` or a `timedelta64`, which a register holds as an `int64`."""
    if isinstance(operand, Value):
        return type(kind := operand.type) is ScalarType and kind.dtype.kind in "Mm"
    return isinstance(operand, np.datetime64 | np.timedelta64)


def is_object(operand: Operand) -> bool:
    """Whether only Python can look into it."""
    if is_time_scalar(operand):
        return False
    if isinstance(operand, np.generic):
        return operand.dtype not in DTYPES
    kind = operand.type if isinstance(operand, Value) and not isinstance(operand, Register) else None
    return isinstance(kind, ObjectType) or (isinstance(kind, ScalarType) and kind.dtype not in DTYPES)


def is_counted(operand: Operand) -> bool:
    """Whether something must keep it alive."""
    return is_array(operand) or is_object(operand)


def dtype_of(operand: Operand) -> DType:
    """Of an array, that of its elements."""
    if is_time_scalar(operand):
        return INDEX
    if isinstance(operand, Value):
        kind: Any = operand.type
        return np.dtype(kind.cls) if type(kind) is NumberType else kind.dtype
    if isinstance(operand, Poly | Measure):
        return INDEX
    return np.dtype(type(operand)) if type(operand) in (bool, int, float, complex) else operand.dtype


def item_of(array: Value) -> DType:
    return array.item if isinstance(array, Buffer) else dtype_of(array)


def lanes_of(operand: Operand) -> int:
    if type(operand) is Poly:
        return max([1, *[getattr(atom, "lanes", 1) for monomial in operand.terms for atom in monomial]])
    return getattr(operand, "lanes", 1)


def bare(operand: Operand) -> Operand:
    """In its plainest form."""
    if type(operand) is Expr and operand.fn is Fn.SAME and operand.lanes == lanes_of(operand.operands[0]):
        return operand.operands[0]
    if type(operand) is Poly:
        return (operand.atom or operand) if operand.terms else operand.offset
    return operand


def poly(operand: Operand) -> Poly:
    """For a name, a constant or a polynomial."""
    operand = bare(operand)
    return Poly.of(int(operand) if isinstance(operand, np.generic) else operand)


def same(operand: Operand, lanes: int = 1) -> Expr:
    """Any operand, as one that has operators."""
    operand = bare(operand)
    if type(operand) is Expr and operand.lanes >= lanes:
        return operand
    return Expr(Fn.SAME, (operand,), dtype_of(operand), max(lanes, lanes_of(operand)))


def expr(fn: Fn, *given: Operand, dtype: DType | None = None, lanes: int = 1) -> Expr:
    operands = [*map(bare, given)]
    if (simpler := _folded(fn, operands)) is not None:
        return same(simpler, lanes)
    if fn not in ACROSS_LANES:
        lanes = max([lanes, *map(lanes_of, operands)])
    alike = operands[fn is Fn.SELECT :] if fn in _LANEWISE else operands[:1]
    typed = [x for x in alike if type(x) not in _PLAIN] or alike
    own = dtype_of(typed[0]) if typed else INDEX
    if fn in _LANEWISE and own is not INDEX and own not in (INDEX, BOOL, POINTER):
        operands[fn is Fn.SELECT :] = [own.type(x) if type(x) in _PLAIN else x for x in alike]
    return Expr(fn, tuple(operands), _RESULTS.get(fn, own) if dtype is None else dtype, lanes)


def _folded(fn: Fn, operands: list[Operand]) -> Operand:
    """A simpler operand with the same value, or None."""
    if fn in _FOLDS and _PLAIN.issuperset(map(type, operands)):
        return _FOLDS[fn](*operands)
    if fn is Fn.SELECT and type(operands[0]) is bool:
        return operands[1 if operands[0] else 2]
    for x, other in (operands, operands[::-1]) if fn in _NEUTRAL else ():
        if type(x) is type(_NEUTRAL[fn]) and (x == _NEUTRAL[fn] or type(x) is bool):
            return other if x == _NEUTRAL[fn] else x
    return operands[0] if fn is Fn.SUB and type(operands[1]) is int and not operands[1] else None


def select(condition: Operand, yes: Operand, no: Operand) -> Expr:
    return expr(Fn.SELECT, condition, yes, no)


def within(mask: Operand, condition: Operand) -> Expr:
    """False outside the mask, if there is one, even where the condition is undefined."""
    return same(condition) if mask is None else select(mask, condition, False)


def names_in(operand: Operand) -> list[Value]:
    found: list[Value] = []
    _add_names(operand if type(operand) is tuple else (operand,), found)
    return found


def _add_names(operands: Iterable[Operand], found: list[Value]) -> None:
    for x in operands:
        if isinstance(x, Value):
            found.append(x)
        elif isinstance(x, tuple):
            _add_names(x, found)
        elif type(x) is Expr:
            _add_names(x.operands, found)
        elif type(x) is Poly:
            _add_names(x.terms, found)


def substitute(operand: Operand, new: Mapping[Value, Operand]) -> Any:
    """With other operands for some names. In a polynomial they must be such as `poly` takes."""
    if isinstance(operand, Value):
        return new.get(operand, operand)
    if type(operand) is Poly:
        return operand.substitute({atom: poly(new[atom]) for atom in operand.atoms() if atom in new})
    if type(operand) is Expr:
        return operand.over(tuple(substitute(x, new) for x in operand.operands))
    return mapped(operand, lambda x: substitute(x, new)) if isinstance(operand, tuple) else operand


def mapped(operands: tuple[Any, ...], change: Callable[[Operand], Operand]) -> Any:
    """A tuple of the same class."""
    return tuple(map(change, operands)) if type(operands) is tuple else type(operands)(*map(change, operands))


def spacing_of(stride: int | None, dtype: DType) -> int | None:
    """A stride in elements, if it is so small a constant that it pays to load all that lies between, and to shuffle."""
    if not stride or stride % dtype.itemsize or abs(stride) > 4 * dtype.itemsize:
        return None
    return stride // dtype.itemsize
