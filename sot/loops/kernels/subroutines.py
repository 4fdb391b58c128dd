"""Kernels that are alike become calls of one subroutine, which the later passes and the backend work on once.

They are alike if they differ only in their names, their lines, the offsets of their sizes and indices, and in floats
that they do plain arithmetic with. Whatever is the same in all of them stays a constant.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sot.graph import Exit, ExitKind, Node, Op, Operand, Value, type_of
from sot.graph.constants import spelling
from sot.graph.polynomials import Poly
from sot.loops.analysis.vector_width import estimate
from sot.loops.ir.kernel import Invoke, Kernel, Launch, Signature, Subroutine, site_key
from sot.loops.ir.operands import Axis, Buffer, Ref, Register, dtype_of, is_array, item_of
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import with_blocks
from sot.loops.ir.statements import Block, For, Statement
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term, TermKind, in_order, is_uniform, origin_of
from sot.loops.kernels.launches import Launching, watched
from sot.loops.kernels.threads import INLINE

#: A block with fewer kernels is left alone. A call shows in a loop or beside a tiny kernel, unless there are many.
_SEVERAL, _MANY = 8, 64
#: No rule for these does better with a constant.
_ARITHMETIC = frozenset(
    getattr(np, name)
    for name in "add subtract multiply divide minimum maximum clip less less_equal greater greater_equal".split()
)
#: The fields of a kernel that hold names or terms. All others must be equal.
_RENAMED = frozenset(
    "terms sizes stores extent checks lookups collisions defines nodes exit donors strides inputs".split()
)


def share_kernels(program: Program, target: Target) -> Program:
    hints = dict(program.hints)

    def shared(block: Block, is_repeated: bool) -> Block:
        kernels = [each for each in block if isinstance(each, Kernel)]
        groups = defaultdict[Hashable, list[_Use]](list)
        for kernel in kernels if len(kernels) >= (_MANY if is_repeated else _SEVERAL) else ():
            is_worth = len(kernels) >= _MANY or (size := kernel.iterations.constant) is None or size > INLINE
            if is_worth and not (kernel.casts or kernel.segments or kernel.time_tile):
                use = _Use(kernel)
                groups[use.key].append(use)
        launches: dict[Statement, Statement] = {}
        for uses in groups.values():
            if len(uses) > 1 and uses[0].kernel.stores:
                launches.update(zip((use.launching.given for use in uses), _Generic(uses, hints).launches()))
        return tuple(launches.get(each) or inside(each, is_repeated or isinstance(each, For)) for each in block)

    def inside(statement: Statement, is_repeated: bool) -> Statement:
        return with_blocks(statement, lambda block: shared(block, is_repeated))

    body = shared(program.body, False)
    return program.but(body=body, graph=replace(program.graph, hints=hints))


class _Use:
    """A kernel, taken apart into a `key` and all that may differ between those of one key."""

    def __init__(self, given: Kernel) -> None:
        self.launching = Launching(given)
        self.kernel = kernel = self.launching.kernel
        self.names: dict[Any, int] = {}
        #: Those whose offsets are not in the key.
        self.polys: list[Poly] = []
        self.floats: list[Term] = []
        #: A node of the user's for each site.
        self.nodes: list[Node] = []
        self._sites: dict[Hashable, int] = {}
        self.terms = in_order((*kernel.stores, *kernel.roots()))
        number = {term: k for k, term in enumerate(self.terms)}
        fixed = {x for term in self.terms if not _is_arithmetic(term) for x in term.operands}
        self.key = (
            tuple([self._term(term, number, is_fixed=term in fixed) for term in self.terms]),
            tuple([(number[x], store._replace(value=number[store.value])) for x, store in kernel.stores.items()]),  # type: ignore[arg-type]
            tuple([self._poly(size, is_fixed=not size.terms and size.offset <= INLINE) for size in kernel.sizes]),
            tuple([self._poly(x, is_fixed=not x.terms) for pair in ((kernel.extent,), *kernel.lookups) for x in pair]),
            tuple([tuple([self._poly(x, is_fixed=True) for x in kernel.strides[array]]) for array in self.arrays()]),
            tuple(map(number.get, kernel.checks)),
            tuple(map(number.get, kernel.collisions)),
            tuple([(self.names.get(x), self.names.get(kernel.donors.get(x, x))) for x in kernel.defines]),
            kernel.exit is None,
            *[tuple(x) if isinstance(x, list | dict) else x for k, x in vars(kernel).items() if k not in _RENAMED],
        )

    def arrays(self) -> Iterable[Value]:
        return dict.fromkeys(term.source for term in self.terms if term.kind is TermKind.ELEMENT)

    def _name(self, name: Any) -> Hashable:
        return name if type(name) is Axis else (self.names.setdefault(name, len(self.names)), dtype_of(name))

    def _poly(self, form: Poly, *, is_fixed: bool = False) -> Hashable:
        if not is_fixed:
            self.polys.append(form)
        terms = [(weight, *map(self._name, monomial)) for monomial, weight in form.terms.items()]
        return form.offset if is_fixed else None, *terms

    def _term(self, term: Term, number: dict[Term, int], *, is_fixed: bool) -> tuple[Any, ...]:
        source, work = term.source, None
        if isinstance(source, Value):
            source = self._name(source)
        elif isinstance(source, np.floating) and not is_fixed:
            self.floats.append(term)
            source = None
        elif term.kind is TermKind.SCALAR:
            source = spelling(source)
        if node := term.node:
            origin = origin_of(node)
            if (site := self._sites.setdefault(site_key(origin), len(self.nodes))) == len(self.nodes):
                self.nodes.append(origin)
            inputs = tuple([(is_uniform(node, k), type(type_of(x)), type(x)) for k, x in enumerate(node.inputs)])
            work = node.op, node.fn or node.attrs, node.errors, inputs, type(node.outputs[0].type), origin.op, site
        index, needs = tuple(map(self._poly, term.index)), tuple([number[x] for x in term.needs])
        return term.kind, term.dtype, source, index, needs, term.mask is None, work, term.output, term.axes


def _is_arithmetic(term: Term) -> bool:
    node = term.node if term.kind is TermKind.APPLY else None
    return node is not None and (node.op is Op.WHERE or node.ufunc in _ARITHMETIC)


class _Generic:
    """The kernel that stands for several."""

    def __init__(self, uses: Sequence[_Use], hints: dict[Value, Any]) -> None:
        self.uses, self.model = uses, uses[0]
        #: For each parameter, what each use gives.
        self.arguments: dict[Register, Sequence[Operand]] = {}
        self.names: dict[Any, Register] = {}
        # The code is tuned to the largest.
        largest = max(range(len(uses)), key=lambda k: estimate(uses[k].kernel.iterations, hints) or 0)
        arrays = self.model.arrays()
        for names in zip(*(use.names for use in uses)):
            if names[0] in arrays:
                parameter = self._parameter(Buffer(item_of(names[0])), [_pointer(x) for x in names])
            else:
                parameter = self._parameter(Register(dtype_of(names[0])), names)
                if (hint := estimate(Poly.of(names[largest]), hints)) is not None:
                    hints[parameter] = hint
            self.names[names[0]] = parameter
        self._atoms = {x: Poly.of(parameter) for x, parameter in self.names.items()}
        # Offsets that keep their distance, as those of a stencil do, follow from one parameter.
        shifts: dict[tuple[int, ...], Register] = {}
        polys = []
        for forms in zip(*(use.polys for use in uses)):
            shift = tuple([form.offset - forms[0].offset for form in forms])
            if any(shift) and shift not in shifts:
                shifts[shift] = self._parameter(Register(name="shift"), shift)
                hints[shifts[shift]] = shift[largest]
            polys.append(forms[0].substitute(self._atoms) + (Poly.of(shifts[shift]) if any(shift) else 0))
        self._polys = iter(polys)
        self.floats: dict[Term, Register] = {}
        for terms in zip(*(use.floats for use in uses)):
            if len({term.source.tobytes() for term in terms}) > 1:
                self.floats[terms[0]] = self._parameter(Register(terms[0].dtype), [term.source for term in terms])

    def _parameter(self, name: Register, arguments: Sequence[Operand]) -> Register:
        self.arguments[name] = arguments
        return name

    def launches(self) -> Iterable[Launch]:
        """The first has the subroutine."""
        kernel = self._kernel()
        signature = Signature(tuple(self.arguments), tuple(kernel.nodes))
        ahead: Block = (Subroutine(signature, (Launch(kernel, watched(kernel), kernel.exit),)),)
        for k, use in enumerate(self.uses):
            arguments = tuple([column[k] for column in self.arguments.values()])
            yield use.launching.around((*ahead, Invoke(signature, arguments, tuple(use.nodes), use.kernel.exit)))
            ahead = ()

    def _poly(self, form: Poly, *, is_fixed: bool = False) -> Poly:
        """It must be asked in the order in which `_Use` was."""
        return form.substitute(self._atoms) if is_fixed else next(self._polys)

    def _kernel(self) -> Kernel:
        kernel, names, new = self.model.kernel, self.names, dict[Term, Term]()
        for term in self.model.terms:
            source = names[term.source] if isinstance(term.source, Value) else self.floats.get(term, term.source)
            node = _without_constants(term.node) if term.node and self.floats.keys() & term.operands else term.node
            new[term] = kernel.terms.like(term, new, tuple(map(self._poly, term.index)), source, node)
        return kernel.but(
            stores={new[x]: store._replace(value=new[store.value]) for x, store in kernel.stores.items()},
            sizes=tuple(self._poly(size, is_fixed=not size.terms and size.offset <= INLINE) for size in kernel.sizes),
            extent=self._poly(kernel.extent, is_fixed=not kernel.extent.terms),
            lookups=[tuple(self._poly(x, is_fixed=not x.terms) for x in pair) for pair in kernel.lookups],
            strides={
                names[x]: tuple(y.substitute(self._atoms) for y in kernel.strides[x]) for x in self.model.arrays()
            },
            checks=[new[x] for x in kernel.checks],
            collisions=[new[x] for x in kernel.collisions],
            defines=[names[x] for x in kernel.defines if x in names],
            donors={names[x]: names[y] for x, y in kernel.donors.items() if x in names and y in names},
            nodes=self.model.nodes,
            exit=kernel.exit and Exit(ExitKind.SIDE, []),
            inputs=tuple(self.arguments),
        )


def _pointer(array: Value) -> Operand:
    return Ref(array, (), ()).address if is_array(array) else array


def _without_constants(node: Node) -> Node:
    inputs = [x if isinstance(x, Value) else Value(type_of(x)) for x in node.inputs]
    return replace(node, inputs=inputs, outputs=[Value(x.type) for x in node.outputs], origin=node)
