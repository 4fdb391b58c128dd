"""Whether several iterations of the user's scalar code can run at once, one in each lane, and whether that pays.

The lanes only ever do the easy cases. If a check fails, they leave memory as it was, and the ordinary loop takes over
from the first of those iterations. So they need no exits, and give no warnings.
"""

from sot.graph import Op, Value
from sot.graph.nodes import PYTHON_CALLS
from sot.graph.polynomials import ONE, ZERO, Poly
from sot.graph.ranges import Ranges
from sot.loops.analysis.dependences import laps, runs_to_its_end
from sot.loops.analysis.places import resolved
from sot.loops.analysis.uniformity import Spread, Uniformity
from sot.loops.ir.kernel import Kernel, Launch
from sot.loops.ir.operands import INDEX, Ref, Variable, dtype_of, is_counted
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, bound_in, rewrite_block, walk, with_blocks
from sot.loops.ir.statements import (
    Assign,
    Block,
    Break,
    Compute,
    Fail,
    For,
    If,
    Let,
    Load,
    Parallel,
    Safepoint,
    Spmd,
    Statement,
    Store,
    Update,
    always_fails,
    is_op,
)
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term, TermKind
from sot.loops.kernels.steps import WORTH_SKIPPING
from sot.loops.schedules.stretches import without_safepoint

_MOST_STATEMENTS, _MOST_TERMS = 400, 24
#: How many iterations an inner loop is taken to have, and how much quicker the lanes must promise to be.
_INNER_TRIPS, _LEAST_GAIN = 16, 1.4


class Unsuited(Exception):
    pass


class Spot:
    """What the lanes do with an element."""

    def __init__(self, stride: Poly | None) -> None:
        #: In bytes from lane to lane, or None if each lane has an index of its own.
        self.stride = stride
        self.is_stored = self.in_inner_loop = False


def plan_for(loop: For, program: Program, target: Target) -> "Plan | None":
    """None if the loop cannot run in lanes, if that would not pay, or if a loop inside it is the better one."""
    if not loop.cost or loop.is_remainder or not runs_to_its_end(loop) or any(map(is_counted, loop.carried)):
        return None
    inside = list(walk(loop.body))
    if sum(not isinstance(each, Let | Assign) for each in inside) > _MOST_STATEMENTS:
        return None
    try:
        plan = Plan(loop.body, {loop.index: 1}, loop.carried, program, target)
        plan.settle(program.ranges.interval(loop.index)[1] + 1)
    except Unsuited:
        return None
    inner = (plan_for(each, program, target) for each in inside if isinstance(each, For))
    return None if any(each and not each.spreads.is_serial for each in inner) else plan


def is_light_map(kernel: Kernel, target: Target) -> bool:
    """Whether it is a few cheap steps on the floats of one row, which have the same bits in any lanes, and no more."""

    def is_light(term: Term) -> bool:
        if term.dtype.char not in "fd" or term.mask:
            return False
        if term.kind is TermKind.APPLY and term.node:
            return term.cost < WORTH_SKIPPING and len(term.operands) <= 2 and target.computes(term.node)
        return term.kind in (TermKind.SCALAR, TermKind.ELEMENT) and not term.operands

    is_map = kernel.outer is None and not (kernel.serial or kernel.time_tile or kernel.defines or kernel.checks)
    if not is_map or kernel.extent != ONE or len(kernel.sizes) != 1:
        return False
    return len(terms := kernel.all_terms()) <= _MOST_TERMS and all(map(is_light, (*terms, *kernel.stores)))


def prepared(block: Block, ranges: Ranges) -> Block:
    """With its elements seen through views, and a failure in place of each arm that the ordinary loop must run."""

    def arm(given: Block) -> Block:
        is_refused = always_fails(given) or any(is_op(each, *PYTHON_CALLS) for each in given)
        return (Fail(True),) if is_refused else rewrite_block(given, rule)

    def rule(statement: Statement, around: Around) -> Block | None:
        if isinstance(statement, Load | Store) and statement.element.group is not None:
            return (statement.but(element=resolved(statement.element, ranges)),)
        if isinstance(statement, If):
            return (with_blocks(statement, arm),)
        if isinstance(statement, Launch | Spmd | Parallel):
            return (statement,)
        return () if is_op(statement, Op.VIEW, Op.TRANSPOSE) else None

    return rewrite_block(without_safepoint(block), rule)


class Plan:
    def __init__(
        self, body: Block, steps: dict[Value, int], carried: tuple[Variable, ...], program: Program, target: Target
    ) -> None:
        """Each of `steps` grows by so much from lane to lane. Raises `Unsuited` for what lanes cannot do."""
        self.steps, self.carried, self.aliases, self.target = steps, carried, program.aliases, target
        self.inside = {*steps, *bound_in(body)}
        self.body = prepared(body, program.ranges)
        self.top = {*steps, *(x for each in self.body for x in each.outputs)}
        self.spreads = Uniformity(self.body, steps, carried)
        self.spots: dict[Ref, Spot] = {}
        self.updates: list[Update] = []
        #: A stored element and another that only the run can show to be apart.
        self.tests: list[tuple[Ref, Ref]] = []
        #: Such pairs that move in step, and so are apart in every round if they are before the first.
        self.early_tests: list[tuple[Ref, Ref]] = []
        #: Rough cycles for one iteration, as it is and in a lane.
        self.narrow_cost, self.wide_cost = 2.0, 0.5
        self._sizes = {1}
        self._block(self.body, 1.0, 1.0, is_serial=False)
        #: How many of the widest elements a register holds.
        self.register_lanes = self.lanes = target.vector_bytes // max(self._sizes)

    def settle(self, most_iterations: int) -> None:
        """Chooses the number of lanes, and raises `Unsuited` unless they are independent and gain enough."""
        is_serial, has_loops = self.spreads.is_serial, any(isinstance(each, For) for each in walk(self.body))
        # Two vectors at a time hide the latency of a short body, or of what an inner loop carries.
        double = not is_serial and (has_loops or self.narrow_cost < 24)
        self.lanes = min(self.register_lanes * (1 + double), 4 if is_serial else 8 if self.updates else 32)
        if self.narrow_cost < _LEAST_GAIN * self.wide_cost or most_iterations < self.lanes:
            raise Unsuited
        for element, spot in self.spots.items():
            if spot.is_stored:
                self._separate(element)
            if any(self.aliases.may_share(element.array, each.element.array) for each in self.updates):
                raise Unsuited

    def is_dense(self, element: Ref, *directions: int) -> bool:
        """Whether its lanes lie side by side, upwards for 1 and downwards for -1, or are all one element for 0."""
        stride = self.spots[element].stride
        return stride is not None and stride.constant in [each * element.dtype.itemsize for each in directions]

    def _separate(self, stored: Ref) -> None:
        """All loads come before all stores, so no lane may store what a later one touches."""
        for other, spot in self.spots.items():
            if other == stored or not self.aliases.may_share(stored.array, other.array):
                continue
            count = laps(other, stored, self.spreads.steps)
            if count is None and self._are_in_step(stored, other):
                self.early_tests += [(stored, other)] * ((other, stored) not in self.early_tests)
            elif count is None and spot.stride is not None and (spot.is_stored or not spot.in_inner_loop):
                self.tests += [(stored, other)] * ((other, stored) not in self.tests)
            elif count is None or -self.lanes < count <= 0:
                raise Unsuited

    def _are_in_step(self, a: Ref, b: Ref) -> bool:
        alike = self.is_dense(a, 1) and self.is_dense(b, 1) and a.dtype == b.dtype
        return alike and self.inside.intersection((*a.atoms(), *b.atoms())) == self.steps.keys()

    def _block(self, block: Block, narrow: float, wide: float, *, is_serial: bool) -> None:
        """`narrow` and `wide` say how often it runs in each form. With `is_serial`, a serial value decides."""
        for statement in block:
            cost, share = 0.0, 0.0
            match statement:
                case If():
                    self._if(statement, narrow, wide, is_serial=is_serial)
                case For() if not is_serial:
                    self._for(statement, narrow, wide)
                case Update(element, amount) if not is_serial and self.spreads.of(element, amount) < Spread.SERIAL:
                    cost, share = 3.0, 1.0
                    self.updates.append(statement)
                case Load() | Store() if not is_serial:
                    cost, share = 1.0, self._access(statement, in_inner_loop=wide > 1)
                case Compute():
                    cost, share = self._compute(statement)
                case Let(name, value) if not isinstance(value, Variable) and name in self.inside:
                    cost, share = 1.0, 0.2
                case Let() | Assign() | Break() | Safepoint():
                    pass
                case _:
                    raise Unsuited
            self.narrow_cost += cost * narrow
            self.wide_cost += cost * share * wide

    def _compute(self, statement: Compute) -> tuple[float, float]:
        spread = self.spreads.of(*statement.results) if statement.results else self.spreads.of(*statement.inputs)
        cost, share = self.target.scalar_cycles(statement.node)
        if spread is not Spread.VARYING:
            return cost, 1.3 if spread is Spread.SERIAL else 0.2
        if not self.target.computes(statement.node, 2):
            raise Unsuited
        self._sizes.update(min(dtype_of(x).itemsize, 8) for x in statement.results)
        # Integers are cheap one by one, and dear to check in a vector.
        return cost, share * (1 + any(dtype_of(x) == INDEX for x in statement.results))

    def _access(self, statement: Load | Store, *, in_inner_loop: bool) -> float:
        element, atoms = statement.element, statement.element.atoms()
        if element.array in self.inside or self.spreads.of(*statement.reads()) is Spread.SERIAL:
            raise Unsuited
        stride = None if self.spreads.of(*atoms) is Spread.VARYING else element.distance(self.spreads.steps)
        spot = self.spots.setdefault(element, Spot(stride))
        spot.in_inner_loop |= in_inner_loop
        if isinstance(statement, Store):
            if stride in (None, ZERO) or not self.top.issuperset(self.inside.intersection(atoms)):
                raise Unsuited
            spot.is_stored = True
        if stride != ZERO:
            self._sizes.add(min(element.dtype.itemsize, 8))
        return 0.3 if self.is_dense(element, 0, 1) else 0.5 if self.is_dense(element, -1) else 1.5 if stride else 3

    def _if(self, statement: If, narrow: float, wide: float, *, is_serial: bool) -> None:
        decides_serially = self.spreads.of(statement.condition) is Spread.SERIAL
        arms = [arm for arm in statement.blocks if not always_fails(arm)]
        if any(map(is_counted, statement.merges)) or not arms or (is_serial and len(arms) < 2):
            raise Unsuited
        self.narrow_cost += 2 * narrow
        self.wide_cost += (1 + len(statement.merges)) * wide * (1.3 if decides_serially else 0.3)
        for arm in arms:
            self._block(arm, narrow * 0.7, wide, is_serial=is_serial or decides_serially)

    def _for(self, loop: For, narrow: float, wide: float) -> None:
        if self.spreads.of(loop.stop) is not Spread.UNIFORM or always_fails(loop.body):
            raise Unsuited
        if any(isinstance(each, Update) for each in walk(loop.body)):
            raise Unsuited
        initial = (each for each in walk(self.body) if isinstance(each, Assign) and each.variables == loop.carried)
        needs = (x for each in (*initial, *walk(loop.body)) for x in each.reads())
        if any(map(is_counted, loop.carried)) or self.spreads.of(*needs) is Spread.SERIAL:
            raise Unsuited
        self._sizes.update(min(dtype_of(x).itemsize, 8) for x in loop.carried)
        # What a loop carries makes it wait for the iteration before, which other lanes need not.
        self.narrow_cost += (2 + 2 * bool(loop.carried)) * narrow * _INNER_TRIPS
        # Lanes that finish early wait for the others.
        waiting = 1.4 if any(isinstance(each, Break) for each in loop.body) else 1
        self._block(loop.body, narrow * _INNER_TRIPS, wide * _INNER_TRIPS * waiting, is_serial=False)
