"""Tells pickle and the tracer about the decorators, which import neither."""

import copyreg

from sot.runtime import jit, pickling, tracing


def _tell_tracer() -> None:
    from sot.runtime import inlining  # noqa: F401 - it fills the table of calls


copyreg.pickle(jit.Jitted, pickling.reduce)
tracing.after_loading.append(_tell_tracer)
