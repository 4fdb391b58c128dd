"""Which values of a graph may share memory: through views, merges, calls and overlapping inputs.

`shared_inputs` says what one node hands on. `Aliases` follows that through a whole graph without regard to time, which
is cheap. `interference.py` follows it from point to point, for those who would give each array a buffer of its own.
"""

from collections.abc import Iterable

from sot.graph.effects import written
from sot.graph.layout import is_one
from sot.graph.lists import is_list
from sot.graph.merges import closure, merges_of
from sot.graph.nodes import CALLS, VIEWS, Block, Graph, Node, Op, Operand, Value
from sot.graph.opaque import Outside
from sot.graph.types import ArrayType, ObjectType, Size

_NO_ROOTS = frozenset[Value]()


def is_array(operand: Operand) -> bool:
    return isinstance(operand, Value) and isinstance(operand.type, ArrayType)


def holds_memory(operand: Operand) -> bool:
    return isinstance(operand, Value) and isinstance(operand.type, ArrayType | ObjectType)


def is_reference(operand: Operand) -> bool:
    """Whether this is something that primitives can change and share: an array or a list."""
    return is_array(operand) or is_list(operand)


def long_sizes(kind: ArrayType) -> list[Size]:
    return [size for size in kind.shape if not is_one(size)]


def is_view(node: Node) -> bool:
    """Whether the node is sure to give a view, which a reshape is only for some strides."""
    if node.op not in VIEWS or not is_array(node.inputs[0]):
        return False
    if node.op is not Op.RESHAPE or (old := node.inputs[0].array).is_c_contiguous:
        return True
    return len(long_sizes(old)) < 2 or long_sizes(old) == long_sizes(node.output.array)


def _is_copy(reshape: Node) -> bool:
    """Whether it is sure to copy. A size that only the run knows may be 1, and then there may be no need."""
    old, new = reshape.inputs[0].array, reshape.output.array
    is_flattened = old.is_dense and len(long_sizes(new)) == 1 and all(type(size) is int for size in old.shape)
    return is_flattened and not is_view(reshape)


def shared_inputs(node: Node, value: Value) -> list[Value]:
    """The inputs whose memory an output of a node without blocks, or an object that it writes, may use afterwards."""
    if node.op in VIEWS:
        return [] if node.op is Op.RESHAPE and _is_copy(node) else [*filter(is_array, node.inputs[:1])]
    if not _hands_on(node, value):
        return []
    return [*filter(holds_memory, node.inputs[: len(node.inputs) - (node.as_call.equivalents or 0)])]


def _hands_on(node: Node, value: Value) -> bool:
    """An object may hold what it is made of, however fresh it is itself."""
    return node.op in CALLS and not (node.as_call.fresh and is_array(value))


def origins(array: Value) -> set[Value]:
    """The arrays that hand their memory on to this one, itself included, in a graph that is still being built.

    The walk stops at objects, and at the parameters of loops.
    """

    def earlier(value: Value) -> Iterable[Operand]:
        if (node := value.node) is None:
            return ()
        return filter(is_array, dict(merges_of(node))[value].feeds if node.blocks else shared_inputs(node, value))

    return closure([array], earlier)


class Aliases:
    """A value's *roots* are the inputs and new arrays whose memory it may use. An object uses that of all it holds.

    Inputs that `graph.overlaps` does not group are taken to be apart: whoever runs the graph must check that of the
    inputs that it writes. Guards see to those that overlap at other addresses, as `mappings` finds them.
    """

    def __init__(self, graph: Graph) -> None:
        self._roots: dict[Value, frozenset[Value]] = {}
        self._bases: dict[Value, Value] = {}
        self._times: dict[Value, int] = {}
        self._new: set[Value] = set()
        self._flows: list[tuple[Value, Value]] = []
        inputs = [value for value in graph.inputs if holds_memory(value)]
        for value in inputs:
            group = [other for group in graph.overlaps if value in group for other in group]
            self._define(value, inputs if isinstance(value.type, ObjectType) else [value, *group])
        objects = [value for value in inputs if _is_object(value)]
        for watch in (value for value in objects if value.type == ObjectType(Outside)):
            # An opaque call can reach whatever is put into an outside object.
            self._flow(objects, watch)
        self._survey(graph.body)
        self._spread()
        #: The roots that something in the graph may write.
        self.written: frozenset[Value] = frozenset().union(*map(self.writes, graph.body.nodes))

    def roots(self, operand: Operand) -> frozenset[Value]:
        return self._roots.get(operand, _NO_ROOTS) if isinstance(operand, Value) else _NO_ROOTS

    def base(self, value: Value) -> Value:
        """The value that is no view, and of which this one is a view or, through a reshape, perhaps a copy."""
        return self._bases.get(value, value)

    def is_new(self, value: Value) -> bool:
        """Whether the value's node gives it memory that nothing else has."""
        return value in self._new

    def may_share(self, a: Operand, b: Operand) -> bool:
        """For two values that are in scope at one point."""
        if self.roots(a).isdisjoint(self.roots(b)):
            return False
        older, newer = sorted((self.base(a), self.base(b)), key=self._times.__getitem__)
        # In a loop, an array that was carried in has the root of this iteration's new one, but not its memory.
        return older is newer or newer not in self._new or isinstance(older.type, ObjectType)

    def writes(self, node: Node) -> frozenset[Value]:
        """The roots that the node, or any node in its blocks, may write."""
        if not (node.blocks or written(node)):
            return _NO_ROOTS
        nodes = [node, *(inner for block in node.blocks for inner in block.walk())]
        return frozenset(root for each in nodes for target in written(each) for root in self.roots(target))

    def _define(self, value: Value, roots: Iterable[Value] = ()) -> None:
        if holds_memory(value):
            self._roots[value], self._times[value] = frozenset(roots), len(self._times)

    def _flow(self, sources: Iterable[Operand], target: Value) -> None:
        if holds_memory(target):
            self._flows += [(source, target) for source in sources if holds_memory(source)]

    def _survey(self, block: Block) -> None:
        for value in block.params:
            self._define(value)
        for node in block.nodes:
            if node.blocks:
                self._survey_region(node)
            else:
                self._survey_node(node)

    def _survey_region(self, node: Node) -> None:
        for inner in node.blocks:
            self._survey(inner)
        for value in node.outputs:
            self._define(value)
        for value, merge in merges_of(node):
            self._flow(merge.feeds, value)

    def _survey_node(self, node: Node) -> None:
        for value in filter(holds_memory, node.outputs):
            self._define(value, () if node.op in VIEWS else [value])
            if node.op in VIEWS:
                # Even a reshape that copies counts as a view, since backends leave that choice to NumPy.
                self._bases[value] = self.base(node.inputs[0])
                self._flow(node.inputs[:1], value)
            elif _hands_on(node, value):
                self._flow([*shared_inputs(node, value), *node.outputs], value)
            else:
                self._new.add(value)
        for holder in filter(_is_object, written(node)):
            self._flow([*shared_inputs(node, holder), *node.outputs], holder)

    def _spread(self) -> None:
        # What is put into an object can be reached through every other name for that object.
        self._flows += [(b, a) for a, b in self._flows if _is_object(a) and _is_object(b)]
        changed = True
        while changed:
            changed = False
            for source, target in self._flows:
                if not self._roots[source] <= self._roots[target]:
                    self._roots[target] |= self._roots[source]
                    changed = True


def _is_object(operand: Operand) -> bool:
    return isinstance(operand, Value) and isinstance(operand.type, ObjectType)
