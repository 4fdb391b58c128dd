"""Whether the caller's error state or warning filters need floating-point errors exactly where NumPy has them."""

import sys
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from sot.backends.native.support.interpreter import FREE_THREADED
from sot.graph import Block, Graph, Node, Op, Slot
from sot.graph.effects import may_warn

#: Holds NumPy's error state, as an object that never changes.
ERROR_STATE: ContextVar[object] = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]

#: The latest error state, filters and answer, which native code compares with the present ones.
_verdict: list[tuple[object, tuple[Any, ...], bool]] = [(None, (), True)]
_latest = _verdict[0]
_BY_CONTEXT = getattr(sys.flags, "context_aware_warnings", False)


def is_lenient(errors: Iterable[tuple[str, str]]) -> bool:
    return all(action == "ignore" or (action == "warn" and kind != "under") for kind, action in errors)


def may_turn_strict(graph: Graph) -> bool:
    """Whether the graph itself may make warnings errors, before something that could give one."""
    changes = (k for k, top in enumerate(graph.body.nodes) if any(map(_may_forbid, Block([], [top]).walk())))
    return (first := next(changes, None)) is not None and any(map(may_warn, Block([], graph.body.nodes[first:]).walk()))


def _may_forbid(node: Node) -> bool:
    fn = node.fn if node.op is Op.CALL else None
    if fn is warnings.catch_warnings.__exit__:
        # It puts back filters that were not the caller's, unless this graph has made it.
        return not (node.inputs and node.inputs[0].node)
    if fn is warnings.simplefilter or fn is warnings.filterwarnings or fn is warnings.catch_warnings:
        action = next(iter(node.as_call.args), node.as_call.kwargs.get("action"))
        position = 2 if fn is warnings.filterwarnings else 1
        category = next(iter(node.as_call.args[position:]), node.as_call.kwargs.get("category"))
        is_other = type(category) is type and not issubclass(RuntimeWarning, category)
        return (action == "error" or isinstance(action, Slot)) and not is_other
    return False


def _may_raise(filters: Iterable[Any]) -> bool:
    for action, message, category, module, lineno in filters:
        if issubclass(RuntimeWarning, category) and (action == "error" or not (message or module or lineno)):
            return bool(action == "error")
    return vars(warnings)["defaultaction"] == "error"  # type: ignore[no-any-return]


def judge() -> bool:
    global _latest
    state, filters = ERROR_STATE.get(), tuple(vars(warnings)["_get_filters"]() if _BY_CONTEXT else warnings.filters)
    verdict = _latest
    if verdict[0] is not state or verdict[1] != filters:
        _latest = verdict = state, filters, not is_lenient(np.geterr().items()) or _may_raise(filters)  # type: ignore[arg-type]
    # Native code reads the module's own list, with no lock. Where that will not do, it never finds a verdict.
    if not (_BY_CONTEXT or FREE_THREADED):
        _verdict[0] = state, filters, verdict[2]
    return verdict[2]


#: What `checks.ll` refers to.
SHARED = {
    "error_state": ERROR_STATE,
    "warnings": vars(warnings),
    "filters": "filters",
    "verdict": _verdict,
    "judge": judge,
}
