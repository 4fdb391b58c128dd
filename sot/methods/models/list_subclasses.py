"""An instance of a subclass of `list` is a list to the methods that it inherits."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from sot.methods.models import lookup
from sot.methods.translation import operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import Outcome, Where, model
from sot.methods.translation.values import Inline, Value
from sot.methods.watch import MISSING

_SUBCLASSES = Where(lambda cls: cls is not list and issubclass(cls, list))


def _as_list(callee: Any, names: list[str], b: Builder, items: Value, /, *args: Value) -> Outcome:
    """For a callee that looks these names up in the class, and whose model does not give the list itself."""
    assert items.cls
    if any(b.watch.attribute(items.cls, name) is not vars(list).get(name, MISSING) for name in names):
        return None
    if names:
        lookup.confirm_class(b, items)
    found = operations.modelled(b, callee, [Value(b.boxed(items).register, list), *args])
    # After an exit CPython would run the polyfill, and call what the subclass overrides.
    return None if isinstance(found, Inline) else found


for _name in "append insert pop remove extend reverse clear copy index count sort".split():
    model(getattr(list, _name), _SUBCLASSES)(partial(_as_list, getattr(list, _name), []))
for _callee, _names in (
    (len, "len"),
    (operator.truth, "bool len"),
    (operator.getitem, "getitem"),
    (operator.setitem, "setitem delitem"),
    (operator.delitem, "setitem delitem"),
    (operator.contains, "contains"),
    *((each, "iter len") for each in (iter, list, tuple, sum)),
    (reversed, "reversed"),
):
    model(_callee, _SUBCLASSES)(partial(_as_list, _callee, [f"__{name}__" for name in _names.split()]))
