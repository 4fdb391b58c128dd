"""Rules for `call` nodes: their table, and how a call gets one from a formula or from its decomposition."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from sot.graph import ArrayType, ObjectType, Op, Value
from sot.graph.attrs import ScatterAttrs, ViewAttrs
from sot.graph.effects import kind_of, written
from sot.graph.layout import is_one
from sot.graph.lists import is_list
from sot.graph.nodes import CALLS, LIST_OPS
from sot.graph.printer import name_of
from sot.graph.trees import leaves, map_tree
from sot.intrinsics import printing
from sot.ops import Builder, Sym, apply
from sot.ops.builder import array_type
from sot.ops.calls import Behaviour, call
from sot.ops.decompositions import decompose, is_decomposed
from sot.ops.decompositions.structure import MOVED, STEPWISE
from sot.ops.elementwise import as_array, broadcast, operand, same_size, strong
from sot.ops.parameters import named
from sot.ops.routines import Routine
from sot.ops.signals import Mismatch, Unsupported
from sot.ops.sym import dtype_of, is_array, product, shape_of, unwrap
from sot.ops.undoing import Undoing
from sot.ops.views import Span, view
from sot.transforms.autodiff.custom import CustomRule, PythonCall
from sot.transforms.autodiff.precision import doubled
from sot.transforms.autodiff.reruns import untapped
from sot.transforms.autodiff.rules.custom import call_of_rule, custom, untraced
from sot.transforms.autodiff.rules.memory import add_selected, take_overwritten
from sot.transforms.autodiff.rules.table import F, RuleContext, gradient_of, widened
from sot.transforms.autodiff.zeros import zero_where


class Call(RuleContext):
    """An *argument* is a constant or a value of the forward code, or a list or a tuple of arguments."""

    def __init__(self, step: RuleContext) -> None:
        super().__init__(step.cotangents, step.node)
        function = step.node.fn
        self.function: Any = function.function if isinstance(function, Undoing) else function
        self.args, self.kwargs = step.node.arguments()
        #: The inputs that the rule has not yet accounted for. One that is left over is an error, and not a zero.
        self.open = {x for x in leaves((self.args, self.kwargs)) if isinstance(x, Value) and step.wants(x)}

    def wants(self, operand: Any) -> bool:
        return any(RuleContext.wants(self, x) for x in leaves(operand))

    def value(self, argument: Any) -> Any:
        if any(isinstance(x, Value) and x.type == ObjectType(list) for x in leaves(argument)):
            raise Unsupported
        return map_tree(argument, self.raw)

    def array(self, argument: Any) -> Any:
        """With the constant 1 for each size that is 1 in this call, since the call may have broadcast it."""
        x = as_array(self.g, widened(self.g, operand(self.g, self.value(argument))))
        ones = [isinstance(size, Sym) and self.g.hint(size) == 1 and bool(size == 1) for size in x.shape]
        return x[tuple(slice(1) if one else slice(None) for one in ones)] if any(ones) else x

    def real(self, argument: Any) -> Any:
        """Like `array`, for a formula that does not hold for complex numbers."""
        if (x := self.array(argument)).dtype.kind == "c":
            raise self.missing(f"{name_of(self.function)}() of complex numbers")
        return x

    def result(self, k: int = 0) -> Any:
        return self.primal(self.node.outputs[k])

    def option(self, argument: Any) -> Any:
        """Something that the rule must know now, such as an axis."""
        return map_tree(self.value(argument), self.g.specialise)

    def give(self, argument: Any, ct: Any) -> None:
        """Adds a cotangent, summed over the axes along which the argument was broadcast."""
        if not self.wants(argument):
            return
        if isinstance(argument, Value):
            self.open.discard(argument)
            add_selected(self, argument, self._fitted(as_array(self.g, ct), self.shape(argument)))
        else:
            rank = _rank(argument)
            ct = self.g.ranked(ct, rank)
            ct = np.sum(ct, axis=tuple(range(ct.ndim - rank))) if ct.ndim > rank else ct
            for k, item in enumerate(argument):
                self.give(item, ct if len(argument) == 1 else ct[0 if (ct.shape[0] == 1) is True else k])

    def _fitted(self, ct: Any, shape: Sequence[Any]) -> Any:
        """Unlike a primitive, a call also broadcasts sizes that are 1 only at run time."""
        for axis, size in zip(range(-1, -ct.ndim - 1, -1), reversed(shape)):
            if is_one(ct.shape[axis]):
                continue
            if self.g.hint(size) == 1 and size == 1:
                ct = np.sum(ct, axis=axis, dtype=doubled(ct.dtype), keepdims=True)
            else:
                same_size(self.g, size, ct.shape[axis])
        return ct

    def unless_unused(self, gradient: Any, *cts: Any) -> Any:
        """The gradient by a stack of matrices, with 0 for each whose results are not used, since it may hold NaN."""
        stack = gradient.ndim - 2
        unused = [np.all(ct == 0, axis=tuple(range(stack, ct.ndim))) for ct in cts if ct is not None]
        return zero_where(self.g.ranked(reduce(operator.and_, unused), 0)[..., None, None], gradient)

    def ignore(self, *arguments: Any) -> None:
        """For arguments on which the result depends by steps only."""
        self.open.difference_update(x for x in leaves(arguments) if isinstance(x, Value))

    def run(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        return apply(self.g, function, args, kwargs)


def run_routine(g: Builder, name: str, like: Any, /, **given: Any) -> Any:
    """Calls one of SciPy's routines whose result has the dtype and the shape of `like`."""
    return call(g, Routine(name), [], given, Behaviour(fresh=True), [array_type(like.dtype, like.shape)])


def _rank(argument: Any) -> int:
    if type(argument) in (list, tuple):
        return 1 + _rank(argument[0])
    return argument.type.ndim if isinstance(argument, Value) and isinstance(argument.type, ArrayType) else 0


_COPYING_PADS = ("constant", "edge", "reflect", "symmetric", "wrap")
#: A rule takes the `Call`, the cotangent in the result's shape, and the call's arguments. For several results it
#: gets a list, with None for zero. For a call that only writes, it gets the cotangent of what is written.
CALL_RULES: dict[Any, Callable[..., None]] = {}
#: The same, for all the functions of a compiled module that we do not import.
MODULE_RULES: dict[str, Callable[..., None]] = {}
#: The same, for the list primitives, and by function for calls with a list among their inputs or outputs. These get
#: the cotangent as it is.
LIST_RULES: dict[Any, Callable[..., None]] = {}


def rule_for(*functions: Any, table: dict[Any, Callable[..., None]] = CALL_RULES) -> Callable[[F], F]:
    """A string stands for the NumPy functions that it names."""

    def register(rule: F) -> F:
        for function in (each for x in functions for each in (named(x) if type(x) is str else [x])):
            assert function not in table, f"{function} has two rules"
            table[function] = rule
        return rule

    return register


@gradient_of(*CALLS)
def any_call(s: RuleContext, *cts: Any) -> None:
    if isinstance(s.node.fn, CustomRule):
        return custom(s, s.node.fn, list(cts))
    if s.node.fn is PythonCall.transposed:
        raise untraced(s, s.node.as_call.args[0])
    if isinstance(s.node.fn, PythonCall):
        return call_of_rule(s, s.node.fn, list(cts))
    c, node = Call(s), s.node
    name, targets = (
        f"{name_of(c.function)}()",
        [*dict.fromkeys(x for x in written(node) if isinstance(x.type, ArrayType))],
    )
    if any(is_list(x) and s.wants(x) for x in (*node.inputs, *node.outputs)):
        rule, given = LIST_RULES.get(node.op if node.op in LIST_OPS else c.function), list(cts)
    elif any(isinstance(x.type, ObjectType) for x in (*c.open, *node.outputs)) or len(targets) + bool(cts) != 1:
        raise s.missing(name)
    else:
        rule = _with_out if targets and _out_of(c) else CALL_RULES.get(c.function) or _general_rule(c)
        pairs = [(x, take_overwritten(s, x)) for x in targets] or zip(node.outputs, cts)
        given = [None if ct is None else s.spread(ct, x) for x, ct in pairs]
        if all(ct is None for ct in given):
            return
    if rule is None:
        raise s.missing(name)
    ct = given if node.as_call.unpack else next(iter(given), None)
    try:
        _bound(rule, c, ct, *c.args, **c.kwargs)
    except Mismatch:
        # The call raises before the sweep gets here, and that is the error to show.
        c.g.add(Op.CHECK, [False], [])
        return
    if c.open:
        raise s.missing(f"argument {min(map(node.inputs.index, c.open)) + 1} of {name}")


def _general_rule(c: Call) -> Callable[..., None] | None:
    """Moving elements and rounding need no values from the forward code, as a decomposition would."""
    if rule := MODULE_RULES.get(getattr(c.function, "__module__", "")):
        return rule
    if c.function in MOVED:
        return _by_serial_numbers
    return _by_steps if c.function in STEPWISE else _by_decomposition if is_decomposed(c.node, c.function) else None


def _by_steps(c: Call, ct: Any, /, *args: Any, **kwargs: Any) -> None:
    c.ignore(args, kwargs)


def _by_decomposition(c: Call, ct: Any, /, *args: Any, **kwargs: Any) -> None:
    if type(ct) is list:
        raise Unsupported
    differentiate_as(c, ct, lambda *x, **options: decompose(c.g, c.node, c.function, x, options), args, kwargs)


def _bound(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        raise Unsupported from None
    return function(*args, **kwargs)


# A rule from an equivalent formula.


def differentiate_as(c: Call, ct: Any, formula: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> None:
    """Differentiates a formula that gives what the call does, from operations that have rules."""
    g, marked = c.g, {}

    def mark(x: Any) -> Any:
        if not c.wants(x):
            return c.value(x)
        if x not in marked:
            primal = c.primal(x)
            marked[x] = (
                g.emit(Op.VIEW, [primal], primal.value.type, ViewAttrs(":" * primal.ndim))
                if is_array(primal)
                else np.positive(primal)
            )
        return marked[x]

    args, kwargs = map_tree((tuple(args), dict(kwargs)), mark)
    start = len(g.block.nodes)
    result, roots = _bound(formula, *args, **kwargs), [leaf.value for leaf in marked.values()]
    # The formula may broadcast to the call's result, and have sizes that are only known to be equal when it runs.
    (result, ct), shape = broadcast(g, [strong(g, result), ct])
    seeds = [(unwrap(g.spread(result, shape) if shape else result), ct)]
    for x, gradient in zip(marked, c.plan.pull_back(g, start, roots, seeds, g.side_exit(), steep=c.is_below_steep)):
        c.give(x, gradient)


def same_as(*functions: Any) -> Callable[[F], F]:
    """Registers a formula. It takes the call's arguments, and raises `Unsupported` for those that it does not cover."""

    def register(formula: F) -> F:
        @rule_for(*functions)
        def rule(c: Call, ct: Any, /, *args: Any, **kwargs: Any) -> None:
            def is_data(x: Any) -> bool:
                return type(x) in (list, tuple) and (
                    c.wants(x) or any(kind_of(y) == "f" for y in leaves(x) if y is not None)
                )

            def given(*values: Any, **options: Any) -> Any:
                return _bound(formula, *(operand(c.g, x) if is_data(a) else x for a, x in zip(args, values)), **options)

            differentiate_as(c, ct, given, args, kwargs)

        rule.formula = formula  # type: ignore[attr-defined]
        rule.__doc__ = formula.__doc__
        return formula

    return register


def _out_of(c: Call) -> Any:
    out = c.kwargs.get("out", c.args[c.function.nin :] if isinstance(c.function, np.ufunc) else None)
    return out[0] if type(out) is tuple and out else out


def _with_out(c: Call, ct: Any, /, *args: Any, out: Any = None, **kwargs: Any) -> None:
    """A call with `out` is the call without, and then a write."""
    is_ufunc = isinstance(c.function, np.ufunc)
    mask = kwargs.pop("where", True) if is_ufunc else True
    kwargs.pop("casting", None)
    c.give(_out_of(c), np.where(c.value(mask), 0, ct)) if mask is not True else c.ignore(_out_of(c))

    def formula(*values: Any, **options: Any) -> Any:
        result = c.run(c.function, *values, **options)
        return result if mask is True else np.where(c.value(mask), result, 0)

    differentiate_as(c, ct, formula, args[: c.function.nin] if is_ufunc else args, kwargs)


# A rule for functions that only move elements.


def _by_serial_numbers(c: Call, ct: Any, /, *args: Any, **kwargs: Any) -> None:
    """Called on the elements' serial numbers, such a function says where each element of its result came from."""
    g, parameters, integers = c.g, MOVED[c.function], np.dtype(np.int64)
    spans: list[tuple[Value, Any, list[Any]]] = []
    total: Any = 1

    def numbered(x: Any) -> Any:
        nonlocal total
        if not isinstance(x, Value):
            return 0
        shape = c.shape(x)
        spans.append((x, total, shape))
        first, total = total, total + product(shape)
        numbers = g.reshaped(g.emit(Op.IOTA, [], array_type(integers, [product(shape)])) + first, shape)
        return numbers if isinstance(x.type, ArrayType) else g.scalar(numbers)

    if c.function is np.pad and c.option([*args[2:], kwargs.get("mode", "constant")][0]) not in _COPYING_PADS:
        raise Unsupported
    if c.function is np.pad and kwargs.get("reflect_type", "even") != "even":
        raise Unsupported
    given = {key: x for key, x in (*enumerate(args), *kwargs.items()) if key != "dtype"}
    given = {key: map_tree(x, numbered) if key in parameters else c.value(x) for key, x in given.items()}
    origins = c.run(
        c.function, *(given[k] for k in range(len(args))), **{k: x for k, x in given.items() if type(k) is str}
    )
    origins = given[0] if written(c.node) else origins
    sums = g.zeros(doubled(next(x for x in leaves(ct) if x is not None).dtype), [total])
    for each, origin in zip(ct, origins) if type(ct) is list else [(ct, origins)]:
        if each is not None:
            index = g.converted(g.ranked(origin, 1), integers)
            g.add(Op.SCATTER, [sums, g.converted(each, sums.dtype), index], [], ScatterAttrs(np.add))
    for x, first, shape in spans:
        c.give(x, g.reshaped(view(g, sums, [Span(first, 1, product(shape))]), shape))


# Calls with little to derive.


@rule_for("array asarray asanyarray", untapped)
def conversion(c: Call, ct: Any, x: Any, /, *options: Any, **named_options: Any) -> None:
    """No primitive makes an array of a long nest of numbers."""
    c.give(x, ct)


@rule_for(np.ndarray.view)
def same_view(c: Call, ct: Any, x: Any, /, *options: Any, **named_options: Any) -> None:
    """The lowering stands aside under a gradient."""
    if c.node.output.array.dtype != x.array.dtype:
        raise Unsupported
    c.give(x, ct)


@rule_for(np.ufunc.at)
def unbuffered(c: Call, ct: Any, ufunc: Any, a: Any, indices: Any, b: Any = None, /) -> None:
    """NumPy runs it where each sum is rounded to a narrower dtype, as no primitive does."""
    if ufunc not in (np.add, np.subtract):
        raise c.missing(f"np.{ufunc.__name__}.at()")
    c.give(b, ct[c.value(indices)] * (1 if ufunc is np.add else -1))
    c.give(a, ct)


@rule_for(printing.tap)
def print_tensor(c: Call, ct: Any, x: Any, site: Any, /, **options: Any) -> None:
    if options["phase"] != "forward":
        shown = c.g.converted(c.g.copy(ct) if shape_of(ct) else ct, dtype_of(c.g.wrap(x)))
        call(c.g, printing.tap_gradient, [shown, site], c.value(options), Behaviour(effect=True), [])
    c.give(x, ct)
    c.ignore(options)


@rule_for(np.random.Generator.normal, np.random.RandomState.normal)
def normal(c: Call, ct: Any, generator: Any, /, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> None:
    """A draw is differentiated with its underlying noise held fixed."""
    c.give(loc, ct)
    if c.wants(scale):
        c.give(scale, c.times(ct, _noise(c, ct, c.array(loc), c.array(scale))))


@rule_for(np.random.Generator.uniform, np.random.RandomState.uniform)
def uniform(c: Call, ct: Any, generator: Any, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> None:
    fraction = _noise(c, ct, c.array(low), c.array(high) - c.array(low))
    c.give(low, c.times(ct, 1 - fraction))
    c.give(high, c.times(ct, fraction))


def _noise(c: Call, ct: Any, origin: Any, width: Any) -> Any:
    """What a draw was before it was scaled and shifted."""
    is_lost = (ct != 0) & (np.abs(width) <= 1e-12 * np.abs(origin))
    reason = f"the draw of {name_of(c.function)}() has no width, so its noise cannot be told from it"
    c.g.refuse_if(np.any(is_lost), reason, "draw standard noise, then scale and shift it")
    return (c.result() - origin) / width
