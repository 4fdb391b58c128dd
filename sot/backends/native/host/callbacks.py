"""The Python functions through which native code has NumPy run a node.

Floating-point errors are not reported at once, since a side exit may have CPython repeat the work. They wait in
`pending`, with the *stamp* of the commit point that they follow.
"""

import ast
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from sot.backends import repeats, signal_handlers
from sot.backends.native.host.strictness import ERROR_STATE
from sot.backends.numpy import compile_graph, support
from sot.backends.numpy.expressions import EXPRESSIONS, Writer
from sot.backends.numpy.modules import warning_globals
from sot.graph import ArrayType, Graph, Node, Op, Type, Value
from sot.graph.nodes import CALLS


class Complaint(NamedTuple):
    """A warning that NumPy would give unless the error state ignores it."""

    message: str
    filename: str
    lineno: int
    errors: tuple[tuple[str, str], ...]


#: In order of time, each warning with its first stamp, and the records that native code has made.
Pending: TypeAlias = dict[Complaint | repeats.Shown | bytes, Any]
#: Takes `pending`, the stamp and the values that it reads, and returns a tuple.
Callback: TypeAlias = Callable[..., tuple[Any, ...]]

#: The stamp of what no side exit repeats.
NO_STAMP = -1
#: By thread, what NumPy has logged and is not yet in `pending`.
HEARD: dict[int, list[tuple[str, str | None, int]]] = {}


class _Listener:
    def write(self, text: str) -> None:
        frame = sys._getframe(1)
        ours = frame.f_globals is vars(support) or frame.f_globals.get("heard") is HEARD
        heard = text.removeprefix("Warning: ").rstrip(), None if ours else frame.f_code.co_filename, frame.f_lineno
        HEARD.setdefault(threading.get_ident(), []).append(heard)


with np.errstate(call=_Listener(), all="log", under="ignore"):
    #: The error state under which callbacks are called.
    LISTENING = ERROR_STATE.get()


def complaint(message: str, node: Node) -> Complaint:
    filename, lineno, _ = node.location or ("<sot>", 1, "")
    return Complaint(message, filename, lineno, node.errors)


def collect(pending: Pending, stamp: int = NO_STAMP, node: Node | None = None) -> None:
    """Without a node, it is what finalizers have logged between callbacks."""
    for message, filename, lineno in HEARD.pop(threading.get_ident(), ()):
        found = complaint(message, node) if node else Complaint(message, "<sot>", 1, ())
        if filename:
            found = found._replace(filename=filename, lineno=lineno)
        pending.setdefault(found, stamp)


#: What Python does for native code: NumPy runs a node or a whole graph, or a callback is made.
Work: TypeAlias = Node | Graph | Literal["compiling"]
#: Each is told when that begins, and with None when it has ended.
_timers: list[Callable[[Work | None], None]] = []


@contextmanager
def timing(timer: Callable[[Work | None], None]) -> Iterator[None]:
    """Callbacks look at `HEARD` anyway. An entry that is no thread's has them report, at no cost to other times."""
    HEARD[-id(timer)] = []
    _timers.append(timer)
    try:
        yield
    finally:
        _timers.remove(timer)
        del HEARD[-id(timer)]


def _tell(work: Work | None) -> None:
    for timer in tuple(_timers):
        timer(work)


def _begin(pending: Pending, node: Node) -> None:
    collect(pending)
    _tell(node)


def _end(pending: Pending, stamp: int, node: Node) -> None:
    _tell(None)
    collect(pending, stamp, node)


def reads_of(node: Node) -> list[Value]:
    return list(dict.fromkeys(node.reads()))


class _Writer(Writer):
    def checked(self, expression: str, kind: Type) -> str:
        """Arrays are for native code to check, which takes it far less time."""
        return expression if isinstance(kind, ArrayType) else super().checked(expression, kind)


def for_node(node: Node) -> Callback:
    """Its code claims to be the user's line, so that any other warning names that."""
    w = _Writer()
    w.namespace.update(heard=HEARD, begin=_begin, end=_end, node=node)
    w.namespace.update(clock=repeats.CLOCK, shown_since=repeats.shown_since)
    w.namespace.update(deferred=signal_handlers.deferred, leave_if_overdue=signal_handlers.leave_if_overdue)
    repeats.listen()
    expression = EXPRESSIONS[node.op](w, node)
    if node.op is Op.PYTHON:
        expression = w.checked(expression, node.output.type)
    targets = w.tuple(node.outputs) if node.op in CALLS and node.as_call.unpack else w.all(node.outputs)
    with w.indented(f"def run(pending, stamp, {w.all(reads_of(node))})"):
        if node.op in CALLS:
            w.line("if deferred: leave_if_overdue()")
        w.line("if heard: begin(pending, node)")
        w.line("since = clock[0]")
        with w.indented("try"):
            w.line(f"{targets} = {expression}" if node.outputs else expression)
        with w.indented("finally"):
            w.line("if heard: end(pending, stamp, node)")
            w.line("if clock[0] != since: pending.update(dict.fromkeys(shown_since(since), stamp))")
        w.line(f"return {w.tuple(node.outputs)}")
    filename, lineno, _ = node.location or ("<sot>", 1, "")
    w.namespace.update(warning_globals(filename))
    tree = ast.parse(w.text)
    for part in ast.walk(tree):
        vars(part).update(lineno=lineno, end_lineno=lineno, col_offset=-1, end_col_offset=-1)
    exec(compile(tree, filename, "exec"), w.namespace)
    run: Callback = w.namespace.pop("run")
    return run


def deferred(constants: list[Any], node: Node) -> int:
    """Adds a constant that makes the callback when it is first called, as most never are, and returns its index."""
    # Without the GIL, another thread may have just read what is being replaced, so nothing that was there is freed.
    made: list[Callback] = []
    constants += [partial(_first, constants, len(constants), node, made)] * 2
    return len(constants) - 2


def _first(constants: list[Any], index: int, node: Node, made: list[Callback], *arguments: Any) -> tuple[Any, ...]:
    _tell("compiling")
    try:
        made.append(for_node(node))
    finally:
        _tell(None)
    constants[index] = made[0]
    return made[0](*arguments)


class Exact:
    """Has NumPy run a whole graph, one node at a time."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, *inputs: Any) -> Any:
        self._compiled = self._compiled or compile_graph(self._graph)
        _tell(self._graph)
        try:
            return self._compiled(*inputs)
        finally:
            _tell(None)
