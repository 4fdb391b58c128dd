"""The end of a call that has more to it than values: floating-point warnings or an interrupt."""

import contextvars
import struct
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sot.backends import repeats
from sot.backends.native.host import callbacks
from sot.backends.native.host.callbacks import NO_STAMP, Complaint, Pending
from sot.backends.native.host.strictness import ERROR_STATE
from sot.backends.numpy.modules import warning_globals
from sot.backends.numpy.program import will_recur
from sot.backends.signal_handlers import Section, section
from sot.graph import Interrupted, Node, NumberType, Op, Pause, ScalarType, Value
from sot.graph.effects import DIVIDE, INVALID, OVERFLOW
from sot.graph.nodes import CALLS
from sot.graph.segments import segmented

_WORDING = {DIVIDE: "divide by zero", OVERFLOW: "overflow", INVALID: "invalid value"}
_KINDS = {"divide by zero": "divide", "overflow": "over", "invalid value": "invalid"}
_OPERATIONS = {Op.REDUCE: "reduce", Op.SCAN: "accumulate", Op.MATMUL: "matmul", Op.CAST: "cast", Op.SCATTER: "at"}
#: A stamp has this many bits for each of three commit points, the latest lowest. Other exits than side exits have none.
STAMP_BITS = 21
_RECORD = struct.Struct("qqq")


@dataclass
class Site:
    """A place where native code notes floating-point errors."""

    node: Node
    #: The first word of each scalar operand in a record, from which NumPy repeats the node to say what went wrong.
    #: Without them, the record's class is NumPy's bits for the errors.
    words: dict[Value | str, int] | None = None

    @staticmethod
    def certain(node: Node) -> "Site":
        """It needs no operands, whose types would be most of what the disk cache has to keep of a long program."""
        return Site(
            node if node.op in CALLS else Node(node.op, [], [], node.attrs, [], None, node.location, node.errors)
        )

    @cached_property
    def _repeat(self) -> callbacks.Callback:
        return callbacks.for_node(self.node)

    def explain(self, record: bytes, into: Pending) -> None:
        _, bits, stamp = _RECORD.unpack_from(record)
        node = self.node
        if self.words is None:
            for complaint in _complaints(node, bits):
                into.setdefault(complaint, stamp)
        else:
            operands = [_decode(x, record[_RECORD.size + 8 * self.words[x] :]) for x in callbacks.reads_of(node)]
            context = contextvars.copy_context()
            context.run(ERROR_STATE.set, callbacks.LISTENING)
            context.run(self._repeat, into, stamp, *operands)


def _complaints(node: Node, bits: int) -> list[Complaint]:
    name = "reduceat" if segmented(node) else _OPERATIONS.get(node.op) or (node.ufunc or node.as_call.fn).__name__
    name = "scalar " * bool(node.op is Op.UFUNC and node.as_ufunc.operator) + name
    return [callbacks.complaint(f"{text} encountered in {name}", node) for bit, text in _WORDING.items() if bits & bit]


def warn(node: Node, bits: int) -> None:
    """At once, for errors that the node is known to have met."""
    for complaint in _complaints(node, bits):
        _warn(complaint, {**np.geterr(), **dict(complaint.errors)})


def _decode(value: Value, words: bytes) -> Any:
    """Words hold numbers at the greatest width of their kind."""
    assert isinstance(value.type, NumberType | ScalarType)
    cls = value.type.cls if isinstance(value.type, NumberType) else value.type.dtype.type
    wide = {"f": "f8", "c": "c16", "u": "u8"}.get(np.dtype(cls).kind, "i8")
    return cls(np.frombuffer(words, wide, 1).item())


class Reporter:
    def __init__(self) -> None:
        self.sites: list[Site] = []

    def add(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    @section(Section.LEAVING)
    def finish(
        self,
        outcome: tuple[Any, ...],
        pending: Pending,
        stamp: int,
        error: BaseException | None,
        failure: BaseException | None,
    ) -> tuple[Any, ...]:
        """`error` is from a look for signals, and `failure` from a call.

        What happened under the exit's own stamp is not reported, because CPython is about to repeat it.
        """
        callbacks.collect(pending)
        if failure is not None and not will_recur(failure):
            error = failure
        if error is None or isinstance(error, Pause):
            self.give(pending, stamp)
        if error is not None:
            # The frames of a call may hold arrays over memory that has been freed since.
            error = error.with_traceback(None)
            raise Interrupted(outcome, error) if outcome else error
        return outcome

    def give(self, pending: Pending, stamp: int = NO_STAMP) -> tuple[()]:
        """Gives the warnings so far, and forgets them."""
        state = np.geterr()
        complaints: Pending = {}
        repeats.expect(key for key in pending if isinstance(key, repeats.Shown) and _is_repeated(pending[key], stamp))
        for key, first in pending.items():
            if isinstance(key, Complaint):
                complaints.setdefault(key, first)
            elif isinstance(key, repeats.Shown):
                continue
            elif (site := self.sites[_RECORD.unpack_from(key)[0]]).node.errors or "warn" in state.values():
                site.explain(key, complaints)
        pending.clear()
        for key, first in complaints.items():
            if not _is_repeated(first, stamp) and isinstance(key, Complaint):
                _warn(key, {**state, **dict(key.errors)})
        return ()


def _is_repeated(stamp: int, taken: int) -> bool:
    """Whether the exit that is taken goes back to one of the commit points that a warning's stamp names."""
    return (
        any((stamp >> shift ^ taken) % (1 << STAMP_BITS) == 0 for shift in range(0, 63, STAMP_BITS))
        and taken != NO_STAMP
    )


def _warn(complaint: Complaint, state: dict[str, Any]) -> None:
    message, filename, lineno, _ = complaint
    if state[_KINDS[message.partition(" encountered")[0]]] == "warn":
        module = warning_globals(filename)
        warnings.warn_explicit(
            message, RuntimeWarning, filename, lineno, module["__name__"], module["__warningregistry__"]
        )
