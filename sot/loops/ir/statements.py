"""The statements of the loop IR, which run in order in nested blocks, and never change once they are made.

A statement that *fails* has no effect and takes its `exit`, or, inside a `Try`, goes to that one's handler instead.
Some kinds last only until a pass has put others in their place, and say so. The emitter knows the rest.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from sot.graph import Exit, Node, Op, Operand, Value, type_of
from sot.graph.effects import DIVIDE, INVALID, OVERFLOW, written
from sot.graph.integers import Interval, limits
from sot.loops.ir.operands import Buffer, DType, Ref, Register, Variable, names_in, substitute

#: Beside NumPy's bits for errors, those with which a kernel's status tells of trouble.
FAILED, MISFIT = 1 << 8, 1 << 9
ERRORS = DIVIDE | OVERFLOW | INVALID
#: In the errors that `Replay` has found, those shifted by this much are flags that it has cleared.
CLEARED = 16
#: The most inputs and outputs of a ufunc that can be replayed.
MOST_OPERANDS = 6

Block: TypeAlias = tuple["Statement", ...]
_Class = TypeVar("_Class")


@dataclass_transform(eq_default=False)
def statement(cls: type[_Class]) -> type[_Class]:
    return dataclass(eq=False, repr=False)(cls)


class Statement:
    #: The fields that hold its operands, the names that it binds, and its blocks.
    READS: ClassVar[tuple[str, ...]] = ()
    BINDS: ClassVar[tuple[str, ...]] = ()
    NESTS: ClassVar[tuple[str, ...]] = ()
    exit: Exit | None = None

    @property
    def blocks(self) -> list[Block]:
        return [getattr(self, name) for name in self.NESTS]

    @property
    def outputs(self) -> list[Value]:
        """What it binds for the statements after it."""
        return names_in(tuple([getattr(self, name) for name in self.BINDS])) if self.BINDS else []

    def reads(self) -> Iterable[Value]:
        """The names that it needs itself, apart from its exit and its blocks."""
        return names_in(tuple([getattr(self, name) for name in self.READS]))

    def uses(self) -> Iterator[Value]:
        """All that it, its exit and its blocks need, names that those blocks bind included."""
        yield from self.reads()
        if self.exit:
            yield from (x for x in self.exit.values if isinstance(x, Value))
        for name in self.NESTS:
            for inner in getattr(self, name):
                yield from inner.uses()

    def writes(self) -> list[Value]:
        """The arrays and objects that it changes itself."""
        return []

    def but(self, **changes: Any) -> Self:
        new = object.__new__(type(self))
        new.__dict__ = self.__dict__ | changes
        return new

    def renamed(self, new: Mapping[Value, Operand], **changes: Any) -> Self:
        """With other names and operands in its own fields."""
        fields = {name: substitute(getattr(self, name), new) for name in (*self.READS, *self.BINDS)}
        return self.but(**fields | changes)


# Names and variables.


@statement
class Let(Statement):
    """To bind an array or an object from a variable is to take it over."""

    READS, BINDS = ("value",), ("name",)
    name: Value
    value: Operand


@statement
class Assign(Statement):
    """All at once, so that values may swap. What is `dying` is handed over to a variable, or else released."""

    READS = ("values",)
    variables: tuple[Variable, ...]
    values: tuple[Operand, ...]
    dying: tuple[Value, ...] = ()


@statement
class Do(Statement):
    """An expression that is there for its effect."""

    READS = ("effect",)
    effect: Operand


# The graph's nodes.


class Facts(NamedTuple):
    """What is known of an operation on integers."""

    #: Of each operand, or None for one that is no integer.
    intervals: tuple[Interval | None, ...]
    #: Whether the result always fits, or an index is in range.
    is_safe: bool = False

    @staticmethod
    def of_types(node: Node) -> Facts:
        return Facts(tuple(map(interval_by_type, node.inputs)))

    def interval(self, position: int) -> Interval:
        return self.intervals[position] or (0, 1)


def interval_by_type(operand: Operand) -> Interval | None:
    return (int(operand),) * 2 if isinstance(operand, int | np.integer) else limits(type_of(operand))


@statement
class Compute(Statement):
    """What a node on scalars does, or an element-wise node does for an element, in each lane.

    Where `mask` is false, the result means nothing, and nothing fails or warns. Only a node on scalars can fail.
    """

    READS, BINDS = ("inputs", "mask"), ("results",)
    node: Node
    inputs: tuple[Operand, ...]
    results: tuple[Value, ...]
    exit: Exit | None = None
    facts: Facts | None = None
    lanes: int = 1
    mask: Operand = None
    #: Whether to skip it if the mask is all false, and to give the idle lanes harmless operands otherwise.
    skips: bool = False
    #: Whether it fails where NumPy may warn of integers. With an alarm, it only sounds that, for a `Fail` to test.
    is_speculative: bool = False
    alarm: Variable | None = None

    @staticmethod
    def of(node: Node) -> Compute:
        return Compute(node, tuple(node.inputs), tuple(node.outputs), node.exit)


@statement
class Opaque(Statement):
    """A node as a whole."""

    node: Node
    exit: Exit | None = None

    @property
    def outputs(self) -> list[Value]:
        return self.node.outputs

    def reads(self) -> Iterable[Value]:
        return self.node.reads()

    def writes(self) -> list[Value]:
        return written(self.node)


@statement
class Primitive(Opaque):
    """The target has code for it: a view, a size, a new array, a product, a draw or an operation on a sequence."""

    #: Whether its object stays until the next iteration replaces it, or the call ends, to save making an owner.
    lingers: bool = False


@statement
class Interpreted(Opaque):
    """NumPy or Python runs it, which nothing inside a `Try` may need."""

    #: Whether the target's own code comes first, and leaves only unusual data to NumPy.
    has_routine: bool = False


# Memory.


class Row(NamedTuple):
    """How the lanes of a load or a store lie in memory, from its element on."""

    #: In bytes.
    stride: Operand
    #: Only so many elements exist. The other lanes load the last of them, and store nothing.
    length: int
    lanes: int


class Recall(NamedTuple):
    """Lane `r` of a load is lane `r + shift` of `known`. Only where there is no such lane is memory read."""

    known: Operand
    shift: int


@statement
class Load(Statement):
    READS, BINDS = ("element", "row", "recall", "active"), ("name",)
    name: Value
    element: Ref
    row: Row | None = None
    recall: Recall | None = None
    #: Whether the real and imaginary parts are sure to be taken apart.
    splits: bool = False
    #: Until `vectorize`: whether it fails unless its indices are in range.
    is_checked: bool = False
    #: If given, only these lanes exist, and they start at the first. The others get its element.
    active: Active | None = None


@statement
class Store(Statement):
    """Several values go side by side. Where `mask` is false, memory is not touched at all."""

    READS = ("element", "values", "row", "mask", "streams", "active")
    element: Ref
    values: tuple[Operand, ...]
    row: Row | None = None
    mask: Operand = None
    #: Whether it bypasses the cache.
    streams: Operand = False
    splits: bool = False
    #: If given, only these lanes exist.
    active: Active | None = None

    def writes(self) -> list[Value]:
        return [self.element.array]


@statement
class Allocate(Statement):
    """Memory for a new array: on the stack if it fits `room`, or else that of the donor if nothing else has it."""

    BINDS = ("array",)
    array: Value
    exit: Exit | None = None
    zeroed: bool = False
    donor: Value | None = None
    room: int = 0

    def reads(self) -> Iterable[Value]:
        return (x for x in (*self.array.array.shape, self.donor) if isinstance(x, Value))


@statement
class Release(Statement):
    READS = ("names",)
    names: tuple[Value, ...]


# Control.


@statement
class If(Statement):
    READS, NESTS = ("condition",), ("then", "otherwise")
    condition: Operand
    then: Block
    otherwise: Block = ()
    #: The variables that both arms end by assigning.
    merges: tuple[Variable, ...] = ()
    is_rare: bool = False
    #: Until `vectorize`: whether to skip an arm that no lane takes, however little it does.
    skips: bool = False


class LoopCost(NamedTuple):
    #: Operations in one iteration, without the elements of arrays and the loops that count for themselves.
    weight: int
    #: Whether that is all that an iteration does.
    is_even: bool
    #: Whether the whole loop is so little that it need not poll.
    is_brief: bool


@statement
class For(Statement):
    """`for index in range(start, stop)`. A `while` loop of the user's has a stop of `INT_MAX`."""

    READS, NESTS = ("start", "stop"), ("body",)
    index: Value
    start: Operand
    stop: Operand
    body: Block
    #: The variables that take values from one iteration to the next.
    carried: tuple[Variable, ...] = ()
    #: Whether it is sure to have an iteration.
    is_entered: bool = False
    #: Only the user's loops have one, from `weigh_loops` on.
    cost: LoopCost | None = None
    #: Whether it only does what a quicker form of it has left, and so is not worth scheduling.
    is_remainder: bool = False
    #: Until `strip_mine`: how many iterations of a kernel's loop to do at once.
    lanes: int = 1
    #: Until `poll`: what to do whenever something inside has polled.
    after_polls: Block = ()


@statement
class While(Statement):
    READS, NESTS = ("condition",), ("body",)
    condition: Operand
    body: Block


@statement
class Break(Statement):
    """Leaves the innermost loop if the condition is true."""

    READS = ("condition",)
    condition: Operand
    is_usual: bool = False


@statement
class Fail(Statement):
    """If the condition is true. This is also how the graph returns. With no exit and no `Try`, a guard has failed."""

    READS = ("condition",)
    condition: Operand
    exit: Exit | None = None


@statement
class Try(Statement):
    NESTS = ("body", "handler")
    body: Block
    handler: Block = ()


@statement
class Safepoint(Statement):
    """Until `poll`: where a loop pays for some work, and may poll and take the exit."""

    READS = ("work",)
    #: What to poll with.
    reported: int
    exit: Exit | None = None
    work: Operand = 0
    #: Whether the GIL may go, because the loop calls no Python.
    is_eager: bool = True
    #: Binds what the exit needs, if that is to be done only when it is taken.
    prelude: Block = ()


@statement
class Charge(Statement):
    """Until `poll`: work that has been done, and brings the next poll nearer."""

    READS = ("work",)
    work: Operand


class Chunks(NamedTuple):
    """How to cut a range into chunks."""

    #: A power of two, of which each chunk but the last is a multiple.
    grain: int
    #: How many chunks the work is enough for.
    worth: Operand
    #: How many chunks each further thread should get. If it is negative, the chunks are at most `-spare` and follow
    #: from the sizes alone, so that a sum is the same for any number of threads.
    spare: int
    #: How many chunks it takes for one to fit the cache, where that matters.
    tiles: Operand = 0
    #: How many threads it could keep busy, if they need not be woken.
    brief: Operand = 0


class Part(NamedTuple):
    """The names by which the body of a `Parallel` knows its work."""

    start: Register
    length: Register
    chunk: Register
    worker: Register

    @staticmethod
    def new() -> Part:
        return Part(*(Register(name=name) for name in Part._fields))


@statement
class Parallel(Statement):
    """Runs the body, as a function of its own, for each chunk of `range(size)`, on any thread and in any order.

    With an exit, it polls between batches of chunks, and fails half done if that raises.
    """

    READS, BINDS, NESTS = ("size", "chunks", "is_shared", "releases_gil"), ("count",), ("body",)
    part: Part
    size: Operand
    chunks: Chunks
    body: Block
    exit: Exit | None = None
    #: Gets the number of chunks.
    count: Register | None = None
    #: Where this is false, the body is just called for the whole range.
    is_shared: Operand = True
    releases_gil: Operand = False
    #: Whether the body is a kernel, which needs nothing of the host's but its operands, or some of the user's code.
    is_kernel: bool = True
    #: Until `poll`: whether the body's time is bounded by the estimate from which the batch was sized.
    is_bounded: bool = True


# Vectors.


class Active(NamedTuple):
    """The lanes that count. The others repeat elements that have been done, or pad a short row."""

    #: Whether any lane does not count.
    is_partial: Operand
    low: Operand
    high: Operand
    mask: Operand


@statement
class Spmd(Statement):
    """Until `vectorize`: scalar code that stands for several iterations at once, one in each lane.

    Each of `steps` is bound to its value in the first lane, and grows by its step from one lane to the next. What
    depends on `carried` runs lane by lane. All lanes get through `body`, which may fail, before any starts on `commit`.
    """

    NESTS = ("body", "commit")
    lanes: int
    steps: dict[Value, int]
    body: Block
    commit: Block = ()
    carried: tuple[Variable, ...] = ()
    active: Active | None = None
    #: How many elements a row has, if that is a constant below the number of lanes.
    length: int | None = None
    #: How many of the widest elements a register holds.
    register_lanes: int = 1


@statement
class Vector(Statement):
    """What has become of an `Spmd`. The names that it binds outlast it."""

    NESTS = ("body",)
    lanes: int
    body: Block


@statement
class Watch(Statement):
    """Until `vectorize`: fails, at the latest when the body of its `Spmd` ends, if any float is not finite."""

    READS = ("floats",)
    floats: tuple[Operand, ...]


@statement
class Update(Statement):
    """Until `speculate`: `element += amount`, or `-=`, at a place that the data decide. `steps` does that."""

    READS = ("element", "amount")
    element: Ref
    amount: Operand
    ufunc: np.ufunc
    steps: Block

    def writes(self) -> list[Value]:
        return [self.element.array]


class Addends(NamedTuple):
    addresses: Operand
    amounts: Operand
    ufunc: np.ufunc
    group: int | None


@statement
class ScatterAdd(Statement):
    """For one lane after another, adds each amount at its address. If a sum overflows, it undoes all and fails."""

    READS = ("addends",)
    addends: tuple[Addends, ...]


# The parts of kernels.


class Method(enum.Enum):
    PLAIN = enum.auto()
    #: Of floats, which can warn.
    ROUNDED = enum.auto()
    #: A long sum of floats. Each block joins the total with its rounding error carried on.
    COMPENSATED = enum.auto()
    #: How many bools are true.
    COUNT = enum.auto()
    #: Where the first bool is that is not neutral, or else 0.
    FIRST = enum.auto()
    #: Where the first NaN is, or else the first extreme.
    POSITION = enum.auto()


#: As many as NumPy adds in a row before it goes pairwise.
SUM_BLOCK = 16


class Reduction(Register):
    """A reduction under way, with so many partial results. Its own dtype is that of the total."""

    __slots__ = ("method", "neutral", "partials", "ufunc")

    def __init__(self, node: Node, dtype: DType, ufunc: np.ufunc, neutral: Any, method: Method, partials: int) -> None:
        super().__init__(dtype, name=ufunc.__name__)
        self.node, self.ufunc, self.neutral, self.method, self.partials = node, ufunc, neutral, method, partials

    @property
    def is_search(self) -> bool:
        """Whether the first element that is not neutral settles the result."""
        return self.neutral.dtype.kind == "b" and self.method is not Method.COUNT and self.ufunc is not np.bitwise_xor


@statement
class Accumulate(Statement):
    """Each reduction gets its value. One that finds a position also gets that of the first lane."""

    READS = ("reductions", "values", "positions", "active")
    reductions: tuple[Reduction, ...]
    values: tuple[Operand, ...]
    positions: tuple[Operand, ...]
    active: Active | None = None


@statement
class Wrap(Statement):
    """An index into an axis of that size. If it is out of range, the status gets `FAILED`, and the name 0."""

    READS, BINDS = ("index", "size", "status", "active"), ("name",)
    name: Value
    index: Operand
    size: Operand
    status: Buffer
    active: Active | None = None


@statement
class Flag(Statement):
    """Sets a bit of the status if the condition is true."""

    READS = ("condition", "status", "active")
    condition: Operand
    bit: int
    status: Buffer
    active: Active | None = None


@statement
class Pack(Statement):
    """Where the mask is true, stores the value as the next element of a selection. `cursor` counts those."""

    READS = ("first", "cursor", "mask", "value", "active")
    first: Ref
    cursor: Variable
    mask: Operand
    value: Operand
    active: Active | None = None
    lanes: int = 1


@statement
class Unpack(Statement):
    """The reverse of `Pack`."""

    READS, BINDS = ("first", "cursor", "mask", "active"), ("name",)
    name: Value
    first: Ref
    cursor: Variable
    mask: Operand
    active: Active | None = None


@statement
class LibraryLoop(Statement):
    """Calls the ufunc's own loop. Each operand is the first element of a row."""

    READS = ("rows", "length")
    node: Node
    rows: tuple[Ref, ...]
    length: Operand


# Floating-point errors.


@statement
class Record(Statement):
    """Keeps the operands of a chain of scalar operations, so that NumPy can tell later whether any of them warns."""

    chain: tuple[Compute, ...]

    def reads(self) -> Iterable[Value]:
        return (x for each in self.chain for x in (*each.reads(), *each.results))


class Redo(NamedTuple):
    """One operation to replay. Its operands, results and mask are positions: first `given`, then earlier results."""

    node: Node
    operands: tuple[int, ...]
    mask: int | None
    #: The word of the status that gets its errors, if it can have any.
    site: int | None


@statement
class Replay(Statement):
    """Finds the errors of some steps exactly, by running NumPy's loops on the active lanes of their operands.

    They are added to `found`, and an error of a kind that has been found is not looked for again.
    """

    READS = ("given", "span", "found", "status", "live")
    steps: tuple[Redo, ...]
    given: tuple[Operand, ...]
    lanes: int
    #: From which lane up to which.
    span: tuple[Operand, Operand]
    found: Variable
    status: Buffer
    #: Variables and reductions that wait in memory meanwhile. LLVM would store them there on the common path.
    live: tuple[Value, ...] = ()


@statement
class Warn(Statement):
    """Reports errors as the node's, under its error state and after the commit point of `since`."""

    READS = ("bits",)
    node: Node
    bits: Operand
    since: Exit | None


@statement
class WarnEach(Statement):
    """A `Warn` for each node, whose bits are the word of a status at its site. Its code has one size for any number."""

    READS = ("words",)
    nodes: tuple[Node, ...]
    words: Value
    sites: tuple[int, ...]
    since: Exit | None


@statement
class GiveWarnings(Statement):
    """Gives those that wait, before a call that may change the filters or show what has been recorded."""

    exit: Exit | None


def node_of(statement: Statement) -> Node | None:
    return statement.node if isinstance(statement, Opaque | Compute) else None


def is_op(statement: Statement, *ops: Op) -> bool:
    return isinstance(statement, Opaque | Compute) and statement.node.op in ops


def always_fails(block: Block) -> bool:
    """Whether control never reaches the end of the block."""
    if block and isinstance(last := block[-1], If):
        return always_fails(last.then) and always_fails(last.otherwise)
    return bool(block) and isinstance(last, Fail) and last.condition is True
