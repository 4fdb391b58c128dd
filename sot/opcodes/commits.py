"""Commit points inside generators.

CPython cannot resume in the middle of the instruction that asks a generator for an item. But it can repeat that
instruction, with a generator whose first step starts where the trace had got to.
"""

from sot.opcodes.decode import ITERATOR_DEPTH
from sot.opcodes.frames import Frame, Role, State
from sot.opcodes.instructions import Op
from sot.variables import Var, polyfills
from sot.variables.constants import NONE
from sot.variables.generators import Underway
from sot.variables.iterators import EnumerateIterator
from sot.variables.sequences import TupleVar


def asked(frame: Frame) -> Var | None:
    """The iterator whose next item the frame waits for, if its instruction has done nothing but ask."""
    op, operands = frame.instruction.op, frame.operands
    if not operands:
        return None
    if op is Op.FOR_ITER:
        return operands[-ITERATOR_DEPTH]
    if op in (Op.SEND, Op.SEND_AGAIN) and operands[-1] is NONE:
        return operands[-1 - ITERATOR_DEPTH]
    is_next = op is Op.CALL and frame.instruction.arg == (1, ())
    return operands[-1] if is_next and any(getattr(x, "value", None) is next for x in operands[-3:-1]) else None


def _is_repeated(frame: Frame) -> bool:
    """Whether repeating the caller's instruction leads straight back to this frame."""
    iterator = frame.parent and asked(frame.parent)
    if frame.generator:
        return iterator is frame.generator
    return isinstance(iterator, EnumerateIterator) and frame.flow.code is polyfills.enumerate_next.__code__


def can_commit(frame: Frame) -> bool:
    if frame.role is Role.OPAQUE and not frame.generator:
        return False
    for each in frame.outwards():
        if each.instruction.raw is None or each.role is not Role.OPAQUE or not _is_repeated(each):
            return each.instruction.raw is not None and each.role is not Role.OPAQUE
    return False


def resumable(state: State) -> State:
    """The same point in terms that CPython can resume from, for a frame that `can_commit`."""
    frame, heap = state.frame, dict(state.heap)
    while frame.role is Role.OPAQUE:
        assert frame.parent
        if frame.generator:
            heap[frame.generator] = Underway(frame.pc, frame.kept(), protected=False, started=True, looping=False)
        elif isinstance(counter := asked(frame.parent), EnumerateIterator):
            # It has counted the item that is still to come.
            heap[counter] = TupleVar(frame.slots[:2])
        frame = frame.parent.copy()
        frame.stack = list(frame.operands)
    return State(frame, heap, state.commit)
