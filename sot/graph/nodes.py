"""Values, nodes, blocks, exits and graphs.

A graph is a program in SSA form that runs in order. An array value is a reference with NumPy's meaning: a view shares
memory with its base, and a write is seen through every alias. `backends/numpy` defines what each primitive does.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from sot.graph.attrs import (
    NO_ATTRS,
    ArgReduceAttrs,
    Attrs,
    CallAttrs,
    CastAttrs,
    CheckAttrs,
    ChoiceAttrs,
    CondAttrs,
    DimAttrs,
    FieldAttrs,
    LiteralAttrs,
    LoopAttrs,
    PartAttrs,
    PythonAttrs,
    ReduceAttrs,
    ScanAttrs,
    ScatterAttrs,
    TransposeAttrs,
    UfuncAttrs,
    ViewAttrs,
)
from sot.graph.probes import Probe
from sot.graph.types import ArrayType, NumberType, ScalarType, Type


class Op(enum.Enum):
    """The primitives, as `name(inputs; attributes)`. `attrs.py` has the types of the attributes.

    Every new array has the shape and the dense layout of its result type. Where operands *broadcast*, they align at
    the last axis, and each size is either the constant 1 or, at run time, equal to the result's. A NumPy scalar may
    stand wherever an array is only read. A node that *fails* has no effect and takes its `exit`.
    """

    # `Enum`'s own is written in Python, and primitives are looked up all the time.
    __hash__ = object.__hash__

    # Python numbers.
    #: python(*numbers; fn, one_sided): `fn(*numbers)`, from `operator`, `math` or the builtins. Fails where Python
    #: raises or where the result does not have the result type, as when an int outgrows 64 bits.
    PYTHON = enum.auto()
    #: select(bool, a, b; straight_through): one of two numbers or scalars of the same type.
    SELECT = enum.auto()
    #: dim(array; axis): the size that the array's type names. It follows a node that gives an array unknown sizes.
    DIM = enum.auto()
    #: index(i, size): `i` wrapped once if it is negative. Fails unless the result is in `range(size)`.
    INDEX = enum.auto()
    #: check(bool; reason): fails if false.
    CHECK = enum.auto()

    # New arrays, or scalars where the result type says so.
    #: ufunc(*operands; ufunc, operator, one_sided): operands broadcast, and have the dtypes of one of the ufunc's
    #: loops. Fails for an integer to a negative power.
    UFUNC = enum.auto()
    #: where(condition, a, b; straight_through): operands broadcast.
    WHERE = enum.auto()
    #: cast(x; checked): a copy, converted as `astype` does, between arrays, scalars and numbers. Fails if an integer
    #: that comes from or goes to a Python number does not fit. With `checked`, a scalar must fit likewise. A
    #: scalar of `datetime64` or `timedelta64` is cast only to and from `int64`, which keeps its bits.
    CAST = enum.auto()
    #: empty(): uninitialised.
    EMPTY = enum.auto()
    #: fill(x): `x`, which has the result's dtype, broadcast and copied.
    FILL = enum.auto()
    #: iota(): 0, 1, 2, ... as int64.
    IOTA = enum.auto()
    #: literal(; array): a copy of a constant array.
    LITERAL = enum.auto()
    #: reduce(x; ufunc, axes, keepdims): `x` has the result's dtype, and has elements unless there is an identity.
    REDUCE = enum.auto()
    #: argreduce(x; largest, axis, keepdims): `argmax` or `argmin` along an axis that has elements.
    ARGREDUCE = enum.auto()
    #: scan(x; ufunc, axis): `ufunc.accumulate`; `x` has the result's dtype.
    SCAN = enum.auto()
    #: matmul(a, b): `np.matmul` of operands with the result's dtype and matching sizes.
    MATMUL = enum.auto()
    #: gather(x, *indices): `x[indices]`, for int64 indices that broadcast. Fails if one is out of range.
    GATHER = enum.auto()
    #: count(mask): the number of true elements, as a Python int.
    COUNT = enum.auto()
    #: compress(x, mask): `x[mask]`, where the mask has the shape of the leading axes. The first size of the result is
    #: the mask's `count`, and the mask has not been written since that was taken.
    COMPRESS = enum.auto()

    # Views.
    #: view(x, *ints; axes): `x[...]` with slices, ints and new axes.
    VIEW = enum.auto()
    #: transpose(x; axes)
    TRANSPOSE = enum.auto()
    #: reshape(x): in C order to the result's shape, which has the same size. Like NumPy's, this is a view if the
    #: strides allow one, as they always do for a C-contiguous `x`, and otherwise a copy.
    RESHAPE = enum.auto()
    #: broadcast(x): a read-only view with the result's shape.
    BROADCAST = enum.auto()
    #: part(x; name): the "real" or "imag" part of a complex array or scalar.
    PART = enum.auto()
    #: field(x; offset): some bytes of each element, as the result's dtype and with any further axes that it has. It may
    #: be unaligned if only `load` and `store` use it.
    FIELD = enum.auto()

    # Memory. What is written has the target's dtype, and is read in full before any of it is stored.
    #: load(x, *indices): one element, at indices in range.
    LOAD = enum.auto()
    #: store(x, scalar, *indices)
    STORE = enum.auto()
    #: write(x, source[, mask]): `np.copyto(x, source, where=mask)`; source and mask broadcast.
    WRITE = enum.auto()
    #: scatter(x, source, *indices; ufunc): `x[indices] = source`, or `ufunc.at` if there is one. Fails like `gather`.
    SCATTER = enum.auto()
    #: place(x, source, mask): `x[mask] = source`; the source broadcasts to what `compress` would give.
    PLACE = enum.auto()

    # Python and NumPy at run time.
    #: call(*values; fn, args, kwargs, ...): calls `fn`, with each `Slot` in `args` and `kwargs` replaced by that
    #: input. Fails if `fn` raises or a result does not fit its type.
    CALL = enum.auto()
    #: random(generator, *values; ...): a `call` of a method of `np.random.Generator` or `RandomState`.
    RANDOM = enum.auto()

    # Lists. Each has the attributes of the `call` that it stands for, and fails like that, so a consumer that knows no
    # better may run it as one. Its operands are that call's `args`: an index is an integer, and an item is an operand,
    # a constant or a tuple or list of items. Slices, and functions of a whole list, are calls.
    #: list_new([items]): `list(items)`, for a tuple or list of items.
    LIST_NEW = enum.auto()
    #: list_length(list)
    LIST_LENGTH = enum.auto()
    #: list_get(list, index): the item, or with `unpack` its own items.
    LIST_GET = enum.auto()
    #: list_set(list, index, item)
    LIST_SET = enum.auto()
    #: list_delete(list, index)
    LIST_DELETE = enum.auto()
    #: list_append(list, item)
    LIST_APPEND = enum.auto()
    #: list_pop(list): removes the last item, which is the output if there is one.
    LIST_POP = enum.auto()

    # Control.
    #: cond(bool; watch): runs the first block if true, else the second. The outputs are the results of that block.
    COND = enum.auto()
    #: loop(count, *initial; commits): runs its block at most `count` times, with the iteration's index and the carried
    #: values as parameters. The block's results are whether to go on, and the next carried values, which the outputs
    #: are at the end. A `while` loop has a count of `INT_MAX`.
    LOOP = enum.auto()
    #: exit(): takes the node's exit. It ends its block, which then has no results.
    EXIT = enum.auto()

    #: kernel(...): in a report, the nodes that a backend has fused, as its block. The tracer never makes one.
    KERNEL = enum.auto()


VIEWS = frozenset({Op.VIEW, Op.TRANSPOSE, Op.RESHAPE, Op.BROADCAST, Op.PART, Op.FIELD})
WRITES = frozenset({Op.STORE, Op.WRITE, Op.SCATTER, Op.PLACE})
LIST_OPS = frozenset(op for op in Op if op.name.startswith("LIST_"))
#: These work on Python's objects, whatever the backend. A draw need not.
PYTHON_CALLS = LIST_OPS | {Op.CALL}
CALLS = PYTHON_CALLS | {Op.RANDOM}
#: They index with arrays, whose elements may be out of range.
LOOKUPS = (Op.GATHER, Op.SCATTER)
#: The kind of attributes that each primitive has.
ATTRS: dict[Op, type[Attrs]] = dict.fromkeys(Op, Attrs) | {
    Op.PYTHON: PythonAttrs,
    Op.SELECT: ChoiceAttrs,
    Op.DIM: DimAttrs,
    Op.CHECK: CheckAttrs,
    Op.UFUNC: UfuncAttrs,
    Op.WHERE: ChoiceAttrs,
    Op.CAST: CastAttrs,
    Op.LITERAL: LiteralAttrs,
    Op.REDUCE: ReduceAttrs,
    Op.ARGREDUCE: ArgReduceAttrs,
    Op.SCAN: ScanAttrs,
    Op.VIEW: ViewAttrs,
    Op.TRANSPOSE: TransposeAttrs,
    Op.PART: PartAttrs,
    Op.FIELD: FieldAttrs,
    Op.SCATTER: ScatterAttrs,
    Op.COND: CondAttrs,
    Op.LOOP: LoopAttrs,
    **dict.fromkeys(CALLS, CallAttrs),
}
_DEFAULTS = {op: ATTRS[op]() for op in (Op.SELECT, Op.CHECK, Op.WHERE, Op.CAST, Op.SCATTER, Op.COND, Op.LOOP)}
#: What a graph polls with where its exit would repeat work.
MIDWAY = -1

_ids = itertools.count()


def next_id() -> int:
    """A number above the `id` of every value so far."""
    return next(_ids)


class Value:
    """A graph input, a block parameter or a node's output. Values compare by identity; `id` grows with time."""

    __slots__ = ("id", "name", "node", "type")

    def __init__(self, type: Type, name: str = "") -> None:
        self.id = next_id()
        self.type = type
        #: What the user would call this value, where there is such a name.
        self.name = name
        self.node: Node | None = None

    def __repr__(self) -> str:
        return f"%{self.id}"

    @property
    def array(self) -> ArrayType:
        """The type of a value that is known to be an array."""
        assert isinstance(self.type, ArrayType)
        return self.type


class Undefined(enum.Enum):
    UNDEF = enum.auto()

    def __repr__(self) -> str:
        return "undef"


#: Stands in for a block result or an initial carried value, of any type, that is never used on that path. It can
#: reach further results and an exit's values, where any object may represent it, but an int must be an int.
UNDEF = Undefined.UNDEF

#: A value, `UNDEF`, or a constant Python number or NumPy scalar.
Operand: TypeAlias = Any


def type_of(operand: Operand) -> Type:
    if isinstance(operand, Value):
        return operand.type
    return ScalarType(operand.dtype) if isinstance(operand, np.generic) else NumberType(type(operand))


class Location(NamedTuple):
    filename: str
    lineno: int
    function: str


class Entrance(NamedTuple):
    """Where the user's code has called into an installed package."""

    location: Location
    package: str
    #: The qualified name of what it has called.
    function: str


class LibraryLocation(Location):
    """A line of an installed package. Warnings name it like any other, and reports name its `entrance`."""

    entrance: Entrance


def users_line(location: Location) -> Location:
    return location.entrance.location if isinstance(location, LibraryLocation) else location


class ExitKind(enum.Enum):
    RETURN = "return"
    BREAK = "break"
    #: CPython carries on from a commit point, and repeats the pure work since.
    SIDE = "side"


@dataclass(eq=False)
class Exit:
    """A way out of the graph. `plan` belongs to the tracer, and turns `values` back into frames or a result."""

    kind: ExitKind
    values: list[Operand]
    plan: Any = None
    #: The position in `Graph.exits`.
    index: int = -1


A = TypeVar("A", bound=Attrs)


class _Narrowed(Generic[A]):
    """The attributes of a node whose kind is known, as in `node.as_reduce.axes`. Elsewhere, `match node.attrs`."""

    def __init__(self, kind: type[A]) -> None:
        self.kind = kind

    def __get__(self, node: Node | None, owner: type) -> A:
        if node is None:
            raise AttributeError("only a node has attributes")
        assert isinstance(node.attrs, self.kind), f"{node.op.name.lower()} has no {self.kind.__name__}"
        return node.attrs


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    inputs: list[Operand]
    outputs: list[Value]
    #: Of the kind that `ATTRS` gives. They may be left out where each has a default.
    attrs: Attrs = NO_ATTRS
    blocks: list[Block] = field(default_factory=list)
    #: Where to go if this node fails, runs out of memory or raises a floating-point error. Nothing that the exit can
    #: see has changed between its commit point and this node. A loop's is for the moment before it starts.
    exit: Exit | None = None
    location: Location | None = None
    #: What enclosing `np.errstate` blocks have set, such as `(("divide", "ignore"),)`, over the caller's state.
    errors: tuple[tuple[str, str], ...] = ()
    #: For a node that a backend has derived from one of the user's: that one, in whose name it warns.
    origin: Node | None = None

    as_python = _Narrowed(PythonAttrs)
    as_ufunc = _Narrowed(UfuncAttrs)
    as_dim = _Narrowed(DimAttrs)
    as_check = _Narrowed(CheckAttrs)
    as_cast = _Narrowed(CastAttrs)
    as_literal = _Narrowed(LiteralAttrs)
    as_reduce = _Narrowed(ReduceAttrs)
    as_argreduce = _Narrowed(ArgReduceAttrs)
    as_scan = _Narrowed(ScanAttrs)
    as_view = _Narrowed(ViewAttrs)
    as_transpose = _Narrowed(TransposeAttrs)
    as_part = _Narrowed(PartAttrs)
    as_field = _Narrowed(FieldAttrs)
    as_call = _Narrowed(CallAttrs)
    as_loop = _Narrowed(LoopAttrs)

    def __post_init__(self) -> None:
        if self.attrs is NO_ATTRS:
            self.attrs = _DEFAULTS.get(self.op, NO_ATTRS)
        for value in self.outputs:
            value.node = self

    @property
    def output(self) -> Value:
        (value,) = self.outputs
        return value

    @property
    def fn(self) -> Callable[..., Any] | None:
        """The function of a `python` node or a call."""
        return self.attrs.fn if isinstance(self.attrs, (PythonAttrs, CallAttrs)) else None

    @property
    def ufunc(self) -> np.ufunc | None:
        """The ufunc that the node applies, reduces, accumulates or scatters with."""
        attrs = self.attrs
        return attrs.ufunc if isinstance(attrs, (UfuncAttrs, ReduceAttrs, ScanAttrs, ScatterAttrs)) else None

    @property
    def has_effect(self) -> bool:
        """Whether it is a call that is seen outside."""
        return isinstance(self.attrs, CallAttrs) and self.attrs.effect

    @property
    def probe(self) -> Probe | None:
        return self.attrs.probe if isinstance(self.attrs, CallAttrs) else None

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Those of a call, with its inputs in their slots."""
        return self.as_call.arguments(self.inputs)

    def reads(self) -> Iterator[Value]:
        """The values that the node itself needs: its inputs and the sizes of what it makes."""
        yield from (x for x in self.inputs if isinstance(x, Value))
        if not self.blocks and self.op not in CALLS:
            for value in self.outputs:
                if isinstance(value.type, ArrayType):
                    yield from (size for size in value.type.shape if isinstance(size, Value))

    def uses(self) -> Iterator[Value]:
        """All that the node, its exit and its blocks need, values defined inside those blocks included."""
        yield from self.reads()
        if self.exit:
            yield from (x for x in self.exit.values if isinstance(x, Value))
        for block in self.blocks:
            for node in block.nodes:
                yield from node.uses()
            kept = block.results + (block.header.values if block.header else [])
            yield from (x for x in kept if isinstance(x, Value))


@dataclass(eq=False, slots=True)
class Block:
    params: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Operand] = field(default_factory=list)
    #: For a loop's block, the exit that resumes at the start of the iteration: the place to honour a signal.
    header: Exit | None = None

    @property
    def exits(self) -> bool:
        """Whether control never reaches the end of the block."""
        if not self.nodes:
            return False
        last = self.nodes[-1]
        return last.op is Op.EXIT or (last.op is Op.COND and all(block.exits for block in last.blocks))

    def header_position(self) -> int:
        """How many nodes must run before the header has all its values."""
        needed = {x for x in self.header.values if isinstance(x, Value)} if self.header else set()
        return max((k for k, node in enumerate(self.nodes, 1) if not needed.isdisjoint(node.outputs)), default=0)

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()


def exit_to_poll(loop: Node) -> int:
    """What to poll with at the head of a loop."""
    header = loop.blocks[0].header
    return header.index if header and loop.as_loop.commits else MIDWAY


#: The printer registers here, since it lies above the nodes.
as_text = singledispatch(repr)


@dataclass(eq=False)
class Graph:
    """A backend turns a graph into a callable that takes the inputs, and returns `(exit.index, *exit.values)`.

    The callable first runs `guards`, which computes on numbers and sizes alone. If a node there fails, it returns
    `None`: these inputs need another trace. It may also do so for inputs that overlap in a way `overlaps` does not
    list. The caller has checked every input against its type, constant sizes included; other sizes are 2 or more.

    A call that goes on for long should *poll* every few hundredths of a second. It makes `poll = context[0](*inputs)`
    once, and calls `poll(header.index)` at the head of a loop that `commits`, or `poll(MIDWAY)` at any other point that
    has an exit. If that raises, the call raises `Interrupted` with that exit.
    """

    name: str
    inputs: list[Value] = field(default_factory=list)
    guards: Block = field(default_factory=Block)
    body: Block = field(default_factory=Block)
    exits: list[Exit] = field(default_factory=list)
    #: Groups of inputs whose memory overlapped when the graph was traced.
    overlaps: list[frozenset[Value]] = field(default_factory=list)
    #: What the number inputs and the values of `guards` were when the graph was traced. For estimates of cost only.
    hints: dict[Value, Any] = field(default_factory=dict)
    #: The last input, if the graph has loops or its exits need outside objects: a tuple that the runtime makes.
    context: Value | None = None
    #: The positions of the inputs that are twins of arrays on a device. Only that device's backend has their values.
    resident: tuple[int, ...] = ()
    #: Whether it has inlined a function that is to run on a device.
    asks_for_device: bool = False
    #: What compiles this graph, for the graphs that its calls run.
    backend: Callable[[Graph], Callable[..., Any]] | None = None

    def walk(self) -> Iterator[Node]:
        yield from self.guards.walk()
        yield from self.body.walk()

    def number_exits(self) -> None:
        """Lists the exits that are in use."""
        found = (e for node in self.walk() for e in (node.exit, *(block.header for block in node.blocks)) if e)
        self.exits = list(dict.fromkeys(found))
        for index, exit in enumerate(self.exits):
            exit.index = index

    def __str__(self) -> str:
        return as_text(self)


class Interrupted(BaseException):
    """Raised by a compiled graph whose poll or signal handler raised: take the side exit, then raise `error` there."""

    def __init__(self, outcome: tuple[Any, ...], error: BaseException) -> None:
        self.outcome = outcome
        self.error = error


class Pause(BaseException):
    """The `error` of an interruption after which the call goes on: compiled if it `resumes`, and else in CPython."""

    def __init__(self, *, resumes: bool) -> None:
        self.resumes = resumes
