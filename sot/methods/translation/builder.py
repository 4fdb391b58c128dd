"""A position in the code that is being written, with the frames there. Handlers and models work through it.

A guard that fails goes back to the *checkpoint*, the first instruction after the last visible effect, and CPython
repeats the work from there. So within an instruction, all that may decline must come before its first effect.
"""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from sot.methods.ir import Block, Branch, Exit, Leave, Op, Procedure, Register, Role
from sot.methods.lowlevel import primitives as p
from sot.methods.lowlevel.compiler import literal, llvm_type
from sot.methods.lowlevel.routines import Effect, Fails, Routine
from sot.methods.profiling.probes import MOST_KINDS, Big, Odd, Probe, class_of
from sot.methods.profiling.profiles import DEAD, Blame, Guess, Profile
from sot.methods.support import control, numbers, objects
from sot.methods.translation import plans
from sot.methods.translation.values import NULL, UNBOXED, Contents, Frame, Kind, Number, State, Value
from sot.methods.watch import Watch
from sot.opcodes.exits.real_frames import may_finalize

if TYPE_CHECKING:
    from sot.methods.translation.attempt import Attempt

_SCALARS: dict[str, type] = {"int": int, "CInt": int, "float": float, "bool": bool}
_LEAVES = (int, float, complex, str, bytes)
_OBJECTS = ("Obj", "New", "Taken")


class Builder:
    def __init__(self, attempt: Attempt, procedure: Procedure, block: Block, frame: Frame) -> None:
        self.attempt, self.procedure, self.block = attempt, procedure, block
        self.outer: tuple[Frame, ...] = ()
        self.switch_to(frame)
        #: It is copied on each change, as states share it.
        self.heap: dict[Value, Contents] = {}
        #: Counts iterations, for polls.
        self.trips = self.const(0)
        self.checkpoint: State | None = None
        #: Whether Python code may have run since the watch was last tested.
        self.has_called = False
        self.begin()

    @property
    def watch(self) -> Watch:
        return self.attempt.watch

    @property
    def frame(self) -> Frame:
        return Frame(self.profile, self.pc, tuple(self.slots), tuple(self.stack), self.generator)

    def switch_to(self, frame: Frame) -> None:
        self.profile: Profile = frame.profile
        self.pc, self.slots, self.stack, self.generator = (
            frame.pc,
            list(frame.slots),
            list(frame.stack),
            frame.generator,
        )

    def begin(self, blamed: tuple[Profile, int] | None = None) -> None:
        """At the start of an instruction."""
        self.before = State((*self.outer, self.frame), self.heap)
        self.checkpoint = self.checkpoint or self.before
        #: While one item of the instruction's result is made: the probe of that.
        self.part: Sequence[Probe] = ()
        self.site = blamed or (self.profile, self.pc)
        #: What has since taken the place of values that a model may still hold.
        self.replaced: dict[Value, Value] = {}

    def pop(self, count: int) -> list[Value]:
        popped, self.stack[len(self.stack) - count :] = self.stack[len(self.stack) - count :], []
        return popped

    def forget_dead(self) -> None:
        """Clears the variables that will not be read again."""
        live, keeps = self.profile.flow.live[self.pc], self.profile.keeps_dead
        nothing = self.const(DEAD) if keeps else NULL
        self.slots = [
            value if live >> slot & 1 or (keeps and self._holds_object(value)) else nothing
            for slot, value in enumerate(self.slots)
        ]

    def drop(self, *values: Value) -> None:
        """For those that a frame has let go of. No exit after this holds one that has a finaliser."""
        classes = (cls for each in values if each.register for cls in each.classes)
        if self.profile.keeps_dead and any(cls is types.GeneratorType or may_finalize(cls) for cls in classes):
            self.call(control.after_finalisers)

    def _holds_object(self, value: Value) -> bool:
        kind, fields = self.contents(value)
        if kind:
            return kind.has_identity or any(map(self._holds_object, fields))
        return not (value.is_const or value.is_unboxed or value.cls in _LEAVES)

    # Guesses and exits

    def may_guess(self, guess: Guess) -> bool:
        return (self.site[1], guess) not in self.site[0].refuted

    @property
    def expected(self) -> frozenset[type]:
        """The classes that this instruction's result has been seen to have."""
        return hint_of(self.probe.classes)

    @property
    def probe(self) -> Probe:
        """That of this instruction's result."""
        return (self.part or self.profile.results.get(self.pc) or [Probe()])[0]

    def guard(self, condition: Value, guess: Guess = Guess.MODEL) -> None:
        if condition.const is not True:
            self.call(control.holds, condition, guess=guess)

    def leave(self, guess: Guess) -> None:
        """Ends this path. CPython runs the instruction."""
        self.block.end = Leave(self._exit(Fails.DECLINES), Blame(*self.site, guess))

    def _exit(self, fails: Fails) -> Exit:
        if fails is Fails.RAISES:
            return plans.exit_at(self.before, self.replaced)
        if self.checkpoint is None:
            # This attempt is thrown away, and the next uses no model for the instruction.
            self.attempt.learn(self.site[0].refuted, (self.site[1], Guess.MODEL), must_be_new=True)
        state = self.checkpoint or self.before
        state.exit = state.exit or plans.exit_at(state)
        return state.exit

    def fork(self, condition: Value) -> Builder:
        """A builder for where the condition holds. This one goes on where it does not."""
        other = copy.copy(self)
        other.slots, other.stack, other.replaced = list(self.slots), list(self.stack), dict(self.replaced)
        yes, no = self.attempt.block(self.procedure), self.attempt.block(self.procedure)
        self.block.end = Branch(self.operand(condition, "bool"), yes, no)
        other.block, self.block = yes, no
        return other

    # Calls

    def call(
        self,
        callee: Callable[..., Any],
        *args: Value | int | float,
        cls: type | None = None,
        guess: Guess = Guess.MODEL,
    ) -> Value:
        """Calls a routine, with arguments boxed or unboxed as it needs. `cls` is that of the result, if certain."""
        routine = cast(Routine, callee)
        registers = [self.operand(arg, kind) for arg, kind in zip(args, routine.parameters, strict=True)]
        result = self.emit(routine, registers, routine.result, routine.effect, routine.fails, guess)
        if result:
            result.is_leaf = cls in _LEAVES
        return Value(result, cls or _SCALARS.get(routine.result)) if result else self.const(None)

    def emit(
        self, callee: Routine | Procedure, args: list[Register], gives: str, effect: Effect, fails: Fails, guess: Guess
    ) -> Register | None:
        result = None if gives == "None" else self.attempt.register("i64" if gives == "CInt" else llvm_type(gives))
        if result and gives in ("New", "Obj", "Address"):
            result.is_object = gives != "Address"
            result.parents = [x for each in args for x in ((each,) if each.is_object else each.parents)]
            borrowed = Role.BORROWED if result.parents else Role.PLAIN
            result.role = {"New": Role.OWNED, "Obj": borrowed, "Address": Role.ADDRESS}[gives]
        op = Op(callee, args, result, effect, fails, instruction=self.before)
        if fails is not Fails.NEVER:
            op.exit, op.blame = self._exit(fails), Blame(*self.site, Guess.NOTHING if fails is Fails.RAISES else guess)
        self.block.ops.append(op)
        if effect.is_visible:
            self.checkpoint = None
            self.has_called |= effect is Effect.CALLS
        return result

    def invoke(
        self,
        function: Any,
        args: Sequence[Value],
        kwargs: Mapping[str, Value] | None = None,
        effect: Effect = Effect.CALLS,
        cls: type | None = None,
    ) -> Value:
        """Calls any callable as C code would. One with no visible effect declines where it raises."""
        names, given = tuple(kwargs or ()), [*args, *(kwargs or {}).values()]
        fails = Fails.RAISES if effect.is_visible else Fails.DECLINES
        callee = function if isinstance(function, Value) else self.const(function)
        self.attempt.calls_out += effect is Effect.CALLS
        routine = objects.vectorcall(len(given), effect, fails)
        return self.call(routine, callee, self.const(names) if names else 0, len(names), *given, cls=cls)

    def make(self, function: Callable[..., Any], args: Sequence[Value], cls: type | None = None) -> Value:
        """Calls what makes a new object, and neither changes anything nor runs the user's code."""
        return self.invoke(function, args, None, Effect.ALLOCATES, cls)

    def store(self, slot: Value, value: Value) -> None:
        """The value must have come from `storable`, before the slot was found."""
        if value.box or value.is_const or value.cls not in (int, float, Number) or not value.is_unboxed:
            self.call(objects.slot_store, slot, value)
        elif value.is_int:
            self.call(objects.slot_store_number, slot, value, Value(value.is_int, bool))
        else:
            self.call(objects.slot_store_int if value.cls is int else objects.slot_store_float, slot, value)

    def storable(self, value: Value) -> Value:
        value = self.current(value)
        if value.is_unboxed and value.cls in (int, float, Number) and self.may_guess(Guess.NUMBER):
            self.refuse_nan(value)
            return value
        return self.boxed(value)

    # Boxes

    def const(self, value: Any) -> Value:
        cls = class_of(value)
        if cls in (int, bool) or (cls is float and value == value):
            kind, text = literal(value)
            return Value(Register(text, kind), cls, const=value)
        register = self.attempt.pinned(value)
        if cls is Big or cls is Odd:
            return Value(register, hint=frozenset({cls}), const=value)
        return Value(register, cls, const=value)

    def current(self, value: Value) -> Value:
        while value in self.replaced:
            value = self.replaced[value]
        return value

    def replace(self, old: Value, new: Value) -> Value:
        """Everywhere, as more is known of it from here on."""

        def swapped(values: Iterable[Value]) -> tuple[Value, ...]:
            return tuple([new if each is old else each for each in values])

        self.replaced[old] = new
        self.slots, self.stack = list(swapped(self.slots)), list(swapped(self.stack))
        self.outer = tuple(x._replace(slots=swapped(x.slots), stack=swapped(x.stack)) for x in self.outer)
        if holders := {
            key: Contents(kind, swapped(fields)) for key, (kind, fields) in self.heap.items() if old in fields
        }:
            self.heap = self.heap | holders
        return new

    def operand(self, value: Value | int | float, kind: str) -> Register:
        if not isinstance(value, Value):
            return Register(*literal(float(value) if kind == "float" else value)[::-1])
        value = self.current(value)
        if kind in _OBJECTS:
            value = self.boxed(value)
        elif kind in _SCALARS:
            value = self.converted(value, _SCALARS[kind])
        assert value.register
        return value.register

    def boxed(self, value: Value) -> Value:
        """As a real object. A virtual one is made, and is real from here on."""
        value = self.current(value)
        if value.is_const:
            return Value(self.attempt.pinned(value.const), value.cls, value.hint, value.const)
        if value.register is None:
            kind, fields = self.heap[value]
            return self.replace(value, kind.build(self, *fields))
        if value.register.is_object:
            return value
        assert value.cls
        box = value.box
        if box is None:
            self.refuse_nan(value)
            flag = [Value(value.is_int, bool)] if value.is_int else []
            box = self.call(UNBOXED[value.cls].box, value, *flag, cls=float).register
            self.replace(value, dataclasses.replace(value, box=box))
        return Value(box, None if value.cls is Number else value.cls, value.classes)

    def refuse_nan(self, value: Value) -> None:
        """`in` and `==` of containers can tell a NaN from its copy."""
        if (
            value.register
            and value.register.type == "double"
            and not (value.box or value.is_const)
            and self.may_guess(Guess.NUMBER)
        ):
            self.guard(self.call(p.is_no_nan, value), Guess.NUMBER)

    def unboxed(self, value: Value, guess: Guess = Guess.MODEL) -> Value:
        """For one whose class is certain, and in `UNBOXED`."""
        value = self.current(value)
        if value.is_unboxed:
            return value
        assert value.cls
        made = dataclasses.replace(
            self.call(UNBOXED[value.cls].unbox, value, guess=guess), cls=value.cls, box=value.register
        )
        return self.replace(value, made) if value.cls in (int, bool) else made

    def converted(self, value: Value, cls: type) -> Value:
        """A number in the register of an int, a float or a bool. An int rounds as in `float()`."""
        value = self.unboxed(value)
        assert value.register
        have, wanted = value.register.type, UNBOXED[cls].type
        if have == wanted:
            return value
        if value.is_const:
            return self.const(cls(value.const))
        if value.is_int and cls is int:
            self.guard(Value(value.is_int, bool))
            return self.call(p.float_to_int, value)
        assert have != "double" and cls is not bool, f"a {value.cls} is used as a {cls}"
        whole = self.call(p.bool_to_int, value) if have == "i1" else value
        return whole if cls is int else self.call(p.int_to_float, whole)

    def as_number(self, value: Value, guess: Guess = Guess.MODEL) -> Value:
        """An int, a bool or a float as a `Number`, which is exact."""
        value = self.unboxed(value)
        if value.cls is Number:
            return value
        if value.cls is int and not (value.is_const and abs(value.const) < objects.EXACT):
            self.guard(self.call(numbers.is_exact_int, value), guess)
        flag = self.const(value.cls is not float).register
        return Value(self.converted(value, float).register, Number, is_int=flag)

    def expect(self, value: Value, cls: type, guess: Guess = Guess.OPERAND) -> Value:
        """Guards that it has exactly this class."""
        value = self.current(value)
        if value.cls is cls or (cls is Number and value.cls in (int, float)):
            return value
        if cls is Number:
            number = self.call(objects.unbox_number, value, guess=guess).register
            flag = self.has_class(value, int).register
            return self.replace(value, Value(number, Number, box=self.boxed(value).register, is_int=flag))
        self.guard(self.has_class(value, cls), guess)
        return self.assume(value, cls)

    def has_class(self, value: Value, cls: type) -> Value:
        value = self.current(value)
        if value.is_int and cls in (int, float):
            flag = Value(value.is_int, bool)
            return flag if cls is int else self.call(p.negation, flag)
        if value.cls:
            return self.const(value.cls is cls)
        if cls is type(None):
            return self.call(p.is_same, value, self.const(None))
        return self.call(objects.has_class, value, self.const(cls))

    def assume(self, value: Value, cls: type) -> Value:
        """Where `has_class` is known to hold."""
        value = self.current(value)
        if value.cls is cls:
            return value
        if cls is type(None):
            return self.replace(value, self.const(None))
        if value.is_int:
            register = self.call(p.float_to_int, value).register if cls is int else value.register
            return self.replace(value, Value(register, cls, box=value.box))
        return self.replace(value, Value(value.register, cls, const=value.const))

    def speculate(self, value: Value, hint: frozenset[type]) -> Value:
        """For a new value, which has been seen to have these classes."""
        value = self.current(value)
        if value.is_const or value.register is None or value.is_unboxed:
            return value
        if hint and not value.cls:
            value = self.replace(value, Value(value.register, hint=hint))
        classes = value.classes
        if not self.may_guess(Guess.RESULT) or Big in hint:
            return value
        if classes == {int, float} and self.may_guess(Guess.NUMBER):
            return self.expect(value, Number, Guess.NUMBER)
        if len(classes) != 1 or (cls := next(iter(classes))) is Big:
            return value
        value = self.expect(value, cls, Guess.RESULT)
        if cls not in UNBOXED or (UNBOXED[cls].type == "double" and not self.may_guess(Guess.NUMBER)):
            return value
        made = self.unboxed(value, Guess.RESULT)
        if UNBOXED[cls].type == "double":
            self.guard(self.call(p.is_no_nan, made), Guess.NUMBER)
            self.replace(value, made)
        return made

    # Virtual objects

    def virtual(self, kind: Kind, *fields: Value) -> Value:
        self.update(value := Value(None, kind.cls), kind, *fields)
        return value

    def contents(self, value: Value) -> Contents | tuple[None, tuple[()]]:
        value = self.current(value)
        return self.heap[value] if value.is_virtual else (None, ())

    def update(self, value: Value, kind: Kind, *fields: Value) -> None:
        self.heap = self.heap | {value: Contents(kind, tuple(map(self.current, fields)))}

    def holders(self, target: Value) -> int:
        """How many of the frames' values reach it."""
        frames = (*self.outer, self.frame)
        return sum(self.reaches(each, target) for frame in frames for each in (*frame.slots, *frame.stack))

    def reaches(self, value: Value, target: Value) -> bool:
        """A virtual object must not come to hold itself."""
        return self.current(value) is target or any(self.reaches(each, target) for each in self.contents(value)[1])


def hint_of(classes: set[type]) -> frozenset[type]:
    """`object` among them stands for any other."""
    return frozenset(classes | {object} if len(classes) > MOST_KINDS else classes)
