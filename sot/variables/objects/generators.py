"""Generators, whose frames lie in the heap between their steps."""

from __future__ import annotations

import types
from collections.abc import Hashable, Sequence

from sot.graph.recipes import Recipe
from sot.ops import GraphBreak, WouldRaise
from sot.variables.concrete.objects import spent_generator
from sot.variables.iterators.base import Counted, IteratorVar, is_short
from sot.variables.objects.exceptions import ExceptionVar, TracebackVar
from sot.variables.objects.functions import FunctionVar
from sot.variables.state import limits
from sot.variables.state.base import DONE, Handle, Marker, Outcome, Raised, Structure, Var, expect
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar, options_of
from sot.variables.values.constants import NONE

_NAMES = ("__name__", "__qualname__")
RUNNING = Marker("RUNNING", None)


class Suspended(Structure):
    """The variables, the stack and the handled exception of a frame that has stopped at the instruction `pc`."""

    def __init__(self, pc: int, items: Sequence[Var], protected: bool, started: bool, looping: bool) -> None:
        super().__init__(items)
        self.pc = pc
        #: Whether it stopped inside `try`, `with` or `yield from`, so that closing it may run code.
        self.protected = protected
        self.started = started
        #: Whether it stopped inside a loop.
        self.looping = looping

    def kind(self) -> Hashable:
        return Suspended, self.pc, len(self.items)


class Underway(Suspended):
    """For an exit: a frame in the middle of a step, whose next instruction is `pc`."""


class Finished(Structure):
    """Its one part is what the generator returned."""


class Thrown(Structure):
    """What is sent to a generator for it to raise its one part."""


def _is_long(tr: Tracer, iterator: Var) -> bool:
    left = iterator.remaining(tr) if isinstance(iterator, Counted) and not iterator.unrolls(tr) else 0
    hint = tr.g.hint(left)
    return hint is None or bool(hint > limits.SHORT_SEQUENCE)


class GeneratorVar(Handle):
    cls = types.GeneratorType

    def __init__(self, tr: Tracer, function: FunctionVar) -> None:
        super().__init__()
        self.function = function
        named = not function.code.co_name.startswith("<")
        self.names = {key: tr.settle(function.native_attr(tr, key)).constant(tr) for key in _NAMES if named}

    def initial(self, tr: Tracer) -> Var:
        return Finished([NONE])

    def iterate(self, tr: Tracer) -> Var:
        return self

    def next(self, tr: Tracer) -> Var:
        return self.send(tr, NONE)

    def unrolls(self, tr: Tracer) -> bool:
        """It does if the innermost of its own loops does, and no other is long. Its first step shows which they are."""
        state = tr.read(self)
        if not isinstance(state, Suspended):
            return isinstance(state, Finished)
        inner = [item for item in state.items if isinstance(item, IteratorVar | GeneratorVar) and item is not self]
        if not inner:
            return not state.looping
        return is_short(tr, inner[-1]) and not any(_is_long(tr, outer) for outer in inner[:-1])

    def send(self, tr: Tracer, value: Var) -> Var:
        """The next item or `DONE`, or a union of both."""
        state = tr.read(self).resolve(tr)
        if state is RUNNING:
            raise WouldRaise
        is_early = isinstance(state, Suspended) and not state.started
        if is_early and not isinstance(value, Thrown) and value.cls is not type(None):
            raise Raised(TypeError)
        if isinstance(state, Suspended) and (state.protected or not isinstance(value, Thrown)):
            tr.write(self, RUNNING)
            try:
                return tr.evaluator.run_generator(self, state, value)
            except Raised as raised:
                self._fail(tr, raised)
                raise
        if isinstance(value, Thrown):
            self._fail(tr, thrown := Raised(value.items[0]))
            raise thrown
        tr.write(self, Finished([NONE]))
        return DONE

    def _fail(self, tr: Tracer, raised: Raised) -> None:
        if issubclass(raised.cls, StopIteration):
            raise WouldRaise  # It becomes a RuntimeError.
        tr.write(self, Finished([NONE]))

    def result(self, tr: Tracer) -> Var:
        """What the generator returned, if the last step gave `DONE`."""
        return next(state for state in options_of(tr.read(self)) if isinstance(state, Finished)).items[0]

    def is_due(self, tr: Tracer, contents: Var) -> bool:
        """CPython runs the `finally` blocks of a generator that is dropped, so it must get to drop this one."""
        return any(isinstance(state, Suspended) and state.protected for state in options_of(contents))

    def recipe(self, out: Rebuilder) -> Recipe:
        def of_state(state: Var) -> Recipe:
            if isinstance(state, Suspended):
                return out.tr.evaluator.generator_recipe(out, self, state)
            return out.call(spent_generator)

        return out.by_case(out.contents(self), of_state)

    def fills(self, out: Rebuilder, made: Recipe) -> list[Recipe]:
        return [out.call(setattr, made, *map(out.constant, pair)) for pair in self.names.items()]


def decided(tr: Tracer, item: Var) -> Var:
    """`DONE`, or an item that cannot be."""
    return item.without(tr, DONE) if isinstance(item, UnionVar) else item


def stop(tr: Tracer, iterator: Var) -> Raised:
    """What `next` raises for an iterator that has just given `DONE`."""
    result = iterator.result(tr).resolve(tr) if isinstance(iterator, GeneratorVar) else NONE
    return Raised(StopIteration, [] if result.cls is type(None) else [result])


@traces(types.GeneratorType.send)
def send(tr: Tracer, generator: Var, value: Var, /) -> Var:
    generator = expect(generator, GeneratorVar)
    item = decided(tr, generator.send(tr, value))
    if item is DONE:
        raise stop(tr, generator)
    return item


@traces(types.GeneratorType.throw)
def throw(tr: Tracer, generator: Var, error: Var, *more: Var) -> Var:
    # `contextlib` in Python 3.11 passes the class, the exception and its traceback.
    if len(more) == 2 and isinstance(more[1], TracebackVar) and error.constant(tr) is more[0].cls and _TAKES_THREE:
        error, more = more[0], ()
    if issubclass(error.cls, type) and issubclass(error.constant(tr), BaseException):
        error = tr.call(error).resolve(tr)
    if more or not isinstance(error, ExceptionVar):
        raise GraphBreak("throw() is given something other than one new exception")
    return send(tr, generator, Thrown([error]))


@traces(types.GeneratorType.close)
def close(tr: Tracer, generator: Var, /) -> Outcome:
    generator = expect(generator, GeneratorVar)
    if generator.is_due(tr, tr.read(generator).resolve(tr)):
        return tr.polyfill("close_generator").call(tr, [generator], {})
    if tr.read(generator).resolve(tr) is RUNNING:
        raise WouldRaise
    tr.write(generator, Finished([NONE]))
    return NONE


#: Where this is not so, passing three arguments warns.
_TAKES_THREE = "deprecated" not in (types.GeneratorType.throw.__doc__ or "")
