"""Traces a gradient: marks the arguments, inlines the function, and differentiates the nodes that it added.

The function runs inside `differentiated`, with its usual exits. After one, CPython finishes the function, so its
exceptions and its writes are those of one plain call, and if it returns, `conclude` raises.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from sot.graph import FLOAT, ArrayType, Block, Exit, Location, Node, Op, Value, type_of
from sot.graph.attrs import PythonAttrs, UfuncAttrs, ViewAttrs
from sot.graph.effects import written
from sot.graph.guards import Item, Source, Test
from sot.graph.recipes import Call, Constant, Recipe
from sot.intrinsics import Ragged
from sot.nn import Layer
from sot.ops import Sym, WouldRaise
from sot.ops.calls import Behaviour, call
from sot.ops.elementwise import cast
from sot.ops.sym import dtype_of, is_array, shape_of
from sot.variables.containers.dicts import DictVar, new_dict
from sot.variables.containers.sequences import ListVar, TupleVar, new_list
from sot.variables.models.nn.parameters import PassedLogs, notice_read_logs
from sot.variables.models.nn.ties import guard_other_inputs, sum_over_ties
from sot.variables.objects.functions import FunctionVar, MethodVar, OutsideFunction
from sot.variables.state.base import Handle, Invoke, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar
from sot.variables.values.graph_values import GraphVar
from sot.variables.values.runtime_objects import RuntimeVar, graph_var

UNKNOWN = Location("<unknown>", 0, "")


def differentiated(job: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    value = function(*args, **kwargs)
    return conclude(job, (value,), as_double(job, value))


def as_double(job: Callable[[], NoReturn], value: Any) -> Any:
    """Gives the result one type on every path, so that these merge before it is differentiated."""
    job()


def conclude(job: Callable[[], NoReturn], boxed: tuple[Any], double: Any) -> Any:
    """The value is in a tuple, since to look at its type would part the paths again."""
    job()


@dataclass(frozen=True)
class Request:
    """What the decorator was given, and how a failure at run time is reported."""

    argnums: int | tuple[int, ...]
    with_value: bool
    #: Raises, for the function that is defined at this place.
    fail: Callable[[Location], NoReturn]
    #: An exit that does nothing but follow this recipe.
    exit_to: Callable[[Recipe], Exit]


@dataclass(frozen=True)
class Marked:
    """An argument or a part of one: a leaf, a container or a layer with parts, or None."""

    var: Var
    leaf: Value | None = None
    parts: dict[Any, Marked] | None = None


def definition_of(function: Any) -> Location | None:
    """Where a callable's Python code begins, looking through wrappers."""
    for _ in range(16):
        if type(function) is types.FunctionType and "__wrapped__" not in vars(function):
            code = function.__code__
            return Location(code.co_filename, code.co_firstlineno, code.co_name)
        inner = (getattr(function, name, None) for name in ("__wrapped__", "__func__", "func", "forward"))
        function = next(filter(callable, inner), type(function).__call__)
    return None


class Job(Var):
    """One differentiation that is being traced."""

    cls = types.FunctionType

    def __init__(self, tr: Tracer, request: Request, function: Var) -> None:
        super().__init__()
        self.tr, self.request = tr, request
        function = function.items[0].resolve(tr) if isinstance(function, MethodVar) else function
        if isinstance(function, FunctionVar) and not isinstance(function, OutsideFunction):
            found: Location | None = Location(function.code.co_filename, function.code.co_firstlineno, "")
        else:
            found = definition_of(getattr(function, "real", None))
        self.location = found or tr.g.location or UNKNOWN
        self.leaves: dict[Value, None] = {}
        #: The leaves that belong to layers, and the lists in these that were taken for logs.
        self.parameters: dict[Value, None] = {}
        self.logs: list[Source] = []
        self.arguments: list[Marked] = []
        #: The caller's tracker for each that stands in for it, and the first contents of those that are containers.
        self.originals: dict[Var | Value, Var] = {}
        self.contents: dict[Var, Var | None] = {}
        self.block, self.start = tr.g.block, 0
        tr.g.gradients.append(self)

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(partial, out.constant(self.request.fail), out.constant(self.location))

    def error(self, reason: str, hint: str) -> BaseException:
        return _refusal(reason, hint, self.location)

    # Arguments.

    def begin(self, args: Sequence[Var]) -> list[Var]:
        """What the function gets for its arguments."""
        argnums, marked = self.request.argnums, {}
        for k in argnums if isinstance(argnums, tuple) else (argnums,):
            if not -len(args) <= k < len(args):
                reason = f"argnums asks for argument {k}, but the call has {len(args)} positional arguments"
                raise self.error(reason, "pass that argument by position")
            if (k := k % len(args)) not in marked:
                marked[k] = self._mark(args[k], f"argument {k}", ())
            self.arguments.append(marked[k])
        # A container may be a node too, through which the gradient then flows.
        self.start = len(self.tr.g.block.nodes)
        return [self._twin(marked[k]) if k in marked else var for k, var in enumerate(args)]

    def _mark(self, var: Var, name: str, within: tuple[Var, ...]) -> Marked:
        tr, var = self.tr, var.resolve(self.tr)
        if var in within:
            raise self.error(f"{name} contains itself", "pass a tree of arrays")
        if var.cls is type(None):
            return Marked(var)
        if issubclass(var.cls, Layer):
            return Marked(var, parts=self._parameters(var, name))
        if issubclass(var.cls, Ragged):
            values = tr.call(ConstVar(getattr), [var, ConstVar("values")])
            return Marked(var, parts={"values": self._mark(values, f"{name}.values", within)})
        if isinstance(var, DictVar | TupleVar) or var.cls is list:
            items = var.read(tr) if isinstance(var, DictVar) else dict(enumerate(self._items(var)))
            return Marked(
                var, parts={k: self._mark(item, f"{name}[{k!r}]", (*within, var)) for k, item in items.items()}
            )
        leaf = self._new_leaf(self._floats(var, name))
        self.leaves[leaf], self.originals[leaf] = None, var
        return Marked(var, leaf)

    def _twin(self, marked: Marked) -> Var:
        """Each leaf is a new value, and so differs from any other use of the same array. A layer stays itself."""
        if marked.parts is None or issubclass(marked.var.cls, Layer):
            return graph_var(marked.leaf) if marked.leaf else marked.var
        twin = _container_like(self.tr, marked.var, {key: self._twin(part) for key, part in marked.parts.items()})
        self.originals[twin] = marked.var
        if not issubclass(twin.cls, tuple | Ragged):
            self.contents[twin] = self.tr.read(twin) if isinstance(twin, Handle) else None
        return twin

    def _items(self, var: Var) -> Sequence[Var]:
        tr = self.tr
        if not isinstance(var, RuntimeVar):
            return var.read(tr) if isinstance(var, ListVar) else var.parts()
        if var.source is None or var in tr.changed:
            raise self.error("the length of this list is not known until the graph runs", "pass an array")
        real = tr.g.examples.inputs[var.operand]
        tr.guard(var.source, Test.LENGTH, len(real))
        return [tr.lazy(item, Item(var.source, k)) for k, item in enumerate(real)]

    def _parameters(self, layer: Var, name: str) -> dict[Any, Marked]:
        tr = self.tr
        tr.notes(PassedLogs).sources = self.logs
        try:
            state = tr.call(tr.special(layer, "state_dict")).resolve(tr)
        finally:
            tr.notes(PassedLogs).sources = None
        if not isinstance(state, DictVar):
            raise self.error(f"state_dict() of {name} does not return a dict", "return a dict of arrays")
        parameters: dict[Any, Marked] = {}
        for key, item in state.read(tr).items():
            if _is_discrete(item := item.resolve(tr)):
                continue
            leaf = getattr(self._floats(item, f"{key} of {name}"), "value", None)
            # Two scalars that the trace has computed alike are one value.
            is_computed = item.cls is not np.ndarray and leaf not in tr.inputs
            is_twice = is_computed and any(leaf is other.leaf for other in parameters.values())
            if leaf is None or is_twice or (leaf.node and leaf.id > self.born):
                raise self.error(
                    f"the trace cannot tell where the function uses {key} of {name}",
                    "let state_dict() give the arrays themselves, and loop over a list of them without an index",
                )
            if not isinstance(leaf.type, ArrayType):
                tr.g.forget(leaf)
            self.parameters[leaf] = self.leaves[leaf] = None
            parameters[key] = Marked(item, leaf)
        return parameters

    def _floats(self, var: Var, name: str) -> Any:
        numeric = (isinstance(var, GraphVar) and not isinstance(var, RuntimeVar)) or getattr(var, "is_numeric", False)
        x = var.lower(self.tr) if numeric else None
        if x is None or dtype_of(x).char not in "efd" or not dtype_of(x).isnative:
            what = f"an array of {x.dtype}" if x is not None and is_array(x) else f"of type {var.cls.__name__}"
            raise self.error(
                f"{name} is {what}, but a gradient needs floats, arrays of floats, containers of them, or a layer",
                "convert an integer with float() or astype(float), or leave this argument out of argnums",
            )
        return x

    def _new_leaf(self, x: Any) -> Value:
        """Being no input, it has no hint, so nothing that follows from it is moved to the guards."""
        g = self.tr.g
        if is_array(x):
            return g.emit(Op.VIEW, [x], x.value.type, ViewAttrs(":" * x.ndim)).value
        kind = x.value.type if isinstance(x, Sym) else type_of(x)
        if kind == FLOAT:
            return g.emit(Op.PYTHON, [x], kind, PythonAttrs(operator.pos)).value
        return g.emit(Op.UFUNC, [x], kind, UfuncAttrs(np.positive)).value

    # The result.

    def finish(self, value: Var, double: Var) -> Var:
        tr, request = self.tr, self.request
        if tr.g.block is not self.block:
            reason = "a branch decides what a container that the function is differentiated by holds in the end"
            raise self.error(reason, "change a copy of the container")
        notice_read_logs(tr, self.logs)
        self._hand_back_changes()
        leaves, abort = list(self.leaves), request.exit_to(Call(request.fail, (Constant(self.location),)))
        result = double.operand  # type: ignore[attr-defined]
        from sot.transforms.autodiff import differentiate

        found = differentiate(tr.g, self.start, leaves, result, abort, self._keep_apart)
        tr.g.gradients[:] = [job for job in tr.g.gradients if job is not self]
        sums = {leaf: tr.g.wrap(operand) for leaf, operand in zip(leaves, found)}
        sums |= sum_over_ties(tr, {leaf: sums[leaf] for leaf in self.parameters})
        guard_other_inputs(tr, self.parameters)
        gradients = {leaf: tr.lift(total) for leaf, total in sums.items()}
        if tr.g.commit and tr.g.commit.time > self.born:
            # From a point inside the function, CPython would not get as far as what follows the call.
            tr.g.commit, tr.g.commits_ended = None, tr.g.commits_ended + 1
        results = [self._assemble(marked, gradients) for marked in self.arguments]
        gradient = TupleVar(results) if isinstance(request.argnums, tuple) else results[0]
        return TupleVar([value, gradient]) if request.with_value else gradient

    def _assemble(self, marked: Marked, gradients: dict[Value, Var]) -> Var:
        if marked.parts is None:
            return gradients[marked.leaf] if marked.leaf else marked.var
        items = {key: self._assemble(part, gradients) for key, part in marked.parts.items()}
        is_layer = issubclass(marked.var.cls, Layer)
        return new_dict(self.tr, items) if is_layer else _container_like(self.tr, marked.var, items)

    def _hand_back_changes(self) -> None:
        """What the function did to its copy of a list or a dict, it has done to the caller's."""
        tr = self.tr

        def original(var: Var) -> Var:
            return self.originals.get(var.operand if isinstance(var, GraphVar) else var, var)

        for twin, contents in self.contents.items():
            target = self.originals[twin]
            if isinstance(twin, RuntimeVar):
                nodes = Block(nodes=tr.g.block.nodes[self.start :]).walk()
                if not any(twin.operand in written(node) for node in nodes):
                    continue
            elif tr.heap.get(twin) in (None, contents):  # type: ignore[arg-type]
                continue
            if isinstance(twin, ListVar) and isinstance(target, ListVar):
                target.replace(tr, [original(item) for item in twin.read(tr)])
            elif isinstance(twin, DictVar) and isinstance(target, DictVar):
                items = twin.read(tr)
                for key in target.keys(tr) - items.keys():
                    target.remove(tr, key)
                target.store(tr, {key: original(item) for key, item in items.items()})
            else:
                reason = "the function changes a list that it is differentiated by, in a loop or at length"
                raise self.error(reason, "change a copy of the list, or pass an array")

    def _keep_apart(self, a: Value, b: Value, write: Node) -> None:
        tr, g = self.tr, self.tr.g
        if a in g.roots and b in g.roots and g.roots[a] is not g.roots[b]:
            return
        bases = [_base(a), _base(b)]
        if sum(base in tr.inputs for base in bases) == 1 and (a in g.roots or b in g.roots):
            return
        examples: list[Any] = [g.examples.inputs.get(base) for base in bases]
        if bases[0] is bases[1] or (all(x is not None for x in examples) and np.shares_memory(*examples)):
            reason = "this writes to an array that shares memory with another that the function uses"
            raise _refusal(reason, "pass a copy for one of them", write.location)
        if all(base in tr.inputs for base in bases):
            tr.guard(tr.inputs[bases[0]], Test.DISJOINT, tr.inputs[bases[1]])
        else:
            shared = call(g, np.shares_memory, [Sym(g, a), Sym(g, b)], {}, Behaviour(), [type_of(True)])
            g.require(shared.apply(operator.not_, shared))


def _is_discrete(var: Var) -> bool:
    """Whether it is state with no gradient, such as a mask or a count."""
    kind = var.operand.type if isinstance(var, GraphVar) else None
    dtype = np.dtype(var.cls) if issubclass(var.cls, np.generic) else getattr(kind, "dtype", None)
    return dtype is not None and dtype.kind in "biuSUMm"


def _base(array: Value) -> Value:
    """The array that a leaf stands for."""
    while array.node and array.node.op is Op.VIEW and set(array.node.as_view.axes) <= {":"}:
        array = array.node.inputs[0]
    return array


def _container_like(tr: Tracer, model: Var, items: dict[Any, Var]) -> Var:
    if issubclass(model.cls, Ragged):
        return tr.call(tr.special(model, "with_values"), [items["values"]]).resolve(tr)
    if isinstance(model, DictVar):
        made = DictVar(model.cls, None)
        made.store(tr, items)
        return made
    values = list(items.values())
    return TupleVar(values, cls=model.cls) if isinstance(model, TupleVar) else new_list(tr, values)


def trace_gradient(tr: Tracer, request: Request, function: Var, args: Sequence[Var], kwargs: dict[str, Var]) -> Invoke:
    function = function.resolve(tr)
    job = Job(tr, request, function)
    given = [job, function, TupleVar(job.begin(args)), new_dict(tr, kwargs)]
    return Invoke(OutsideFunction(differentiated, None), given, whole=True)  # type: ignore[arg-type]


def _traced_job(job: Var) -> Job:
    """A trace that begins after an exit has missed part of the function, and leaves it to CPython to say so."""
    if not isinstance(job, Job):
        raise WouldRaise
    return job


@traces(as_double)
def _trace_as_double(tr: Tracer, job: Var, value: Var, /) -> Var:
    job = _traced_job(job)
    numeric = isinstance(value, GraphVar) or (isinstance(value, ConstVar) and value.is_numeric)
    x = value.lower(tr) if numeric and not isinstance(value, RuntimeVar) else None
    if x is None or shape_of(x) or dtype_of(x).kind not in "fiu":
        maker = x.value.node if isinstance(x, Sym) else None
        sizes = ", ".join("n" if (size := tr.g.hint(each)) is None else str(size) for each in shape_of(x))
        what = f"an array of {x.dtype} with shape ({sizes})" if x is not None and is_array(x) else None
        raise _refusal(
            f"the result is {what or f'of type {value.cls.__name__}'}, but a gradient needs a real scalar",
            "reduce it, as with .sum() or .mean()",
            (maker and maker.location) or job.location,
        )
    return tr.lift(cast(tr.g, x[()] if is_array(x) else x, np.dtype(np.float64)))


@traces(conclude)
def _trace_conclude(tr: Tracer, job: Var, boxed: Var, double: Var, /) -> Var:
    return _traced_job(job).finish(boxed.parts()[0], double)


def _refusal(reason: str, hint: str, location: Location | None) -> BaseException:
    # The tracer imports this module, and only a gradient needs that package.
    from sot.transforms.autodiff import NotDifferentiable

    return NotDifferentiable(reason, hint, location)
