"""Copies named values into a layer's parameters, all at once or not at all."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from sot.nn import files, moves
from sot.nn.members import CONTAINERS, STATE, Member, contents, is_log, replace, role_of, search
from sot.nn.ties import Array, neighbours, owners_of
from sot.places import is_on_device, on_device, to_host, twin_of

_PROBLEMS_SHOWN = 10
#: What a layer may have where the one that was saved had a NumPy scalar.
_PLACEHOLDERS = (type(None), int, float, complex, np.number, np.bool_)
_ABSENT = object()


def assign(layer: Any, state: Mapping[str, Any], strict: bool, failure: str, format: int | None = None) -> None:
    """Copies `state` into the layer, or raises a `ValueError` that begins with `failure`.

    `format` is that of the file, if `save` wrote one.
    """
    if not isinstance(state, Mapping):
        raise TypeError(f"{failure}: expected a mapping from names to arrays, not a {type(state).__name__}")
    members = _members(layer, state)
    parameters = layer.state_dict()
    places = _places(members, parameters)
    state = {name: to_host(value) for name, value in state.items()}
    if not (there := [x for x in parameters.values() if is_on_device(x)]):
        _assign(layer, members, parameters, places, state, strict, failure, format)
        return
    with on_device().on_host(there):
        twins = {name: twin_of(x) for name, x in parameters.items()}
        _assign(layer, members, twins, places, state, strict, failure, format)


def _assign(
    layer: Any,
    members: list[Member],
    parameters: Mapping[str, Any],
    places: Mapping[str, Member],
    state: Mapping[str, Any],
    strict: bool,
    failure: str,
    format: int | None,
) -> None:
    # A scalar cannot be written, so a new array stands in until all is well.
    targets = {name: x if isinstance(x, np.ndarray) else np.array(x) for name, x in parameters.items()}
    owners = dict(zip(targets, (list(targets)[k] for k in owners_of(list(targets.values())))))
    given = {name: _as_array(state[name]) for name in targets if name in state}
    spare = {name: _vacancy(members, name, state[name]) for name in state if name not in targets}
    if format == 1:
        places_to_untie = _untied_in_file(targets, owners, given, places)
        targets |= {name: targets[name].copy() for name in places_to_untie}
    problems = [f"{name!r} {why}" for name, value in given.items() if (why := _misfit(targets[name], value))]
    problems += [
        f"{name!r} is a NumPy scalar that state_dict() made, and cannot be set"
        for name in given
        if targets[name] is not parameters[name] and name not in places
    ]
    # Other libraries store a shared parameter under only one of its names.
    covered = {owners[name] for name in given if targets[name].size >= targets[owners[name]].size}
    absent = [name for name in targets if name not in given and owners[name] not in covered]
    if strict:
        problems += [f"{name!r} is missing" for name in absent if _is_required(places.get(name), format)]
        problems += [f"{name!r} is not a parameter" for name, vacancy in spare.items() if vacancy is None]
    if not problems:
        # Copies, since the values may be the parameters themselves under other names.
        problems = _store(targets, {name: value.astype(targets[name].dtype) for name, value in given.items()})
    if problems:
        more = [f"and {len(problems) - _PROBLEMS_SHOWN} more"] * (len(problems) > _PROBLEMS_SHOWN)
        raise ValueError(f"{failure}: {'; '.join(problems[:_PROBLEMS_SHOWN] + more)}")
    for name in given:
        if (value := targets[name]) is not parameters[name]:
            if is_on_device(places[name].value):
                (value,) = moves.moved([value], "cuda")
            replace(places[name].holder, places[name].key, value[()] if places[name].role == "scalar" else value)
    _fill({name: vacancy for name, vacancy in spare.items() if vacancy}, state)
    if strict and absent and format == 1:
        message = "%s keeps its own values of %s, which a file of format 1 does not hold"
        logging.getLogger("sot").warning(message, type(layer).__name__, ", ".join(absent))


def _members(layer: Any, state: Mapping[str, Any]) -> list[Member]:
    """This first makes the cached properties that the state has values for."""
    named = {part for name in state for part in str(name).split(".")}
    while True:
        members, pending = search(layer), []
        for prefix, value, role, _, _ in members:
            for key in named if role == "layer" else ():
                if isinstance(getattr(type(value), key, None), functools.cached_property) and key not in vars(value):
                    path = f"{prefix}.{key}.".lstrip(".")
                    pending += [(value, key)] * any(f"{name}.".startswith(path) for name in state)
        if not pending:
            return members
        for value, key in pending:
            vars(value)[key] = getattr(value, key)


def _places(members: list[Member], parameters: Mapping[str, Any]) -> dict[str, Member]:
    """Where each parameter lies. A subclass's `state_dict` may give it another name."""
    named = {member.name: member for member in members if member.role in STATE}
    by_identity = {id(member.value): member for member in named.values()}
    found = {name: named[name] for name, x in parameters.items() if name in named and named[name].value is x}
    return {name: by_identity[id(x)] for name, x in parameters.items() if id(x) in by_identity} | found


def _as_array(value: Any) -> Array:
    array = np.asarray(value)
    return array.astype(np.float32) if files.is_narrow(array.dtype) else array


def _is_required(member: Member | None, format: int | None) -> bool:
    """Whether every state of this kind has the parameter. A scalar may have been a Python number, or yet to come."""
    if member is None or member.holder is None:
        return True
    if member.role == "scalar":
        in_log = member.holder.role == "sequence" and is_log(member.holder.value)
        return format == files.FORMAT and member.value.dtype.kind in "fc" and not in_log
    return format != 1 or (member.value.ndim > 0 and _is_in_format_1(member))


def _is_in_format_1(member: Member) -> bool:
    """That has what lies in the `__dict__` of layers, and in lists, tuples and dicts."""
    while holder := member.holder:
        if holder.role == "layer":
            is_plain = member.key in vars(holder.value)
        else:
            is_plain = isinstance(holder.value, (list, tuple, dict)) and holder.role == role_of(type(holder.value))
        if not is_plain:
            return False
        member = holder
    return True


def _untied_in_file(
    targets: Mapping[str, Array], owners: Mapping[str, str], given: Mapping[str, Array], places: Mapping[str, Member]
) -> list[str]:
    """The views that the file gives values of their own. A copy of a model that saved format 1 had no tied views."""
    views = [name for name in given if targets[name] is not targets[owners[name]] and owners[name] in given]
    pairs = [{name: targets[name] for name in (owners[view], view)} for view in views if view in places]
    fitting = [pair for pair in pairs if not any(_misfit(x, given[name]) for name, x in pair.items())]
    values = [{name: given[name].astype(x.dtype) for name, x in pair.items()} for pair in fitting]
    return [list(pair)[1] for pair, stored in zip(fitting, values) if _lost(pair, stored)]


def _vacancy(members: list[Member], name: Any, value: Any) -> tuple[Member, Any] | None:
    """The holder and key for a number of the state, where the layer has a Python number, None or the end of a log."""
    if not isinstance(name, str) or np.ndim(value) or np.asarray(value).dtype.kind not in "biufc":
        return None
    path, _, last = name.rpartition(".")
    for holder in members:
        if holder.name != path or holder.role not in ("layer", *CONTAINERS):
            continue
        items = contents(holder.value, holder.role)
        if holder.role == "sequence" and last.isdecimal() and int(last) >= len(items) and is_log(items):
            return holder, int(last)
        pairs = items.items() if isinstance(items, dict) else enumerate(items)
        inherited = getattr(type(holder.value), last, _ABSENT) if holder.role == "layer" else _ABSENT
        key, held = next((pair for pair in pairs if str(pair[0]) == last), (last, inherited))
        if isinstance(held, _PLACEHOLDERS):
            return holder, key
    return None


def _fill(vacancies: Mapping[str, tuple[Member, Any]], state: Mapping[str, Any]) -> None:
    # By length first, so that a log gets its tenth entry after its ninth.
    for name in sorted(vacancies, key=lambda name: (len(name), name)):
        (holder, key), scalar = vacancies[name], np.asarray(state[name])[()]
        if holder.role == "sequence" and key >= len(holder.value):
            holder.value.append(scalar)
        else:
            replace(holder, key, scalar)


def _misfit(parameter: Array, value: Array) -> str | None:
    if value.shape != parameter.shape:
        return f"has shape {value.shape} instead of {parameter.shape}"
    is_narrow = files.is_narrow(parameter.dtype)
    if not np.can_cast(value.dtype, np.float32 if is_narrow else parameter.dtype, "same_kind"):
        return f"has dtype {value.dtype}, which does not convert to {parameter.dtype}"
    if not np.can_cast(value.dtype, parameter.dtype):
        with np.errstate(all="ignore"):
            narrowed = value.astype(parameter.dtype)
        rounds = is_narrow or parameter.dtype.kind in "fc"
        if np.any(np.isfinite(narrowed) != np.isfinite(value) if rounds else narrowed != value):
            return f"has values that do not fit {parameter.dtype}"
    return None


def _lost(parameters: Mapping[str, Array], values: Mapping[str, Array]) -> set[str]:
    """Those that would not have their values if all were stored. Views can overlap in any way, so this tries."""
    before = {name: parameters[name].copy() for name in values if parameters[name].flags.writeable}
    for name in before:
        parameters[name][...] = values[name]
    lost = {name for name, value in values.items() if parameters[name].tobytes() != value.tobytes()}
    for name, value in before.items():
        parameters[name][...] = value
    return lost


def _store(parameters: Mapping[str, Array], values: Mapping[str, Array]) -> list[str]:
    """Stores the values, unless shared parameters differ or a read-only one would change. Returns what is wrong."""
    names = list(values)
    groups = [[names[k] for k in group] for group in neighbours([parameters[name] for name in names])]
    frozen = [name for name in names if not parameters[name].flags.writeable]
    if lost := _lost(parameters, {name: values[name] for name in itertools.chain(frozen, *groups)}):
        pairs = [(a, b) for group in groups for a, b in itertools.combinations(group, 2) if lost & {a, b}]
        shared = [(a, b) for a, b in pairs if np.shares_memory(parameters[a], parameters[b])]
        problems = [f"{a!r} and {b!r} are shared, but their values differ" for a, b in shared]
        return problems + [f"{name!r} is a read-only array" for name in frozen if name in lost]
    for name in values.keys() - frozen:
        parameters[name][...] = values[name]
    return []
