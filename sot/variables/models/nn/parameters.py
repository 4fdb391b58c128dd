"""How the search of a layer is traced: what each object holds, with the guards that keep it so."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from sot.graph import BOOL
from sot.graph.guards import Attribute, Item, Source, Test
from sot.nn import members
from sot.nn.layer import keep_as_array
from sot.ops import GraphBreak, WouldRaise
from sot.ops.calls import Behaviour, call
from sot.variables.containers.deques import DequeVar
from sot.variables.containers.dicts import DictVar, class_namespace, new_dict
from sot.variables.containers.identity import is_same
from sot.variables.containers.keys import is_constant_key
from sot.variables.containers.sequences import EMPTY_TUPLE, Appended, ListVar, TupleVar, new_list
from sot.variables.models.stdlib.partials import arguments_of
from sot.variables.objects.functions import CellVar, FunctionVar, OutsideFunction
from sot.variables.objects.instances import native_base
from sot.variables.state import limits
from sot.variables.state.base import NULL, LazyVar, Outcome, Var, expect
from sot.variables.state.lessons import Lesson
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE, TRUE, ConstVar
from sot.variables.values.graph_values import TensorVar
from sot.variables.values.runtime_objects import RuntimeVar


class PassedLogs:
    #: While a gradient asks for a layer's state: the lists that have been passed over as logs.
    sources: list[Source] | None = None


def _is_flat(value: Any, role: members.Role) -> bool:
    """Whether it is a plain instance that a few guards on types describe, which are faster than a search."""
    cls: Any = type(value)
    if role in ("function", "bound") or members.is_ours(cls):
        return True
    is_ordinary = native_base(cls) is object and cls.__getattribute__ is object.__getattribute__
    if role not in ("record", "callable", "object") or not is_ordinary:
        return False
    held = map(members.role_of, map(type, members.attributes_of(value).values()))
    return all(each in (None, "array", "scalar", "tuple") for each in held)


def _role(tr: Tracer, item: Var) -> members.Role | None:
    """What has no role needs a guard on its type alone, and what holds nothing need not be traced."""
    if not isinstance(item, LazyVar) or item.source in tr.by_source:
        item = item.resolve(tr)
        if item.source is None or isinstance(item, ConstVar) or (value := getattr(item, "real", None)) is None:
            return members.role_of(item.cls)
    else:
        value = item.value
    role = members.role_of(type(value))
    if role in ("array", "scalar", "layer") or type(value) in (list, tuple, dict, collections.deque):
        return role
    tr.guard(item.source, Test.TYPE, type(value))
    if role is None:
        if value.__class__ is not type(value) and members.role_of(value.__class__):
            raise GraphBreak(f"a layer holds a {type(value).__name__}, which stands for another object")
        return None
    if _is_flat(value, role) or _is_changed(tr, value) or not members.is_barren(value):
        return role
    tr.guard(item.source, Test.SATISFIES, members.is_barren)
    return None


def _is_changed(tr: Tracer, value: Any) -> bool:
    own = (value, getattr(value, "__dict__", None))
    return any(tr.outside[id(x)][1] in tr.changed for x in own if id(x) in tr.outside)


def _real(tr: Tracer, items: Var) -> Any:
    """The container as it was at entry, unless the trace has done more to it than append numbers."""
    if items.source is None or not isinstance(items, ListVar | DictVar | DequeVar):
        return None
    if items in tr.changed:
        added = tr.read(items) if isinstance(items, ListVar) else None
        if not isinstance(added, Appended) or not _are_numbers(tr, added.items):
            return None
    return items.real


def _are_numbers(tr: Tracer, items: Sequence[Var]) -> bool:
    return all(issubclass(item.resolve(tr).cls, members.NUMBERS) for item in items)


def _is_unwanted_log(tr: Tracer, items: Var, logs: bool) -> bool:
    is_for_gradient = tr.notes(PassedLogs).sources is not None
    return not logs or (is_for_gradient and (Lesson.PARAMETERS, items.source) not in tr.lessons)


def _passes_over(tr: Tracer, items: Var, real: Any, logs: bool) -> bool:
    """Whether a container from outside has nothing to find. A vocabulary is too long to trace, and a log grows."""
    is_long = len(real) > limits.SHORT_SEQUENCE
    may_be_log = items.cls is not dict and (is_long or items.source in tr.varied)
    if may_be_log and _is_unwanted_log(tr, items, logs) and members.is_log(real):
        tr.guard(items.source, Test.SATISFIES, members.is_log)
        if logs and not is_long:
            passed = tr.notes(PassedLogs).sources
            assert passed is not None and items.source
            passed.append(items.source)
            _pin(items)
        return True
    if is_long and items not in tr.changed and members.is_barren(real):
        tr.guard(items.source, Test.SATISFIES, members.is_barren)
        return True
    return False


def _pass_over_at_run_time(tr: Tracer, items: RuntimeVar, logs: bool) -> None:
    real = tr.g.examples.inputs.get(items.operand, [])
    holds = members.is_log if _is_unwanted_log(tr, items, logs) and members.is_log(real) else members.is_barren
    if not holds(real):
        raise GraphBreak("a layer's list of parameters is read or changed as the graph runs", "make it a tuple")
    if items.source and items not in tr.changed:
        tr.guard(items.source, Test.SATISFIES, holds)
    else:
        tr.g.require(call(tr.g, holds, [items.sym(tr)], {}, Behaviour(), [BOOL]))


def _pin(items: Var) -> None:
    """Only what is an input of the graph can be differentiated by."""
    if isinstance(items, ListVar):
        items.pinned = True


def _with_roles(tr: Tracer, items: Var, logs: bool) -> list[tuple[Any, Var, members.Role]]:
    real = _real(tr, items)
    if isinstance(items, RuntimeVar):
        _pass_over_at_run_time(tr, items, logs)
        return []
    if real is not None and _passes_over(tr, items, real, logs):
        return []
    if isinstance(items, DictVar):
        pairs = items.read(tr)
    else:
        if not members.is_barren(list(getattr(items, "real", ()))):
            _pin(items)
        pairs = dict(enumerate(items.read(tr) if isinstance(items, ListVar | DequeVar) else items.parts()))
        if not logs and items.cls is not tuple and _are_numbers(tr, list(pairs.values())):
            return []
    roles = {key: _role(tr, item) for key, item in pairs.items()}
    return [(key, pairs[key].resolve(tr), role) for key, role in roles.items() if role]


class _TracedSearch(members.Search):
    """Its values are trackers."""

    def __init__(self, tr: Tracer, logs: bool, deep: bool) -> None:
        super().__init__(logs, deep)
        self.tr = tr
        self._peers: dict[type, dict[Var, None]] = collections.defaultdict(dict)
        self._classes: dict[type, Var] = {}

    def contents(self, value: Var, role: members.Role) -> Var:
        if value.cls in (dict, list, tuple, collections.deque):
            return value
        if role == "layer" and not members.slots_of(value.cls) and (names := value.instance_dict(self.tr)):
            return names
        function = OutsideFunction(members.contents, None)  # type: ignore[arg-type]
        return self.tr.call(function, [value, ConstVar(role)]).resolve(self.tr)

    def class_attributes(self, layer: Var) -> Var:
        if layer.cls not in self._classes:
            self._classes[layer.cls] = _class_attributes(self.tr, layer.cls)
        return self._classes[layer.cls]

    def with_roles(self, items: Var) -> list[tuple[Any, Var, members.Role]]:
        found = _with_roles(self.tr, items, self.logs)
        if not all(is_constant_key(key) for key, _, _ in found):
            raise GraphBreak("a layer holds a dict that is keyed by objects", "key it by strings or ints")
        return found

    def keys(self, mapping: Var) -> list[Any]:
        return expect(mapping, DictVar).keys(self.tr)

    def class_of(self, value: Var) -> type:
        return value.cls

    def is_among(self, value: Var, others: Iterable[Var]) -> bool:
        return any(is_same(self.tr, value, other) for other in others)

    def identity(self, value: Var) -> Var:
        if value not in (peers := self._peers[value.cls]):
            for other in peers:
                self.tr.guard_distinct(value, other)
            peers[value] = None
        return value

    def has_objects(self, array: Var) -> bool:
        if not isinstance(array, TensorVar):
            raise GraphBreak("a layer holds an array of a subclass, of objects or unaligned", "make it a plain array")
        return False

    def is_updatable(self, array: Var) -> bool:
        kind = expect(array, TensorVar).operand.array
        return kind.dtype.kind in "fc" and kind.writable


def search(tr: Tracer, layer: Var, roles: tuple[members.Role, ...], logs: bool, deep: bool) -> list[members.Member]:
    try:
        return _TracedSearch(tr, logs, deep).run(layer, "layer", roles)
    except members.NamingError:
        raise WouldRaise from None


@traces(members.search)
def _search(tr: Tracer, layer: Var, roles: Var = EMPTY_TUPLE, /, *, logs: Var = TRUE, deep: Var = TRUE) -> Var:
    found = search(tr, layer, roles.constant(tr), logs.constant(tr), deep.constant(tr))
    made: dict[int, Var] = {}
    return TupleVar([_lifted(tr, member, made) for member in found])


def _lifted(tr: Tracer, member: members.Member | None, made: dict[int, Var]) -> Var:
    if member is None:
        return NONE
    if id(member) not in made:
        name, value, role, holder, key = member
        parts = [ConstVar(name), value, ConstVar(role), _lifted(tr, holder, made), tr.lift(key)]
        made[id(member)] = TupleVar(parts, cls=members.Member)
    return made[id(member)]


@traces(members.sublayers)
def _sublayers(tr: Tracer, layer: Var, /) -> Var:
    try:
        found = _TracedSearch(tr, logs=False, deep=True).sublayers(layer)
    except members.NamingError:
        raise WouldRaise from None
    return new_list(tr, [TupleVar([ConstVar(name), value]) for name, value in found])


def notice_read_logs(tr: Tracer, logs: Sequence[Source]) -> None:
    """A list that was taken for a log holds parameters after all if the function has read from it."""
    for source in tr.inputs.values():
        if isinstance(source, Item) and source.base in logs:
            tr.learn(Lesson.PARAMETERS, source.base)


@traces(members.slots_of)
def _slots_of(tr: Tracer, cls: Var, /) -> Var:
    return tr.lift(members.slots_of(cls.constant(tr)))


def _class_attributes(tr: Tracer, cls: type) -> Var:
    tr.mro(cls)
    bases = members.declaring_classes(cls)
    names = {name: item for base in bases for name, item in class_namespace(tr, base).read(tr).items()}
    found = {}
    for name, item in names.items():
        if name.startswith("__"):
            continue
        if isinstance(item, LazyVar):
            tr.guard(item.source, Test.TYPE, kind := type(item.value))
        else:
            kind = item.resolve(tr).cls
        if members.is_class_member(name, kind):
            found[name] = item
    return new_dict(tr, found)


@traces(members.captured)
def _captured(tr: Tracer, function: Var, /) -> Var:
    if not isinstance(function, FunctionVar):
        (wrapped, *args), keywords = arguments_of(tr, functools.partial, function)
        return new_dict(tr, {"__wrapped__": wrapped, "args": TupleVar(args), "keywords": new_dict(tr, keywords)})
    code = function.code
    if function.source:
        tr.guard(Attribute(function.source, "__code__"), Test.IS, code)
    cells = [tr.read(expect(cell.resolve(tr), CellVar)) for cell in function.closure(tr)]
    found = {name: item for name, item in zip(code.co_freevars, cells) if item is not NULL}
    found |= zip(code.co_varnames[: code.co_argcount][::-1], function.attribute(tr, "__defaults__").parts()[::-1])
    if isinstance(defaults := function.attribute(tr, "__kwdefaults__"), DictVar):
        found |= defaults.read(tr)
    if isinstance(names := function.instance_dict(tr), DictVar) and (inner := names.find(tr, "__wrapped__")):
        found["__wrapped__"] = inner
    return new_dict(tr, found)


@traces(keep_as_array)
def _keep_as_array(tr: Tracer, scalar: Var, /) -> Outcome:
    """An exported function updates no parameter."""
    return OutsideFunction(keep_as_array, None).call(tr, [scalar], {}) if not tr.g.is_exported else NONE  # type: ignore[arg-type]
