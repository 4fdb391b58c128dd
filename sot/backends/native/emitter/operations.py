"""The code for a `Compute`, and for the checks of a kernel's operands."""

from collections.abc import Sequence

from sot.backends.native import elements
from sot.backends.native.elements.values import Element, choose, join, parts, unwrap, wrap
from sot.backends.native.emitter.expressions import Operands, sounded
from sot.backends.native.emitter.replay import note
from sot.backends.native.host import calls, fp_events
from sot.backends.native.llvm.vectors import Vec, amend, i64, rarely, where
from sot.backends.native.scalars import nodes
from sot.backends.native.support import ufunc_loops
from sot.graph import Node
from sot.loops.ir.operands import BITS, dtype_of, is_array, lanes_of
from sot.loops.ir.statements import FAILED, Compute, Facts, Flag, Wrap
from sot.loops.ir.terms import is_uniform


def is_on_arrays(node: Node) -> bool:
    """Such a node is a step of a kernel, also if its arrays have no axes and its result is a scalar."""
    return any(map(is_array, (*node.inputs, *node.outputs)))


def compute(get: Operands, statement: Compute) -> Sequence[Element]:
    node, operands = statement.node, [get(x, statement.lanes) for x in statement.inputs]
    if not is_on_arrays(node):
        return nodes.emit(_Checks(get, statement), node, operands)
    if not statement.skips:
        return _elementwise(node, operands, statement.lanes)
    mask, shape = get.vec(statement.mask, statement.lanes), [len(parts(get(dtype_of(x).type(0)))) for x in node.outputs]
    idle = [part for x in node.outputs for part in parts(get(dtype_of(x).type(0), statement.lanes))]

    def computed() -> list[Vec]:
        ones = (get(dtype_of(x).type(1), statement.lanes) for x in statement.inputs)
        harmless = [
            x if is_uniform(node, k) else choose(mask, x, one) for k, (x, one) in enumerate(zip(operands, ones))
        ]
        return [part for x in _elementwise(node, harmless, statement.lanes) for part in parts(x)]

    merged = iter(amend(mask, idle, computed, odds=None))
    return [join([next(merged) for _ in range(count)]) for count in shape]


def _elementwise(node: Node, operands: Sequence[Element], lanes: int) -> list[Element]:
    f, dtypes = parts(operands[0])[0].f, [dtype_of(x) for x in (*node.inputs, *node.outputs)]
    if elements.supports(node, f.cpu):
        results = elements.emit(f, node, list(map(unwrap, operands)), lanes)
    else:
        loop, tiles = ufunc_loops.of_node(node), [f.alloca(f"[{lanes * x.itemsize} x i8]", 32) for x in dtypes]
        assert loop
        for tile, dtype, x in zip(tiles, dtypes, operands):
            elements.store(f, dtype, tile, unwrap(x), lanes)
        strides = [0 if k < len(operands) and is_uniform(node, k) else x.itemsize for k, x in enumerate(dtypes)]
        loop.call(f, tiles, list(map(str, strides)), str(lanes))
        results = [elements.load(f, x, tile, lanes) for tile, x in list(zip(tiles, dtypes))[len(operands) :]]
    return [wrap(f, dtype, x, lanes) for dtype, x in zip(dtypes[len(operands) :], results)]


class _Checks:
    """The `Lanes` of a statement."""

    def __init__(self, get: Operands, statement: Compute) -> None:
        self.get, self.statement, self.f, self.lanes = get, statement, get.f, statement.lanes
        self.facts = statement.facts or Facts.of_types(statement.node)

    def _counted(self, mask: Vec) -> Vec:
        """A single one is frozen, or the code generator would branch on it, which is just what is hard to predict."""
        if self.statement.mask is None:
            return mask
        counted = where(self.get.vec(self.statement.mask, mask.lanes), mask, False)
        return counted if mask.lanes > 1 else counted.let(f"freeze {counted}")

    def fail(self, mask: Vec) -> None:
        self.get.host.fail_if(self._counted(mask).any(), self.statement.exit)

    def unless(self, mask: Vec, result: Element) -> Element:
        host, node = self.get.host, self.statement.node

        def by_python() -> Sequence[Vec]:
            calls.by_numpy(host, node, self.statement.exit)
            return parts(host.element(node.output))

        if not host.handlers:
            return join(amend(mask, parts(result), by_python))
        self.fail(mask)
        return result

    def doubt(self, mask: Vec) -> None:
        if alarm := self.statement.alarm:
            self.get.variables.set(alarm, sounded(self.get.vec(alarm), self._counted(mask)))
        elif self.statement.is_speculative:
            self.fail(mask)
        else:
            fp_events.doubt(self.get.host, self._counted(mask), self.statement)


def flag(get: Operands, statement: Flag | Wrap, condition: Vec, bit: int) -> None:
    f, active = get.f, statement.active
    with (
        rarely(f, condition.any()),
        f.when((condition & get.vec(active.mask)).any() if active and condition.lanes > 1 else "true"),
    ):
        note(get.text(statement.status), i64(f, 0), Vec(f, BITS, 1, str(bit)))


def wrapped(get: Operands, statement: Wrap) -> Vec:
    """For a single index, a branch on its sign is cheaper than a choice."""
    i, size = (get.vec(x, lanes_of(statement.name)) for x in (statement.index, statement.size))
    is_outside, inside = (i + size).compare("uge", size + size), where(i < 0, i + size, i)

    def harmless() -> list[Vec]:
        flag(get, statement, is_outside, FAILED)
        return [where(is_outside, 0, inside)]

    is_rare, usual = (i.compare("uge", size), i) if i.lanes == 1 else (is_outside, inside)
    return amend(is_rare, [usual], harmless)[0]
