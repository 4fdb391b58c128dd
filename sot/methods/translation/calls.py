"""Calls: finds the callee, and for a Python function binds the arguments and inlines it or calls its procedure."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from sot.methods import polyfills
from sot.methods.ir import Procedure, Role
from sot.methods.lowlevel import primitives as p
from sot.methods.lowlevel.routines import Effect, Fails
from sot.methods.polyfills import consumers
from sot.methods.profiling.probes import Target
from sot.methods.profiling.profiles import Guess, Profile
from sot.methods.support import control as support
from sot.methods.support import layout
from sot.methods.translation import control, generic, kinds, merging, operations
from sot.methods.translation.attempt import Attempt
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import MODELS, Outcome, model
from sot.methods.translation.values import NULL, Frame, Inline, Value
from sot.methods.watch import MISSING
from sot.opcodes.decoding.instructions import Opcode

#: A function is inlined at every call if it has this few instructions, and otherwise until its copies have this many.
_SMALL, _COPIES = 48, 360
#: In a large unit, one is inlined at every call only if it has this few.
_TINY = 16
_MOST_FRAMES, _MOST_TARGETS, _MOST_WRAPPERS = 12, 4, 3
_KEPT_CONSTANT = (type, types.FunctionType, types.BuiltinFunctionType, types.CellType)


class Callee(NamedTuple):
    function: Value
    profile: Profile
    #: Each gives None where it cannot be known.
    default: Callable[[int], Value | None]
    keyword_default: Callable[[str], Value | None]
    cells: Callable[[], Sequence[Value]]


def perform(
    b: Builder, callee: Any, *args: Value, then: Callable[[Builder, Any], Value | Inline] | None = None
) -> None:
    """Ends an instruction that is a call of this callable. `then` makes its result of the call's outcome."""
    for arm, outcome in operations.outcomes(b, callee, args, {}):
        deliver(arm, then(arm, outcome) if then else outcome)


def deliver(b: Builder, outcome: Value | Inline) -> None:
    if isinstance(outcome, Value):
        control.proceed(b, outcome)
        return
    if outcome.then and not isinstance(outcome.function.const, polyfills.Departure):
        # Frames that wait for the result are ordinary ones to the callee.
        continuations = [_awaiting(b, polyfill, args) for polyfill, args in outcome.then[::-1]]
        callee = _known(b, b.current(outcome.function))
        given = callee and _bind(b, callee, outcome.args, outcome.kwargs)
        if callee and given is not None and _inlines(b, callee.profile, given):
            control.push_frame(b, control.first_frame(callee.profile, given), continuations)
            return
        if callee and given is not None:
            # A procedure's result goes to an instruction, so one more frame makes the call.
            values = b.virtual(kinds.Tuple(), *outcome.args, *outcome.kwargs.values())
            caller = _awaiting(b, polyfills.relay, [values, b.const(tuple(outcome.kwargs))])
            slots = (outcome.function, *caller.slots[1:])
            control.push_frame(b, caller._replace(slots=slots, awaits=False), continuations)
            return
        result = generic.call(b, outcome.function, outcome.args, outcome.kwargs)
        *waiting, first = continuations
        control.push_frame(b, first._replace(slots=(result, *first.slots[1:]), awaits=False), waiting)
        return
    call(b, outcome.function, outcome.args, outcome.kwargs)


@model(polyfills.apply)
def _apply(b: Builder, function: Value, values: Value, names: Value) -> Inline | None:
    if (items := items_of(b, values)) is None or not names.is_const:
        return None
    count = len(items) - len(names.const)
    return Inline(function, list(items[:count]), dict(zip(names.const, items[count:])))


def _awaiting(b: Builder, polyfill: Callable[..., Any], args: Sequence[Value]) -> Frame:
    return frame_of(b.attempt, polyfill, [NULL, *args])._replace(awaits=True)


def frame_of(attempt: Attempt, polyfill: Callable[..., Any], args: Sequence[Value]) -> Frame:
    profile = attempt.program.followed(polyfill.__code__, polyfill.__globals__)
    assert profile
    return control.first_frame(profile, args)


def call(b: Builder, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> None:
    """Ends an instruction with a call of any value."""
    function = b.current(function)
    if function.is_const and (other := b.attempt.program.substitute(function.const)) is not function.const:
        function = b.const(other)
    kind, fields = b.contents(function)
    real = function.const
    if isinstance(real, polyfills.Departure):
        _depart(b, Guess[real.guess])
    elif isinstance(kind, kinds.Method):
        call(b, b.const(kind.function), [*fields, *args], kwargs)
    elif type(real) is types.MethodType:
        call(b, b.const(real.__func__), [b.const(real.__self__), *args], kwargs)
    elif function.is_const and (target := Target.of(real)).owner and target.callee and id(real) not in MODELS:
        call(b, b.const(target.callee), [b.const(real.__self__), *args], kwargs)
    elif type(real) is types.FunctionType or isinstance(kind, kinds.Function):
        if function.is_const and (outcome := operations.modelled(b, real, args, kwargs)):
            deliver(b, outcome)
        else:
            _call_python(b, function, _known(b, function), args, kwargs)
    elif function.is_const and id(real) not in MODELS and (outcome := _instance_call(b, function, args, kwargs)):
        deliver(b, outcome)
    elif function.is_const:
        for arm, outcome in operations.outcomes(b, real, args, kwargs):
            deliver(arm, outcome)
    else:
        _call_unknown(b, function, args, kwargs)


def _instance_call(b: Builder, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Outcome:
    return operations.modelled(b, generic.CALL, [function, *args], kwargs)


def _depart(b: Builder, guess: Guess) -> None:
    if b.may_guess(guess):
        b.leave(guess)
    else:
        control.proceed(b, b.const(None))


def _known(b: Builder, function: Value) -> Callee | None:
    kind, fields = b.contents(function)
    if isinstance(kind, kinds.Function):
        profile = b.attempt.program.followed(kind.code, kind.namespace)
        defaults = items_of(b, fields[0]) or ()
        cells = () if fields[3].const is None else items_of(b, fields[3])
        if profile is None or cells is None:
            return None
        return Callee(
            function, profile, lambda k: defaults[-k] if k <= len(defaults) else None, lambda name: None, lambda: cells
        )
    real = function.const
    if type(real) is not types.FunctionType or not (
        profile := b.attempt.program.followed(real.__code__, real.__globals__)
    ):
        return None
    if not profile.is_ours:
        b.watch.code_of(real)

    def default(k: int) -> Value | None:
        values = b.watch.field(real, layout.FUNCTION_DEFAULTS) or ()
        return b.const(values[-k]) if k <= len(values) else None

    def keyword_default(name: str) -> Value | None:
        values = b.watch.field(real, layout.FUNCTION_DEFAULTS + 8)
        return None if not values or (value := b.watch.item(values, name)) is MISSING else b.const(value)

    return Callee(function, profile, default, keyword_default, lambda: [b.const(x) for x in real.__closure__ or ()])


def items_of(b: Builder, value: Value) -> Sequence[Value] | None:
    """Those of a tuple that is virtual or constant."""
    kind, fields = b.contents(value)
    if isinstance(kind, kinds.Tuple):
        return fields
    return [b.const(each) for each in value.const] if type(value.const) is tuple else None


def _call_unknown(b: Builder, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> None:
    """Tests for each callee that the call has had."""
    probe = b.profile.calls.get(b.pc)
    is_open = b.may_guess(Guess.OPERAND) and not function.is_virtual and partial not in function.classes
    targets = list(probe.targets.values()) if probe is not None and is_open else []
    if not 0 < len(targets) <= _MOST_TARGETS or not all(each.callee for each in targets):
        for arm in operations.cases(b, generic.CALL, [function, *args], kwargs):
            deliver(arm, _instance_call(arm, function, args, kwargs) or generic.call(arm, function, args, kwargs))
        return
    for target in targets:
        test = _is_target(b, function, target)
        if target is targets[-1]:
            b.guard(test, Guess.OPERAND)
        _call_target(b if target is targets[-1] else b.fork(test), function, target, args, kwargs)


def _is_target(b: Builder, function: Value, target: Target) -> Value:
    if target.globals is not None:
        return b.call(
            support.is_function, function, b.const(target.callee), b.const(target.globals), bool(target.owner)
        )
    if target.owner:
        return b.call(support.is_built_in_method, function, b.const(target.callee))
    return b.call(p.is_same, function, b.const(target.callee))


def _call_target(
    b: Builder, function: Value, target: Target, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> None:
    if target.owner:
        is_built_in = target.globals is None
        owner = b.call(support.field, function, layout.RECEIVER if is_built_in else layout.METHOD_SELF)
        args = [Value(owner.register, hint=frozenset({target.owner})), *args]
        function = b.const(target.callee) if is_built_in else b.call(support.field, function, layout.METHOD_FUNCTION)
    if target.globals is None:
        call(b, b.const(target.callee), args, kwargs)
        return
    profile = b.attempt.program.followed(target.callee, target.globals)

    def default(k: int) -> Value:
        return b.call(support.default_of, function, k)

    cells = partial(cells_of, b, function, target.callee)
    _call_python(
        b, function, Callee(function, profile, default, lambda name: None, cells) if profile else None, args, kwargs
    )


def cells_of(b: Builder, function: Value, code: types.CodeType) -> list[Value]:
    closure = b.call(support.field, function, layout.FUNCTION_CLOSURE)
    places = range(layout.TUPLE_ITEMS, layout.TUPLE_ITEMS + 8 * len(code.co_freevars), 8)
    return [b.call(support.field, closure, offset, cls=types.CellType) for offset in places]


def _bind(b: Builder, callee: Callee, args: Sequence[Value], kwargs: Mapping[str, Value]) -> list[Value] | None:
    """The values of the parameters and then the cells. None if CPython must bind them, or refuse to."""
    code = callee.profile.flow.code
    count, is_variadic = code.co_argcount, bool(code.co_flags & inspect.CO_VARARGS)
    names = code.co_varnames[: count + code.co_kwonlyargcount]
    open_names = names[max(min(len(args), count), code.co_posonlyargcount) :]
    others = {name: value for name, value in kwargs.items() if name not in open_names}
    takes_others = bool(code.co_flags & inspect.CO_VARKEYWORDS)
    if (len(args) > count and not is_variadic) or (others and not takes_others) or others.keys() & set(names):
        return None
    given = list(args[:count])
    for k in range(len(given), len(names)):
        value = kwargs.get(names[k]) or (callee.default(count - k) if k < count else callee.keyword_default(names[k]))
        if value is None:
            return None
        given.append(value)
    if is_variadic:
        given.append(b.virtual(kinds.Tuple(), *args[count:]))
    if takes_others:
        given.append(b.virtual(kinds.Keywords(tuple(others)), *others.values()))
    return [*given, *callee.cells()]


def _call_python(
    b: Builder, function: Value, callee: Callee | None, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> None:
    given = _bind(b, callee, args, kwargs) if callee and b.may_guess(Guess.MODEL) else None
    if callee is None or given is None:
        control.proceed(b, generic.call(b, function, args, kwargs))
    elif (profile := callee.profile).flow.is_generator:
        code = profile.flow.code
        is_plain = len(given) == code.co_argcount + len(code.co_freevars)
        is_delegated = any(each.op is Opcode.SEND for each in b.profile.flow.instructions[b.pc + 3 : b.pc + 4])
        is_served = profile not in b.attempt.lessons.real and (is_delegated or profile not in _active(b))
        if is_plain and is_served and kinds.can_be_virtual(profile):
            if any(each.op is Opcode.GET_ITER for each in kinds.prologue_of(profile)):
                given[0] = operations.apply(b, iter, given[0])
            control.proceed(b, b.virtual(kinds.Unstarted(profile), function, *given))
        else:
            control.proceed(b, generic.call(b, function, args, kwargs))
    elif profile in b.attempt.lessons.cold and len(profile.flow.instructions) > _TINY:
        control.proceed(b, generic.through_site(b, function, args, kwargs))
    elif _inlines(b, profile, given):
        control.push_frame(b, control.first_frame(profile, given))
    else:
        call_procedure(b, profile, given)


def _active(b: Builder) -> list[Profile]:
    return [*(frame.profile for frame in b.outer), b.profile]


def _inlines(b: Builder, profile: Profile, given: Sequence[Value]) -> bool:
    attempt, size = b.attempt, len(profile.flow.instructions)
    if profile.flow.is_generator:
        return False
    if profile.is_ours:
        return True
    # The wrappers of one decorator share their code. A recursion through one is cut at the function inside.
    is_wrapper = profile.flow.code.co_freevars and profile.layouts and size <= _SMALL
    if _active(b).count(profile) >= (_MOST_WRAPPERS if is_wrapper else 1):
        attempt.learn(attempt.lessons.apart, profile)
    if profile in attempt.lessons.apart or sum(not x.profile.is_ours for x in b.outer) >= _MOST_FRAMES:
        return False
    if attempt.lessons.is_frugal and (size > _SMALL or attempt.inlined[profile] > _COPIES) and size > _TINY:
        return False
    saves_objects = any(value.is_virtual and b.heap[value].kind.has_identity for value in map(b.current, given))
    if size > _SMALL and attempt.inlined[profile] and attempt.inlined[profile] + size > _COPIES * (1 + saves_objects):
        return False
    attempt.inlined[profile] += size
    return True


def call_procedure(b: Builder, profile: Profile, given: Sequence[Value]) -> None:
    """That of a generator takes a list and the fields of an unstarted one, and drains the generator into the list."""
    attempt = b.attempt
    given = [b.boxed(each) if b.current(each).is_virtual else each for each in given]
    forms = [merging.form_of(b.current(each)) for each in given]
    mixes = (0, Guess.NUMBER) not in profile.refuted and b.may_guess(Guess.NUMBER)
    known = attempt.lessons.signatures.get(profile, forms)
    forms = attempt.lessons.signatures[profile] = [
        merging.joined(*pair, mixes_numbers=mixes) for pair in zip(known, forms)
    ]
    attempt.has_learned |= profile in attempt.procedures and forms != known
    _note_constants(attempt, profile, given)
    procedure = attempt.procedures.get(profile) or _begin(attempt, profile)
    values = [merging.passed(b, each, form) for each, form in zip(given, forms)]
    registers = [each for value in values for each in merging.registers_of(value)]
    outcome = Value(b.emit(procedure, registers, "Pair", Effect.MUTATES, Fails.NEVER, Guess.NOTHING))
    status = b.call(p.status_of, outcome)
    left = b.fork(b.call(p.unequal, status, support.Status.RETURNED.value))
    left.call(support.has_not_raised, left.call(p.unequal, status, support.Status.RAISED.value))
    control.leave_after(left, left.call(p.object_in, outcome))
    if procedure.returns is None:
        control.proceed(b, b.call(p.object_in, outcome))
    else:
        bits = b.call(p.bits_in, outcome)
        control.proceed(b, b.call(p.from_bits, bits) if procedure.returns is float else bits)


def _note_constants(attempt: Attempt, profile: Profile, given: Sequence[Value]) -> None:
    """A procedure knows the classes, functions and cells that all its callers pass."""
    passed = {k: each.const for k, each in enumerate(given) if issubclass(type(each.const), _KEPT_CONSTANT)}
    known = attempt.lessons.constants.get(profile, passed)
    shared = attempt.lessons.constants[profile] = {k: each for k, each in known.items() if passed.get(k) is each}
    attempt.has_learned |= len(shared) < len(known)


def _begin(attempt: Attempt, profile: Profile) -> Procedure:
    classes = profile.returned.classes
    is_sure = classes in ({int}, {float}) and not any(guess is Guess.RETURN for _, guess in profile.refuted)
    procedure = Procedure(f"function{len(attempt.procedures)}", next(iter(classes)) if is_sure else None)
    attempt.procedures[profile], block = procedure, attempt.block(procedure)
    given = [merging.parameter(attempt, form, Role.PLAIN) for form in attempt.lessons.signatures[profile]]
    block.parameters = [each for value in given for each in merging.registers_of(value)]
    if profile.flow.is_generator:
        b = Builder(attempt, procedure, block, frame_of(attempt, consumers.extended, [NULL, NULL]))
        b.slots[:2] = given[0], b.virtual(kinds.Unstarted(profile), *given[1:])
        b.checkpoint = None
        b.begin((profile, 0))
    else:
        b = Builder(attempt, procedure, block, control.first_frame(profile, given))
    for k, each in attempt.lessons.constants[profile].items():
        b.replace(given[k], b.const(each))
    b.guard(b.call(support.is_below_limit), Guess.DEPTH)
    b.guard(b.call(support.has_stack), Guess.STACK)
    control.poll(b, b.call(support.count_call))
    control.go_to(b, 0)
    return procedure
