"""The tracer complete: with every tracker to choose from, and every model registered."""

from typing import Any

from sot.graph.guards import Source
from sot.variables import polyfills, wrapping
from sot.variables.containers import inner_lists
from sot.variables.containers.dicts import class_namespace
from sot.variables.models import gradients, intrinsics  # noqa: F401 - models register themselves
from sot.variables.models.builtins import classes, dict_methods, functions, iterators, list_methods, text  # noqa: F401
from sot.variables.models.nn import places  # noqa: F401
from sot.variables.models.numpy import (  # noqa: F401
    array_state,
    broadcasts,
    dtype_objects,
    errstate,
    joint_iterators,
    mapped_files,
    sampling,
)
from sot.variables.models.numpy import functions as numpy_functions  # noqa: F401
from sot.variables.models.stdlib import clocks, copying, introspection, itertools, lru_cache, output, partials  # noqa: F401
from sot.variables.models.wrappers import masked_rules, rows
from sot.variables.models.wrappers.libraries import register_imported
from sot.variables.objects import attributes
from sot.variables.objects.functions import OutsideFunction
from sot.variables.state.base import IMMUTABLE_TYPE, Raised, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.tracer import Tracer
from sot.variables.values import boxes, text_items


class PythonTracer(Tracer):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        register_imported()
        lessons = self.lessons
        self.g.needs_whole_text = lambda bits: (Lesson.WHOLE_TEXT, bits) in lessons

    def wrap(self, value: Any, source: Source | None) -> Var:
        if source is None:
            return wrapping.lift(self, value)
        if source not in self.by_source:
            self.by_source[source] = wrapping.wrap(self, value, source)
        return self.by_source[source]

    def lift(self, value: Any) -> Var:
        return wrapping.lift(self, value)

    def polyfill(self, name: str) -> Var:
        return OutsideFunction(getattr(polyfills, name), None)

    def lookup(self, cls: type, name: str, after: type | None = None) -> Var | None:
        order = self.mro(cls)
        for base in order[order.index(after) + 1 :] if after else order:
            if base.__flags__ & IMMUTABLE_TYPE:
                if name in base.__dict__:
                    return wrapping.constant_object(self, base.__dict__[name])
            elif found := class_namespace(self, base).find(self, name):
                return found.resolve(self)
        return None

    def special(self, owner: Var, name: str) -> Var:
        method = self.lookup(owner.cls, name)
        if method is None or method.cls is type(None):
            raise Raised(TypeError)
        return self.settle(attributes.bind(self, method, owner, owner.cls, name)).resolve(self)


def review(tr: Tracer, *, has_breaks: bool) -> None:
    """Checks what only the whole graph shows. Each check may add guards, restart the trace or raise a break."""
    inner_lists.review(tr)
    boxes.review(tr)
    text_items.review(tr)
    joint_iterators.review(tr)
    broadcasts.review(tr)
    dtype_objects.review(tr, has_breaks=has_breaks)
    mapped_files.review(tr)
    rows.review(tr)
    masked_rules.review(tr)
