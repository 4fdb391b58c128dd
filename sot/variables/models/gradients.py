"""Traces a gradient: marks the arguments, inlines the function, and differentiates the nodes that it added.

The function runs inside `differentiated`, with its usual exits. After one, CPython finishes the function, so its
exceptions and its writes are those of one plain call, and if it returns, `conclude` raises.
"""

from __future__ import annotations

import dataclasses
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from sot.graph import ArrayType, Block, Exit, Location, Node, NumberType, ObjectType, Op, Value, type_of
from sot.graph.attrs import PythonAttrs, UfuncAttrs, ViewAttrs
from sot.graph.effects import kind_of, written
from sot.graph.guards import Source, Test
from sot.graph.recipes import Call, Constant, Recipe
from sot.intrinsics import Ragged
from sot.nn import Layer
from sot.ops import Builder, Sym, WouldRaise
from sot.ops.calls import Behaviour, call
from sot.ops.elementwise import cast
from sot.ops.sym import dtype_of, is_array, shape_of
from sot.variables.containers.dicts import DictVar, new_dict
from sot.variables.containers.sequences import ListVar, TupleVar
from sot.variables.models.nn.parameters import PassedLogs, notice_read_logs
from sot.variables.models.nn.ties import guard_other_inputs, sum_over_ties
from sot.variables.models.plain_trees import name_of_part
from sot.variables.models.trees import (
    BLANK,
    StructureMismatch,
    Tree,
    container_of,
    is_dataclass,
    parts_of,
    set_fields,
)
from sot.variables.objects.functions import FunctionVar, OutsideFunction
from sot.variables.state.base import Handle, Invoke, Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.graph_values import GraphVar
from sot.variables.values.runtime_objects import RuntimeVar, graph_var

UNKNOWN = Location("<unknown>", 0, "")


def differentiated(job: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    value = function(*args, **kwargs)
    return conclude(job, (value,), as_double(job, value))


def differentiated_with_aux(job: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    value, aux = as_pair(job, function(*args, **kwargs))
    return conclude(job, (value, aux), as_double(job, value))


def as_pair(job: Callable[[], NoReturn], value: Any) -> Any:
    job()


def as_double(job: Callable[[], NoReturn], value: Any) -> Any:
    """Gives the result one type on every path, so that these merge before it is differentiated."""
    job()


def conclude(job: Callable[[], NoReturn], boxed: tuple[Any, ...], double: Any) -> Any:
    """The value is in a tuple, since to look at its type would part the paths again."""
    job()


@dataclass(frozen=True)
class Request:
    """What the decorator was given, and how a failure at run time is reported."""

    argnums: int | tuple[int, ...]
    has_aux: bool
    #: Raises, for the function that is defined at this place.
    fail: Callable[[Location], NoReturn]
    #: An exit that does nothing but follow this recipe.
    exit_to: Callable[[Recipe], Exit]


@dataclass(frozen=True)
class Marked:
    """An argument or a part of one: a leaf, a container or a layer with parts, or what has no derivative."""

    var: Var
    leaf: Value | None = None
    parts: dict[Any, Marked] | None = None

    def tree(self) -> Tree:
        """That of its derivative."""
        if self.parts is None:
            return Tree() if self.leaf else BLANK
        cls = dict if issubclass(self.var.cls, Layer) else self.var.cls
        return Tree(cls, {key: part.tree() for key, part in self.parts.items()}, self.var)

    def leaves(self) -> list[Value]:
        return [self.leaf] if self.leaf else [x for part in (self.parts or {}).values() for x in part.leaves()]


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
    """A gradient that is being traced. The other derivatives have subclasses."""

    cls = types.FunctionType

    def __init__(self, tr: Tracer, request: Request, function: Var) -> None:
        super().__init__()
        self.tr, self.request, self.function = tr, request, function
        while isinstance(function, Structure) and function.items:
            # A method or a transformed function.
            function = function.items[0].resolve(tr)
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
        self.fields: dict[Var, dict[str, Var]] = {}
        self.block, self.start = tr.g.block, 0
        tr.g.gradients.append(self)

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(partial, out.constant(self.request.fail), out.constant(self.location))

    def error(self, reason: str, hint: str) -> BaseException:
        return refusal(reason, hint, self.location)

    @contextmanager
    def naming_the_function(self) -> Iterator[None]:
        try:
            yield
        except StructureMismatch as error:
            raise self.error(error.reason, error.hint) from None

    # Arguments.

    def begin(self, args: Sequence[Var]) -> list[Var]:
        """What the function gets for its arguments."""
        argnums, marked = self.request.argnums, {}
        for k in argnums if isinstance(argnums, tuple) else (argnums,):
            if not -len(args) <= k < len(args):
                reason = f"argnums asks for argument {k}, but the call has {len(args)} positional arguments"
                raise self.error(reason, "pass that argument by position")
            if (k := k % len(args)) not in marked:
                marked[k] = self.mark(args[k], f"argument {k}")
            self.arguments.append(marked[k])
        twins = dict(zip(marked, self.twins([*marked.values()])))
        return [twins.get(k, var) for k, var in enumerate(args)]

    def twins(self, arguments: Sequence[Marked]) -> list[Var]:
        # A container may be a node too, through which the gradient then flows.
        self.start = len(self.tr.g.block.nodes)
        return [*map(self._twin, arguments)]

    def mark(self, var: Var, name: str, within: tuple[Var, ...] = ()) -> Marked:
        tr, var = self.tr, var.resolve(self.tr)
        if var in within:
            raise self.error(f"{name} contains itself", "pass a tree of arrays")
        if issubclass(var.cls, Layer):
            return Marked(var, parts=self._parameters(var, name))
        if (parts := parts_of(tr, var)) is not None:
            self._require_declared_floats(var, name, parts)
            inner = (*within, var)
            return Marked(var, parts={k: self.mark(x, name_of_part(name, var.cls, k), inner) for k, x in parts.items()})
        if var.cls is list:
            raise self.error("the length of this list is not known until the graph runs", "pass an array")
        is_field = any(is_dataclass(each.cls) for each in within)
        if var.cls is type(None) or (is_field and not is_float(var, complex_too=True)):
            return Marked(var)
        leaf = new_leaf(tr.g, self._floats(var, name))
        self.leaves[leaf], self.originals[leaf] = None, var
        return Marked(var, leaf)

    def _require_declared_floats(self, var: Var, name: str, parts: dict[Any, Var]) -> None:
        """An int in a field that is meant for a float is a slip, and no setting."""
        for field in dataclasses.fields(var.cls) if is_dataclass(var.cls) else ():
            if field.type in (float, "float") and (value := parts[field.name].resolve(self.tr)).cls is int:
                self._floats(value, f"{name}.{field.name}")

    def _twin(self, marked: Marked) -> Var:
        """Each leaf is a new value, and so differs from any other use of the same array. A layer stays itself."""
        tr, var = self.tr, marked.var
        if marked.parts is None or issubclass(var.cls, Layer):
            return graph_var(marked.leaf) if marked.leaf else var
        parts = {key: self._twin(part) for key, part in marked.parts.items()}
        if is_dataclass(var.cls) and isinstance(names := var.instance_dict(tr), DictVar):
            parts = {**names.read(tr), **parts}
        twin = container_of(tr, var.cls, parts, var)
        self.originals[twin] = var
        if is_dataclass(var.cls):
            self.fields[twin] = parts
        elif not issubclass(twin.cls, tuple | Ragged):
            self.contents[twin] = tr.read(twin) if isinstance(twin, Handle) else None
        return twin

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
        x = number_of(self.tr, var)
        if x is None or dtype_of(x).char not in "efd" or not dtype_of(x).isnative:
            what = f"an array of {x.dtype}" if x is not None and is_array(x) else f"of type {var.cls.__name__}"
            raise self.error(
                f"{name} is {what}, but a gradient needs floats, arrays of floats, containers of them, or a layer",
                "convert an integer with float() or astype(float), or leave this argument out of argnums",
            )
        return x

    # The result.

    def normalised(self, value: Var) -> Var:
        tr, x = self.tr, number_of(self.tr, value)
        if x is None or shape_of(x) or dtype_of(x).kind not in "fiu":
            maker = x.value.node if isinstance(x, Sym) else None
            is_pair = value.cls is tuple and len(value.parts()) == 2 and not self.request.has_aux
            raise refusal(
                f"the result is {described(tr, value)}, but a gradient needs a real scalar",
                "pass has_aux=True" if is_pair else "reduce it, as with .sum() or .mean()",
                (maker and maker.location) or self.location,
            )
        return tr.lift(cast(tr.g, x[()] if is_array(x) else x, np.dtype(np.float64)))

    def finish(self, value: Var, aux: Sequence[Var], double: Var) -> Var:
        tr = self.tr
        if tr.g.block is not self.block:
            reason = "a branch decides what a container that the function is differentiated by holds in the end"
            raise self.error(reason, "change a copy of the container")
        notice_read_logs(tr, self.logs)
        self._hand_back_changes()
        derivative = self.derive(double)
        tr.g.gradients[:] = [job for job in tr.g.gradients if job is not self]
        guard_other_inputs(tr, self.parameters)
        if tr.g.commit and tr.g.commit.time > self.born:
            # From a point inside the function, CPython would not get as far as what follows the call.
            tr.g.commit, tr.g.commits_ended = None, tr.g.commits_ended + 1
        return self.returned(value, derivative, aux)

    def abort(self) -> Exit:
        return self.request.exit_to(Call(self.request.fail, (Constant(self.location),)))

    def derive(self, double: Var) -> Var:
        from sot.transforms.autodiff import differentiate

        tr, leaves = self.tr, list(self.leaves)
        found = differentiate(tr.g, self.start, leaves, double.operand, self.abort(), self.keep_apart)  # type: ignore[attr-defined]
        sums = {leaf: tr.g.wrap(operand) for leaf, operand in zip(leaves, found)}
        sums |= sum_over_ties(tr, {leaf: sums[leaf] for leaf in self.parameters})
        return self.assembled({leaf: tr.lift(total) for leaf, total in sums.items()})

    def assembled(self, derivatives: dict[Value, Var], *, keeps_rows: bool = True) -> Var:
        """In the structure of the arguments."""
        trees = [each.tree() if keeps_rows else each.tree().without_rows() for each in self.arguments]
        results = [
            x.build(self.tr, map(derivatives.__getitem__, each.leaves())) for x, each in zip(trees, self.arguments)
        ]
        return TupleVar(results) if isinstance(self.request.argnums, tuple) else results[0]

    def returned(self, value: Var, derivative: Var, aux: Sequence[Var]) -> Var:
        return TupleVar([derivative, *aux]) if aux else derivative

    def _hand_back_changes(self) -> None:
        """What the function did to its copy of a list, a dict or a dataclass, it has done to the caller's."""
        tr = self.tr

        def original(var: Var) -> Var:
            return self.originals.get(var.operand if isinstance(var, GraphVar) else var, var)

        for twin, before in self.fields.items():
            names = twin.instance_dict(tr)
            after = {**(names.read(tr) if isinstance(names, DictVar) else {}), **(parts_of(tr, twin) or {})}
            set_fields(tr, self.originals[twin], {k: original(x) for k, x in after.items() if x is not before.get(k)})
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

    def keep_apart(self, a: Value, b: Value, write: Node) -> None:
        tr, g = self.tr, self.tr.g
        if a in g.roots and b in g.roots and g.roots[a] is not g.roots[b]:
            return
        bases = [_base(a), _base(b)]
        if sum(base in tr.inputs for base in bases) == 1 and (a in g.roots or b in g.roots):
            return
        examples: list[Any] = [g.examples.inputs.get(base) for base in bases]
        if bases[0] is bases[1] or (all(x is not None for x in examples) and np.shares_memory(*examples)):
            reason = "this writes to an array that shares memory with another that the function uses"
            raise refusal(reason, "pass a copy for one of them", write.location)
        if all(base in tr.inputs for base in bases):
            tr.guard(tr.inputs[bases[0]], Test.DISJOINT, tr.inputs[bases[1]])
        else:
            shared = call(g, np.shares_memory, [Sym(g, a), Sym(g, b)], {}, Behaviour(), [type_of(True)])
            g.require(shared.apply(operator.not_, shared))


class ValueJob(Job):
    def returned(self, value: Var, derivative: Var, aux: Sequence[Var]) -> Var:
        return TupleVar([TupleVar([value, *aux]) if aux else value, derivative])


def number_of(tr: Tracer, var: Var) -> Any:
    """The number, the scalar or the array that it is, if it is one."""
    is_numeric = isinstance(var, GraphVar) and not isinstance(var.operand.type, ObjectType)
    return var.lower(tr) if is_numeric or getattr(var, "is_numeric", False) else None


def is_float(var: Var, *, complex_too: bool = False) -> bool:
    """Whether it is a float or an array of floats."""
    is_numeric = isinstance(var, GraphVar) or getattr(var, "is_numeric", False)
    return is_numeric and kind_of(var.operand) in ("fc" if complex_too else "f")  # type: ignore[attr-defined]


def described(tr: Tracer, var: Var) -> str:
    if not is_array(x := number_of(tr, var)):
        return f"of type {var.cls.__name__}"
    sizes = ", ".join("n" if (size := tr.g.hint(each)) is None else str(size) for each in x.shape)
    return f"an array of {x.dtype} with shape ({sizes})"


def new_leaf(g: Builder, x: Any) -> Value:
    """Being no input, it has no hint, so nothing that follows from it is moved to the guards."""
    if is_array(x):
        return g.emit(Op.VIEW, [x], x.value.type, ViewAttrs(":" * x.ndim)).value
    kind = x.value.type if isinstance(x, Sym) else type_of(x)
    if isinstance(kind, NumberType):
        return g.emit(Op.PYTHON, [x], kind, PythonAttrs(operator.pos)).value
    return g.emit(Op.UFUNC, [x], kind, UfuncAttrs(np.positive)).value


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


def trace_job(job: Job, args: Sequence[Var], kwargs: dict[str, Var]) -> Invoke:
    given = [job, job.function, TupleVar(job.begin(args)), new_dict(job.tr, kwargs)]
    frame = differentiated_with_aux if job.request.has_aux else differentiated
    return Invoke(OutsideFunction(frame, None), given, whole=True)  # type: ignore[arg-type]


def _traced_job(job: Var) -> Job:
    """A trace that begins after an exit has missed part of the function, and leaves it to CPython to say so."""
    if not isinstance(job, Job):
        raise WouldRaise
    return job


@traces(as_pair)
def _trace_as_pair(tr: Tracer, job: Var, value: Var, /) -> Var:
    job, parts = _traced_job(job), parts_of(tr, value) if issubclass(value.cls, tuple | list) else None
    if parts is None or len(parts) != 2:
        found = described(tr, value) if parts is None else f"of length {len(parts)}"
        raise job.error(f"with has_aux the function must return a pair, but its result is {found}", "return value, aux")
    return TupleVar([*parts.values()])


@traces(as_double)
def _trace_as_double(tr: Tracer, job: Var, value: Var, /) -> Var:
    with (job := _traced_job(job)).naming_the_function():
        return job.normalised(value)


@traces(conclude)
def _trace_conclude(tr: Tracer, job: Var, boxed: Var, double: Var, /) -> Var:
    value, *aux = boxed.parts()
    return _traced_job(job).finish(value, aux, double)


def refusal(reason: str, hint: str, location: Location | None) -> BaseException:
    # The tracer imports this module, and only a gradient needs that package.
    from sot.transforms.autodiff import NotDifferentiable

    return NotDifferentiable(reason, hint, location)
