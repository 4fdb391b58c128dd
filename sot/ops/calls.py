"""`call` nodes: what NumPy or Python runs while the graph does. The type of the result is a guess, which it checks."""

import operator
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sot.backends import signal_handlers
from sot.graph import ArrayType, ObjectType, Op, Slot, Type, Value
from sot.graph.attrs import CallAttrs, LiteralAttrs
from sot.graph.constants import spelling
from sot.graph.immutable import immutable
from sot.graph.lists import primitive_for
from sot.graph.printer import name_of
from sot.graph.probes import untyped
from sot.graph.trees import leaves, map_tree
from sot.ops.builder import Builder, array_type
from sot.ops.costs import is_cheap
from sot.ops.parameters import by_name, positional_names
from sot.ops.result_shapes import Rule, Shapes
from sot.ops.result_types import all_conform, sizes_of, type_of_result
from sot.ops.settings import numpy_reads_settings
from sot.ops.signals import GraphBreak, NeedsValue, Unsupported, Untyped, WouldRaise
from sot.ops.silencing import raising
from sot.ops.sketches import class_of_sketch, sketched
from sot.ops.stand_ins import Trial
from sot.ops.sym import MOST_PIECES, OPAQUE, Sym, is_array, unwrap
from sot.ops.undoing import Undoing

_LARGEST_LITERAL = 4096


@immutable()
class Behaviour:
    """What a function does besides returning. Any function may also write to its `out`."""

    #: The parameters whose arguments it changes, by position or by name.
    writes: tuple[int | str, ...] = ()
    #: Whether what it writes depends on what was there, so that doing it twice is not like doing it once.
    updates: bool = False
    #: Whether it is seen outside, as printing is. Such a call is tried on stand-ins only if it `writes`.
    effect: bool = False
    #: Whether it is known to return None.
    void: bool = False
    #: Whether the result never shares memory with an argument.
    fresh: bool = False
    #: Tells from the positional arguments that it does not, for a function that may give a view of others.
    fresh_if: Callable[[Sequence[Any]], bool] | None = None
    #: Whether the sizes of the result depend on the values in the arguments, so that a size of 1 is an accident.
    sized_by_data: bool = False
    #: Whether their dtypes do too, and it takes so long that a wrong guess must not have it run twice.
    typed_by_data: bool = False
    #: Whether constant arguments always give the same result. They do not if it reads a setting or the clock.
    foldable: bool = True
    #: The parameters, besides axes, whose value decides the type or the layout of the result.
    fixed: tuple[str, ...] = ()
    #: The shapes of its results, where they follow from those of its arguments.
    shapes: Rule | None = None


class _Guess(NamedTuple):
    #: The sketch of the result, with a `Slot` for an argument that is written and returned.
    example: Any
    #: For each result, with None for a size that is not known.
    shapes: Shapes = ()
    #: Whether a size of 1 in it may be an accident.
    varies: bool = False
    #: Where a run is to report another type, if it can.
    place: Hashable = None


def call(
    g: Builder,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    behaviour: Behaviour,
    kinds: Sequence[Type] | None = None,
    op: Op = Op.CALL,
    example: Any = None,
) -> Any:
    """Adds the call. Given the `kinds` of its outputs, none or one, or a likely `example`, it needs no stand-ins."""
    inputs: list[Sym] = []
    if behaviour.fresh_if and args and behaviour.fresh_if(args):
        behaviour = replace(behaviour, fresh=True)

    def slot(leaf: Any) -> Any:
        if not isinstance(leaf, Sym):
            return leaf
        inputs.append(leaf)
        return Slot(len(inputs) - 1)

    template = map_tree((tuple(args), dict(kwargs)), slot)
    targets = (
        [] if kinds is not None and not behaviour.writes else _targets(function, template[0], template[1], behaviour)
    )
    for target in targets:
        if not isinstance(target, Slot):
            raise GraphBreak(f"{name_of(function)}() writes to an object that is not an array")
        if is_array(inputs[target.index]) and not inputs[target.index].value.array.writable:
            raise GraphBreak(f"{name_of(function)}() writes to a read-only or self-overlapping array")
    fresh = behaviour.fresh and not any(is_array(inputs[target.index]) for target in targets)
    attrs = CallAttrs(
        function, template[0], template[1], effect=behaviour.effect, writes=tuple(x.index for x in targets), fresh=fresh
    )
    if not behaviour.effect and (risky := [t for t in targets if _is_read_too(g, t.index, inputs, behaviour)]):
        places = [k for k, leaf in enumerate(leaves(template)) if isinstance(leaf, Slot) and leaf in risky]
        attrs = replace(attrs, fn=Undoing(function, places))
    op = primitive_for(attrs, [x.value for x in inputs]) if op is Op.CALL else op
    if kinds is not None or behaviour.void or (behaviour.effect and not targets):
        outputs = g.add(op, [*inputs, *_other_sizes(kinds or [], inputs, ())], kinds or [], attrs).outputs
        return Sym(g, outputs[0]) if outputs else None

    foldable = behaviour.foldable and not inputs and not behaviour.effect
    if foldable and (folded := _fold(g, function, template)) is not None:
        return folded[0]
    shapes = _expected_shapes(g, function, args, kwargs, behaviour)
    guess = _guess(g, function, template, inputs, targets, behaviour, shapes, example)
    return _add_guessed(g, op, function, inputs, attrs, behaviour, guess)


def _add_guessed(
    g: Builder, op: Op, function: Any, inputs: list[Sym], attrs: CallAttrs, behaviour: Behaviour, guess: _Guess
) -> Any:
    example = guess.example
    if example is None and function is operator.getitem:
        # Another item may be something else, so this None is a result to check.
        g.add(op, inputs, [ObjectType(type(None))], attrs)
        return None
    # A list of arrays is taken for a fixed number of results, as from `np.split`.
    arrays = type(example) is list and not behaviour.sized_by_data and {*map(class_of_sketch, example)} == {np.ndarray}
    unpack = type(example) if isinstance(example, tuple) or (arrays and len(example) <= MOST_PIECES) else None
    items = list(example) if unpack else [] if example is None or type(example) is Slot else [example]
    if len(items) > MOST_PIECES:
        raise GraphBreak(f"{name_of(function)}() returns over {MOST_PIECES} results (the limit)", "index one array")
    given = {k: inputs[item.index] for k, item in enumerate(items) if type(item) is Slot}
    items = [g.examples.outline(given[k].value) if k in given else item for k, item in enumerate(items)]
    if any(class_of_sketch(item) in OPAQUE for item in items):
        if any(x.cls is list for x in inputs) and function not in (np.matrix, np.asmatrix):
            raise GraphBreak(f"{name_of(function)}() may return a matrix or a record from a list")
        # A record is a window on its array, even from a function that would copy a number.
        attrs = replace(attrs, fresh=False)
    new: list[Value] = []
    expected = guess.shapes if len(guess.shapes) == len(items) else [None] * len(items)
    typed = partial(type_of_result, function=function, fresh=behaviour.fresh, sized_by_data=behaviour.sized_by_data)
    sketches = [sketched(item) if isinstance(item, np.ndarray) else item for item in items]
    kinds = [typed(item, sizes_of(item, shape, guess.varies, new)) for item, shape in zip(sketches, expected)]
    is_certain = all(getattr(kind, "cls", None) in (bool, str, bytes) for kind in kinds) and not unpack
    probe = None
    if g.guesses and guess.place and not (is_certain or attrs.writes):
        fits = partial(all_conform, list(map(_lasting, kinds)), unpack)
        probe = g.guesses.probe(guess.place, function, fits, is_costly=behaviour.typed_by_data)
    if unpack or probe:
        attrs = replace(attrs, unpack=unpack, probe=probe)
    node = g.add(op, [*inputs, *_other_sizes(kinds, inputs, new)], kinds, attrs)
    g.examples.pending.pop()
    g.examples.values.update(zip(node.outputs, items))
    g.examples.reliable.update(() if behaviour.sized_by_data else new)
    for value in node.outputs:
        if isinstance(value.type, ArrayType):
            g.measure(value, new)
    results = [given.get(k, Sym(g, value)) for k, value in enumerate(node.outputs)]
    if unpack:
        return type(example)(*results) if hasattr(example, "_fields") else type(example)(results)
    return results[0] if results else inputs[example.index] if example else None


def _guess(
    g: Builder,
    function: Any,
    template: Any,
    inputs: list[Sym],
    targets: list[Slot],
    behaviour: Behaviour,
    shapes: Shapes,
    example: Any,
) -> _Guess:
    """From an earlier run if that had to correct a trace, and otherwise from stand-ins."""
    g.examples.catch_up()
    values = [x.value for x in inputs]
    varies = behaviour.sized_by_data or any(_may_make_ones(g, x) for x in inputs)
    if moved := g.examples.move(function, template, values):
        return _Guess(moved[0], (), varies)
    guess = None if example is None else _Guess(example, shapes, varies)
    if guess is None and (trial := g.examples.try_out(function, template, values)):
        _refuse_own_container(function, trial.args, trial.kwargs, trial.result, trial.operands)
        guess = _Guess(_returned(trial, targets), _borne_out(g, function, behaviour, shapes, trial), varies)
    if written := [target for target in targets if issubclass(inputs[target.index].cls, np.ndarray)]:
        # An array that is written cannot be given to a trial. But NumPy returns its `out`.
        is_out = behaviour.updates or by_name(function, *template).get("out") or isinstance(function, np.ufunc)
        if guess is None and (not is_out or len(written) > 1 or getattr(function, "nout", 1) > 1):
            raise WouldRaise
        return guess or _Guess(written[0])
    if g.guesses is None:
        if guess is None:
            raise WouldRaise
        return guess
    if guess is None:
        # A draw has no probe, so what is learned must be right wherever it is used.
        given = [_lasting(x.value.type) if isinstance(n := unwrap(x), Value) else n for x in inputs]
        place = g.place(name_of(function), repr(map_tree(template, spelling)), *given)
    else:
        place = g.place(name_of(function), *((x.dtype, x.ndim) for x in inputs if is_array(x)))
    if place in g.guesses.feedback.seen:
        is_open = any(g.hint(size) is None for x in inputs for size in x.shape)
        example = g.guesses.feedback.seen[place]
        return _Guess(example, _agreeing(g, guess.shapes if guess else shapes, example), varies or is_open, place)
    if guess is None:
        g.add(
            Op.CALL,
            inputs,
            [],
            CallAttrs(untyped, template[0], template[1], fresh=True, probe=g.guesses.trial(place, function)),
        )
        raise Untyped
    return guess._replace(place=place)


def _lasting(kind: Type) -> Type:
    return kind.constant_part if isinstance(kind, ArrayType) else kind


def _returned(trial: Trial, targets: list[Slot]) -> Any:
    written = {id(trial.operands[target.index]): target for target in targets}
    if type(trial.result) is tuple and written:
        return tuple(written.get(id(item)) or trial.sketch(item) for item in trial.result)
    return written.get(id(trial.result)) or trial.sketch(trial.result)


def _shapes_in(result: Any) -> list[tuple[int, ...]]:
    return [getattr(item, "shape", ()) for item in (result if isinstance(result, tuple | list) else [result])]


def _borne_out(g: Builder, function: Any, behaviour: Behaviour, shapes: Shapes, trial: Trial) -> Shapes:
    """The sizes for which the rule is right about the stand-ins."""
    small = _expected_shapes(g, function, trial.args, trial.kwargs, behaviour) if shapes else ()
    if list(map(len, shapes)) != list(map(len, small)):
        return ()
    return [
        [size if m == n else None for size, m, n in zip(*each)] if len(each[1]) == len(each[2]) else ()
        for each in zip(shapes, small, _shapes_in(trial.result))
    ]


def _agreeing(g: Builder, shapes: Shapes, example: Any) -> Shapes:
    """The sizes that a real result had, as far as this call tells."""
    return [
        [size if size is not None and g.examples.of(unwrap(size)) == n else None for size, n in zip(shape, actual)]
        for shape, actual in zip(shapes, _shapes_in(example))
        if len(shape) == len(actual)
    ]


def has_happened(g: Builder, condition: Any, place: Hashable) -> bool:
    """Whether a run has found this `bool` true here. If none has, the caller must go on to check that it is false."""
    if not isinstance(condition, Sym):
        return bool(condition)
    if g.guesses is None or place in g.guesses.feedback.seen:
        return g.guesses is not None
    with g.when(condition.value):
        _sound_alarm(g, place)
    return False


def _sound_alarm(g: Builder, place: Hashable) -> None:
    assert g.guesses
    call(g, bool, [], {}, Behaviour(), [])
    g.amend_call(probe=g.guesses.alarm(place))


def postpone_if_cold(g: Builder) -> None:
    """Ends the arm of a branch on data here, until a run has come this way."""
    is_in_arm = g.block is not g.graph.body and g.may_watch() and g.runs_as_traced
    if is_in_arm and g.guesses and (place := g.place("is reached")) not in g.guesses.feedback.seen:
        _sound_alarm(g, place)
        raise Untyped


def _is_read_too(g: Builder, index: int, inputs: list[Sym], behaviour: Behaviour) -> bool:
    """Whether the call may compute from an array that it writes."""
    arrays = {k: x for k, x in enumerate(inputs) if issubclass(x.cls, np.ndarray)}
    if index not in arrays or behaviour.writes:
        return behaviour.updates and index in arrays
    root, others = g.roots.get(inputs[index].value), [x for k, x in arrays.items() if k != index]
    return any(g.roots.get(x.value) in (root, None) or root is None for x in others)


def _other_sizes(kinds: Sequence[Type], inputs: list[Sym], new: Container[Value]) -> list[Value]:
    """The known sizes of the results. As inputs that no slot names, they last as long as the call does."""
    sizes = (size for kind in kinds if isinstance(kind, ArrayType) for size in kind.shape if isinstance(size, Value))
    return [size for size in dict.fromkeys(sizes) if size not in new and not any(size is unwrap(x) for x in inputs)]


def _may_make_ones(g: Builder, x: Sym) -> bool:
    """Whether a size of 1 in a result could come from what this argument happens to be."""
    if is_array(x):
        sizes = zip(x.value.array.shape, g.examples.sketch(x.value).shape)
        return any(isinstance(size, Value) and n <= 2 for size, n in sizes)
    return issubclass(x.cls, int | float | list | np.number) and isinstance(unwrap(x), Value)


def _targets(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], behaviour: Behaviour) -> list[Any]:
    """The arguments that the call writes to."""
    given = by_name(function, args, kwargs)
    targets = list(args[function.nin :]) if isinstance(function, np.ufunc) else []
    targets += [given.get(name) for name in (*behaviour.writes, "out")]
    in_place = given.get("overwrite_input") or given.get("inplace")
    if in_place or (function is np.nan_to_num and given.get("copy", True) is not True):
        targets.append(given.get(0))
    flat = [x for target in targets for x in (target if type(target) is tuple else [target])]
    return [target for target in flat if target is not None and target is not Ellipsis]


def _expected_shapes(
    g: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], behaviour: Behaviour
) -> Sequence[Any]:
    try:
        return behaviour.shapes(g, by_name(function, args, kwargs)) if behaviour.shapes else ()
    except (Unsupported, NeedsValue):
        return ()


def _refuse_own_container(function: Any, args: Any, kwargs: Any, result: Any, operands: Sequence[Any] = ()) -> None:
    """The call is given copies of the user's containers, so it must not hand one back."""
    copies = (x for x in (*args, *kwargs.values()) if type(x) in (list, dict, slice) or (type(x) is tuple and x))
    if any(result is x for x in copies) and not any(result is x for x in operands) and positional_names(function):
        raise GraphBreak(f"{name_of(function)}() returns the very {type(result).__name__} that it is given")


def _fold(g: Builder, function: Any, template: Any) -> tuple[Any] | None:
    """The result for constant arguments, if it is cheap, lasts, can stand in the graph and gave no warning."""
    args, kwargs = map_tree(template, lambda x: x)
    if not is_cheap(function, args, kwargs):
        return None
    with raising():
        try:
            result = function(*args, **kwargs)
        except Exception as error:  # The run will tell a warning from an error.
            signal_handlers.pass_on(error)
            return None
    _refuse_own_container(function, args, kwargs, result)
    if not g.is_exported and numpy_reads_settings(args, kwargs, result):
        return None
    if type(result) is np.ndarray:
        plain = result.flags.c_contiguous and result.flags.writeable and result.dtype.kind in "biufcSU"
        if not plain or result.size > _LARGEST_LITERAL:
            return None
        return (g.emit(Op.LITERAL, [], array_type(result.dtype, result.shape), LiteralAttrs(result.copy())),)
    immutable = (int, float, complex, str, bytes, type, np.number, np.bool_, np.dtype, np.finfo, np.iinfo, type(None))
    plain = all(isinstance(leaf, immutable) and not isinstance(leaf, np.str_ | np.bytes_) for leaf in leaves(result))
    return (result,) if plain else None
