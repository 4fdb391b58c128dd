"""Fusion: gathers the array work of each block into kernels.

`placement` decides which arrays are never stored, `rules` turns each other node into a kernel, and `merging` joins
those. A kernel stays open, and takes on later work, until something needs its results or its effects. Statements that
need neither run ahead of it. If one of those fails while a write is still waiting, it takes the exit of the waiting
kernel, from which CPython makes that write too. On a target that raises instead, no work on arrays overtakes a write.
"""

from collections import Counter
from collections.abc import Iterable

from sot.graph import Exit, Node, Op, Value
from sot.graph.aliasing import Aliases
from sot.graph.effects import SILENT, may_warn
from sot.graph.nodes import CALLS, VIEWS
from sot.loops.analysis.fp_errors import term_can_warn
from sot.loops.fusion.abilities import is_fusable
from sot.loops.fusion.memory_pressure import MemoryPressure
from sot.loops.fusion.merging import absorb, find_collisions, with_views
from sot.loops.fusion.placement import find_inlined, is_seen_outside
from sot.loops.fusion.rules import Rules
from sot.loops.fusion.set_up import set_up_of
from sot.loops.fusion.sizes import Sizes
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.operands import is_array
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import roots_written, walk, with_blocks
from sot.loops.ir.statements import Assign, Block, Break, Fail, For, Interpreted, Safepoint, Statement, is_op, node_of
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Terms

#: Open kernels keep their operands alive, and each is tried for every new node.
_MOST_OPEN = 4


def fuse(program: Program, target: Target) -> Program:
    grouping = _Grouping(Sizes(program), program.aliases, Terms(target), set_up_of(program.graph))
    return program.but(body=grouping.run(program.body))


def _errors_of(kernel: Kernel, node: Node) -> tuple[tuple[str, str], ...]:
    """A derivative's kernel may have the user's work inlined, and then looks for the errors of that."""
    states = {each.errors for each in kernel.nodes if may_warn(each)} - {SILENT} if node.errors == SILENT else ()
    return node.errors if not states else next(iter(states)) if len(states) == 1 else ()


class _Open:
    def __init__(self, kernel: Kernel, reads: set[Value], writes: set[Value]) -> None:
        self.kernel = kernel
        #: The roots of the memory that it reads, and of the memory that it writes.
        self.reads, self.writes = reads, writes
        #: Views of its results, which follow it.
        self.views: list[Statement] = []

    @property
    def operands(self) -> set[Value]:
        return {x.source for x in self.kernel.loads()}

    def gives(self, values: set[Value]) -> bool:
        return not values.isdisjoint((*self.kernel.defines, *(view.outputs[0] for view in self.views)))


class _Grouping:
    """For one block."""

    def __init__(self, sizes: Sizes, aliases: Aliases, terms: Terms, set_up: set[Node]) -> None:
        self.sizes, self.aliases, self.terms, self.set_up = sizes, aliases, terms, set_up
        self.done: list[Statement] = []
        #: None of these depends on another, and at most one commits.
        self.open: list[_Open] = []
        self.masks: set[Value] = set()

    def run(self, block: Block) -> Block:
        sizes, aliases, target = self.sizes, self.aliases, self.terms.target
        left = [each.node for each in block if isinstance(each, Interpreted)]
        self.masks = {node.inputs[1] for node in left if node.op is Op.COMPRESS}
        fusable = {node for node in left if node not in self.set_up and is_fusable(node, aliases, target)}
        pressure = MemoryPressure(block, fusable, aliases, target)
        inlined = find_inlined(block, fusable, pressure, sizes, aliases, target) if fusable else set()
        end = next((k for k in range(len(block), 0, -1) if not isinstance(block[k - 1], Assign | Break)), 0)
        for position, statement in enumerate(block[:end]):
            node = node_of(statement)
            if statement in pressure.allocating:
                self.close(each for each in self.open if any(pressure.is_spent(x, position) for x in each.operands))
            if node and sizes.is_transparent(node):
                if aliases.base(node.output).node not in inlined:
                    self.add_view(statement.but(exit=None), node)
            elif not node or node not in fusable:
                self.add_other(statement)
            elif node not in inlined:
                for kernel in self.checked_late(Rules(node, self.terms, sizes, inlined).kernels(), node):
                    self.add_kernel(kernel, node)
        self.close(self.open)
        return self.pruned([*self.done, *block[end:]])

    def nested(self, block: Block) -> Block:
        with self.sizes.scope():
            return _Grouping(self.sizes, self.aliases, self.terms, self.set_up).run(block)

    def add_view(self, view: Statement, node: Node) -> None:
        self.close(each for each in self.open if each.gives(set(node.reads()) - {node.inputs[0]}))
        owner = next((each for each in self.open if each.gives({node.inputs[0]})), None)
        (owner.views if owner else self.done).append(view)

    def add_other(self, statement: Statement) -> None:
        statement = with_blocks(statement, self.nested)
        if self.open:
            _, *inner = everything = list(walk([statement]))
            leaves = any(isinstance(each, Fail) for each in everything) or isinstance(statement, Safepoint)
            # What warns or takes long must not be done again by CPython, nor an exit be swapped inside a region.
            is_long = is_op(statement, *CALLS) or isinstance(statement, For) or any(each.exit for each in inner)
            is_seen = roots_written([statement], self.aliases) or is_seen_outside(statement)
            may_raise = self.terms.target.raises and any(is_array(x) for each in everything for x in each.outputs)
            if leaves or ((is_long or may_raise) and self.waiting_exit()) or is_seen:
                self.close(self.open)
            self.check_before({each.exit for each in inner})
            self.close(self.needed_for(statement.uses() if inner else statement.reads()))
            if statement.exit and (exit := self.exit_for(statement.exit)) is not statement.exit:
                statement = statement.but(exit=exit)
        self.done.append(statement)
        self.sizes.take_in(statement)

    def add_kernel(self, kernel: Kernel, node: Node) -> None:
        aliases = self.aliases
        raises = self.terms.target.raises
        if raises and kernel.lookups:
            # The error must go to the handlers of its own commit point.
            self.close(each for each in self.open if each.kernel.exit is not kernel.exit)
        find_collisions(kernel, aliases)
        kernel.commits = any(not self.is_private(target, node) for target in kernel.writes())
        kernel.errors = _errors_of(kernel, node) if any(map(term_can_warn, kernel.all_terms())) else None
        reads = {root for x in kernel.loads() for root in aliases.roots(x.source)}
        writes = {root for x in kernel.stores for root in aliases.roots(x.source)}
        values = {*kernel.mentions(), *node.reads()} - {*kernel.defines}
        earlier = [
            each for each in self.open if each.gives(values) or each.writes & (reads | writes) or each.reads & writes
        ]
        if kernel.commits or raises:
            earlier += [each for each in self.open if each.kernel.commits and each not in earlier]
        earlier.sort(key=lambda each: each.kernel.commits)
        self.close(earlier[:-1])
        # A selection's mask is stored anyway, and to count its bytes is quicker than to count wider lanes.
        is_alone = node.op is Op.COUNT and node.inputs[0] in self.masks
        for each in [] if is_alone else earlier[-1:] or self.open[::-1]:
            if absorb(each.kernel, kernel, self.sizes, aliases):
                each.reads |= reads
                each.writes |= writes
                return
        self.close(earlier[-1:])
        if len(self.open) == _MOST_OPEN:
            self.close(self.open[:1])
        kernel.exit = kernel.exit and self.exit_for(kernel.exit)
        self.open.append(_Open(kernel, reads, writes))

    def checked_late(self, kernels: list[Kernel], node: Node) -> list[Kernel]:
        """A scatter needs no pass over its indices beforehand if a failure would leave its target unseen."""
        if node.op is not Op.SCATTER or self.terms.target.raises or not self.is_private(node.inputs[0], node):
            return kernels
        check, scatter = kernels
        return [scatter.but(checks=check.checks)] if check.sizes == scatter.sizes else kernels

    def is_private(self, target: Value, writer: Node) -> bool:
        """Whether the array has come into being since the writer's commit point."""
        base = self.aliases.base(target)
        return self.aliases.is_new(base) and base.node is not None and base.node.exit is writer.exit

    def waiting_exit(self) -> Exit | None:
        return next((each.kernel.exit for each in self.open if each.kernel.commits), None)

    def exit_for(self, own: Exit) -> Exit:
        """The exit for what runs now. All that it needs is then in place."""
        if waiting := self.waiting_exit():
            return waiting
        self.check_before({own})
        self.close(self.needed_for(x for x in own.values if isinstance(x, Value)))
        return own

    def check_before(self, exits: set[Exit | None]) -> None:
        """From a later commit point, CPython would not repeat a check that is still waiting."""
        self.close(each for each in self.open if each.kernel.checks and exits - {None, each.kernel.exit})

    def needed_for(self, used: Iterable[Value]) -> list[_Open]:
        values = set(used) if self.open else set()
        roots = {root for value in values for root in self.aliases.roots(value)}
        return [each for each in self.open if each.gives(values) or each.writes & roots]

    def close(self, chosen: Iterable[_Open]) -> None:
        """After a commit the exits of the other open kernels would be stale, so they go first."""
        closing = list(chosen)
        if any(each.kernel.commits for each in closing):
            closing = sorted(self.open, key=lambda each: each.kernel.commits)
        for each in closing:
            self.open.remove(each)
            self.settle(each.kernel)
            self.done += [each.kernel, *each.views]

    def settle(self, kernel: Kernel) -> None:
        """Once it takes on no more work, with what is known of sizes where it runs."""
        loads = kernel.loads()
        kernel.sizes = tuple(map(self.sizes.settled, kernel.sizes))
        kernel.strides = {x.source: self.sizes.strides(x.source) for x in (*loads, *kernel.stores)}
        kernel.in_place = any(self.aliases.may_share(x.source, target) for target in kernel.writes() for x in loads)
        if kernel.casts:
            kernel.nodes = with_views(kernel.nodes, self.sizes)

    def pruned(self, statements: list[Statement]) -> Block:
        """What only its own kernel reads is not stored, and a view that only kernels read is not made."""
        live: set[Value] = set()
        # The values of this block that nothing later needs, not even through a view.
        dying = {x for statement in statements for x in statement.outputs if is_array(x) and self.aliases.base(x) is x}
        kept, unread = list[Statement](), self.unread(statements)
        for statement in reversed(statements):
            if isinstance(statement, Kernel):
                statement.stores = {x: y for x, y in statement.stores.items() if x.source not in unread}
                is_needed = self.finish(statement, live, dying)
            else:
                is_needed = not is_op(statement, *VIEWS, Op.EMPTY) or statement.outputs[0] in live
            if is_needed:
                live.update(used := set(statement.uses()))
                dying.difference_update(map(self.aliases.base, used))
                kept.append(statement)
        return tuple(kept[::-1])

    def unread(self, statements: list[Statement]) -> set[Value]:
        """The arrays that are only filled, since the kernels that do so have their readers in them."""
        found = {statement.outputs[0] for statement in statements if is_op(statement, Op.EMPTY)}
        for statement in statements if found else ():
            if isinstance(statement, Kernel):
                exit, repeated = statement.exit, statement.nodes if statement.casts else ()
                read = [*(x.source for x in statement.loads()), *(exit.values if exit else ())]
                read += [x for node in repeated for x in node.reads()]
            else:
                read = (
                    [] if is_op(statement, *VIEWS) and not isinstance(statement, Interpreted) else [*statement.uses()]
                )
            found.difference_update(root for x in read if isinstance(x, Value) for root in self.aliases.roots(x))
        return found

    def finish(self, kernel: Kernel, live: set[Value], dying: set[Value]) -> bool:
        """Returns whether it has anything left to do."""
        unused = {value for value in kernel.defines if value not in live}
        kernel.stores = {target: store for target, store in kernel.stores.items() if target.source not in unused}
        kernel.defines = [value for value in kernel.defines if value in live]
        kernel.collisions = [read for read in kernel.loads() if read in kernel.collisions]
        base, mentioned = self.aliases.base, kernel.mentions()
        sized = (x for value in filter(is_array, kernel.defines) for x in value.array.shape if isinstance(x, Value))
        repeated = kernel.nodes if kernel.casts else []
        made = {x for node in repeated for x in node.outputs}
        named = dict.fromkeys((*mentioned, *sized, *(x for node in repeated for x in node.reads() if x not in made)))
        kernel.inputs = tuple(x for x in named if x not in kernel.defines)
        # A kernel that may end half way must leave intact what its exit needs, and a view may be read anywhere.
        needed = {base(x) for x in kernel.exit.values if isinstance(x, Value)} if kernel.exit else set()
        intact = {base(x) for x in mentioned if base(x) is not x}
        intact |= needed if kernel.checks or (needed and kernel.is_lengthy()) else set()
        if not kernel.casts:
            self.take_donors(kernel, dying - intact)
        kernel.can_stop = bool(kernel.exit) and not kernel.commits and needed.isdisjoint(kernel.donors.values())
        return bool(kernel.stores or kernel.checks)

    def take_donors(self, kernel: Kernel, dying: set[Value]) -> None:
        """A donor has the form of the result, and each iteration reads only the element that it would overwrite."""

        def form(array: Value) -> object:
            return array.array.dtype, array.array.layout, self.sizes.shape(array)

        loads, stored = kernel.loads(), Counter(target.source for target in kernel.stores)
        for target in kernel.stores if dying else ():
            new = target.source
            if new in kernel.defines and stored[new] == 1 and target.axes and not target.needs:
                others = {x.source for x in loads if x.needs or x.index != target.index}
                free = dying.difference(others, kernel.writes(), kernel.donors.values())
                donor = next((x.source for x in loads if x.source in free and form(x.source) == form(new)), None)
                if donor and any(isinstance(size, Value) for size in new.array.shape):
                    kernel.donors[new], kernel.in_place = donor, True
