"""Whether the caller's error state or warning filters need floating-point errors exactly where NumPy has them."""

import sys
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

#: Holds NumPy's error state, as an object that never changes.
ERROR_STATE: ContextVar[object] = np._core.umath._extobj_contextvar  # type: ignore[attr-defined]

#: The latest error state, filters and answer, which native code compares with the present ones.
_verdict: list[tuple[object, tuple[Any, ...], bool]] = [(None, (), True)]


def is_lenient(errors: Iterable[tuple[str, str]]) -> bool:
    return all(action == "ignore" or (action == "warn" and kind != "under") for kind, action in errors)


def _may_raise(filters: Iterable[Any]) -> bool:
    for action, message, category, module, lineno in filters:
        if issubclass(RuntimeWarning, category) and (action == "error" or not (message or module or lineno)):
            return bool(action == "error")
    return vars(warnings)["defaultaction"] == "error"  # type: ignore[no-any-return]


def judge() -> bool:
    # Where filters belong to the context, the module's own list tells nothing, so no verdict is kept.
    by_context = getattr(sys.flags, "context_aware_warnings", False)
    filters = tuple(vars(warnings)["_get_filters"]() if by_context else warnings.filters)
    strict = not is_lenient(np.geterr().items()) or _may_raise(filters)  # type: ignore[arg-type]
    if not by_context:
        _verdict[0] = ERROR_STATE.get(), filters, strict
    return strict


#: What `checks.ll` refers to.
SHARED = {
    "error_state": ERROR_STATE,
    "warnings": vars(warnings),
    "filters": "filters",
    "verdict": _verdict,
    "judge": judge,
}
