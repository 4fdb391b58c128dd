"""Gathers the array work of each block into kernels.

A kernel stays open, and takes on later work, until something needs its results or its effects. Nodes that need
neither run ahead of it. If one of those fails while a write is still waiting, it takes the exit of the waiting kernel,
from which CPython makes that write too.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from sot.backends.native.kernels.abilities import is_fusable, is_transparent
from sot.backends.native.kernels.crowding import Crowding
from sot.backends.native.kernels.kernel import Kernel
from sot.backends.native.kernels.lowering import Lowering
from sot.backends.native.kernels.placement import find_inlined, is_seen_outside
from sot.backends.native.kernels.polynomials import Sizes
from sot.backends.native.kernels.suspicion import can_warn
from sot.backends.native.kernels.terms import Terms, walk
from sot.graph import Block, Exit, Node, Op, Value
from sot.graph.aliasing import Aliases
from sot.graph.nodes import CALLS, VIEWS

#: Open kernels keep their operands alive, and each is tried for every new node.
_MOST_OPEN = 4


@dataclass(eq=False)
class _Open:
    kernel: Kernel
    #: Views of its results, which follow it.
    views: list[Node] = field(default_factory=list)
    #: The roots of the memory that it reads, and of the memory that it writes.
    reads: set[Value] = field(default_factory=set)
    writes: set[Value] = field(default_factory=set)

    @property
    def operands(self) -> set[Value]:
        return {x.source for x in self.kernel.reads()}

    def gives(self, values: set[Value]) -> bool:
        return not values.isdisjoint((*self.kernel.defines, *(view.output for view in self.views)))


class Grouping:
    def __init__(self, block: Block, sizes: Sizes, aliases: Aliases, terms: Terms) -> None:
        self.block, self.sizes, self.aliases, self.terms = block, sizes, aliases, terms
        self.done: list[Node | Kernel] = []
        #: None of these depends on another, and at most one commits.
        self.open: list[_Open] = []
        self.masks = {node.inputs[1] for node in block.nodes if node.op is Op.COMPRESS}

    def run(self) -> None:
        fusable = {node for node in self.block.nodes if is_fusable(node, self.aliases)}
        crowding = Crowding(self.block, fusable, self.aliases)
        inlined = find_inlined(self.block, fusable, self.aliases, crowding)
        for position, node in enumerate(self.block.nodes):
            if node in crowding.allocating:
                self.close(each for each in self.open if any(crowding.is_spent(x, position) for x in each.operands))
            if is_transparent(node):
                if self.aliases.base(node.output).node not in inlined:
                    self.add_view(node)
            elif node not in fusable:
                self.add_node(node)
            elif node not in inlined:
                for kernel in Lowering(node, self.terms, self.sizes, inlined).kernels():
                    self.add_kernel(kernel, node)
        self.close(self.open)
        self.block.nodes = self.pruned()

    def add_view(self, node: Node) -> None:
        node.exit = None
        self.close(each for each in self.open if each.gives(set(node.reads()) - {node.inputs[0]}))
        owner = next((each for each in self.open if each.gives({node.inputs[0]})), None)
        (owner.views if owner else self.done).append(node)

    def add_node(self, node: Node) -> None:
        for block in node.blocks:
            Grouping(block, self.sizes.fork(), self.aliases, self.terms).run()
        inner = [each for block in node.blocks for each in block.walk()]
        leaves = any(each.op is Op.EXIT for each in (node, *inner))
        # What warns or takes long must not be done again by CPython, nor an exit be swapped inside a region.
        waits = self.waiting_exit() and (node.op in CALLS or node.op is Op.LOOP or any(each.exit for each in inner))
        if leaves or waits or self.aliases.writes(node) or is_seen_outside(node):
            self.close(self.open)
        self.check_before({each.exit for each in inner} | {block.header for block in node.blocks})
        self.close(self.needed_for(node.reads() if not node.blocks else node.uses()))
        if node.exit:
            node.exit = self.exit_for(node.exit)
        self.done.append(node)
        self.sizes.learn(node)

    def add_kernel(self, kernel: Kernel, node: Node) -> None:
        aliases = self.aliases
        kernel.find_collisions(aliases)
        kernel.commits = any(not self.is_private(target, node) for target in kernel.targets())
        kernel.errors = node.errors if any(map(can_warn, walk(kernel.roots()))) else None
        reads = {root for x in kernel.reads() for root in aliases.roots(x.source)}
        writes = {root for x in kernel.stores for root in aliases.roots(x.source)}
        values = {*kernel.mentions(), *node.reads()} - {*kernel.defines}
        earlier = [
            each for each in self.open if each.gives(values) or each.writes & (reads | writes) or each.reads & writes
        ]
        if kernel.commits:
            earlier += [each for each in self.open if each.kernel.commits and each not in earlier]
        earlier.sort(key=lambda each: each.kernel.commits)
        self.close(earlier[:-1])
        # A selection's mask is stored anyway, and to count its bytes is quicker than to count wider lanes.
        is_alone = node.op is Op.COUNT and node.inputs[0] in self.masks
        for each in [] if is_alone else earlier[-1:] or self.open[::-1]:
            if each.kernel.absorb(kernel, self.sizes, aliases):
                each.reads |= reads
                each.writes |= writes
                return
        self.close(earlier[-1:])
        if len(self.open) == _MOST_OPEN:
            self.close(self.open[:1])
        kernel.exit = kernel.exit and self.exit_for(kernel.exit)
        self.open.append(_Open(kernel, reads=reads, writes=writes))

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
        values = set(used)
        roots = {root for value in values for root in self.aliases.roots(value)}
        return [each for each in self.open if each.gives(values) or each.writes & roots]

    def close(self, chosen: Iterable[_Open]) -> None:
        """After a commit the exits of the other open kernels would be stale, so they go first."""
        closing = list(chosen)
        if any(each.kernel.commits for each in closing):
            closing = sorted(self.open, key=lambda each: each.kernel.commits)
        for each in closing:
            self.open.remove(each)
            each.kernel.settle(self.sizes, self.aliases)
            self.done += [each.kernel, *each.views]

    def pruned(self) -> list[Node]:
        """The block's new nodes. What only its own kernel reads is not stored."""
        header = {x for x in (self.block.header.values if self.block.header else ()) if isinstance(x, Value)}
        live = {x for x in self.block.results if isinstance(x, Value)}
        nodes: list[Node] = []
        made = [item.defines if isinstance(item, Kernel) else item.outputs for item in self.done]
        # The values of this block that nothing later needs, not even through a view.
        dying = {x for x in chain(self.block.params, *made) if self.aliases.base(x) is x}
        dying -= {*map(self.aliases.base, live)}
        live |= header
        for item, outputs in zip(reversed(self.done), reversed(made)):
            if not header.isdisjoint(outputs):
                # Signals are looked for once the header has all its values.
                dying.difference_update(map(self.aliases.base, header))
            node = self.as_node(item, live, dying) if isinstance(item, Kernel) else item
            if node and not (node.op in (*VIEWS, Op.EMPTY) and node.output not in live):
                live.update(used := set(node.uses()))
                dying.difference_update(map(self.aliases.base, used))
                nodes.append(node)
        return nodes[::-1]

    def as_node(self, kernel: Kernel, live: set[Value], dying: set[Value]) -> Node | None:
        unused = {value for value in kernel.defines if value not in live}
        kernel.stores = {target: store for target, store in kernel.stores.items() if target.source not in unused}
        kernel.defines = [value for value in kernel.defines if value in live]
        kernel.collisions = [read for read in kernel.reads() if read in kernel.collisions]
        # A kernel that may end half way must leave intact what its exit needs, and a view may be read anywhere.
        needed = {self.aliases.base(x) for x in kernel.exit.values if isinstance(x, Value)} if kernel.exit else set()
        kept = {self.aliases.base(x) for x in kernel.mentions() if self.aliases.base(x) is not x}
        kept |= needed if kernel.checks or (needed and kernel.is_lengthy()) else set()
        kernel.take_donors({x.source for x in kernel.reads() if x.source in dying} - kept)
        kernel.can_stop = bool(kernel.exit) and not kernel.commits and needed.isdisjoint(kernel.donors.values())
        return kernel.as_node() if kernel.stores or kernel.checks else None
