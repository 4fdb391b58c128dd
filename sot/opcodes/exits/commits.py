"""Commit points inside generators, and inside the functions that these call.

CPython cannot resume in the middle of the instruction that asks a generator for an item. But it can repeat that
instruction, with a generator whose first step starts where the trace had got to. If that is a call, the generator
repeats it too, with a function that starts where the trace had got to.
"""

from sot.graph.recipes import Recipe
from sot.opcodes.decoding.decode import ITERATOR_DEPTH
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.exits.plans import Place
from sot.opcodes.exits.real_frames import remainder
from sot.opcodes.frames import Frame, Role, State
from sot.variables import polyfills
from sot.variables.iterators.base import Parts
from sot.variables.models.builtins.iterators import EnumerateIterator
from sot.variables.models.stdlib.itertools import TeeIterator
from sot.variables.objects.generators import Underway
from sot.variables.state.base import NULL, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.unions import options_of


class _Rest(Var):
    """A function that ignores its arguments, and runs what remains of a frame."""

    def __init__(self, frame: Frame) -> None:
        super().__init__()
        self.frame = frame

    def recipe(self, out: Rebuilder) -> Recipe:
        frame = self.frame
        out.of(frame.handling)  # If it is handling an exception, that is CPython's to raise.
        values = out.list(map(out.of, [*frame.needed_slots(), *frame.stack[::-1]]))
        return out.call(remainder, out.constant(Place(frame.flow, frame.globals, frame.pc)), values)


def asked(frame: Frame) -> Var | None:
    """The iterator whose next item the frame waits for, if its instruction has done nothing but ask."""
    op, operands = frame.instruction.op, frame.operands
    if not operands:
        return None
    if op is Opcode.FOR_ITER:
        return operands[-ITERATOR_DEPTH]
    if op in (Opcode.SEND, Opcode.SEND_AGAIN) and operands[-1].cls is type(None):
        return operands[-1 - ITERATOR_DEPTH]
    is_next = op is Opcode.CALL and frame.instruction.arg == (1, ())
    return operands[-1] if is_next and any(getattr(x, "value", None) is next for x in operands[-3:-1]) else None


def is_called(frame: Frame) -> bool:
    """Whether the frame's result is that of a call in its parent, with nothing more to do."""
    return frame.is_last and frame.parent is not None and frame.parent.instruction.op is Opcode.CALL


def _is_stepped(frame: Frame) -> bool:
    """Whether repeating the parent's instruction leads straight back to this frame."""
    iterator = frame.parent and asked(frame.parent)
    if frame.generator:
        return iterator is frame.generator
    return isinstance(iterator, EnumerateIterator) and frame.flow.code is polyfills.enumerate_next.__code__


def interrupts(frame: Frame) -> bool:
    """Whether it runs in the middle of an instruction that may have more to do with the objects that it has seen."""
    iterator = frame.parent and asked(frame.parent)
    is_step = iterator and not any(isinstance(each, TeeIterator) for each in options_of(iterator))
    return frame.role is Role.WHOLE or (frame.role is Role.OPAQUE and not (is_step or is_called(frame)))


def can_commit(frame: Frame) -> bool:
    if frame.role is Role.OPAQUE and not (frame.generator or is_called(frame)):
        return False
    for each in frame.outwards():
        if each.instruction.raw is None or each.role is not Role.OPAQUE or not (is_called(each) or _is_stepped(each)):
            return each.instruction.raw is not None and each.role is not Role.OPAQUE
    return False


def resumable(state: State) -> State:
    """The same point in terms that CPython can resume from, for a frame that `can_commit`."""
    frame, heap = state.frame, dict(state.heap)
    while frame.role is Role.OPAQUE:
        assert frame.parent
        parent = frame.parent.copy()
        parent.stack = list(parent.operands)
        if frame.generator:
            heap[frame.generator] = Underway(frame.pc, frame.kept(), protected=False, started=True, looping=False)
        elif is_called(frame):
            count, names = parent.instruction.arg
            below = -count - (names is None) - 2
            parent.stack[below + (parent.stack[below] is NULL)] = _Rest(frame)
        elif isinstance(counter := asked(parent), EnumerateIterator):
            # It has counted the item that is still to come.
            heap[counter] = Parts(frame.slots[:2])
        frame = parent
    return State(frame, heap, state.commit)
