"""The stack, constants, variables, cells, globals, imports and attributes."""

import importlib.util
import sys
import types
from typing import Any

from sot.graph.guards import fixed
from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.frames import Frame
from sot.opcodes.handlers.registry import handles, pop
from sot.ops import GraphBreak
from sot.variables import polyfills
from sot.variables.containers.dicts import DictVar
from sot.variables.objects import attributes
from sot.variables.objects.functions import CellVar, new_cell
from sot.variables.state.base import NULL, Outcome, Raised, Var
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar
from sot.variables.values.constants import ConstVar
from sot.variables.values.graph_values import GraphVar


@handles(Opcode.NOP)
def nop(tr: Tracer, frame: Frame, _: Any) -> None:
    pass


@handles(Opcode.POP)
def discard(tr: Tracer, frame: Frame, count: int) -> None:
    frame.pop_many(count)


@handles(Opcode.PUSH_NULL)
def push_null(tr: Tracer, frame: Frame, _: Any) -> Var:
    return NULL


@handles(Opcode.COPY)
def copy(tr: Tracer, frame: Frame, depth: int) -> Var:
    return frame.stack[-depth]


@handles(Opcode.SWAP)
def swap(tr: Tracer, frame: Frame, depth: int) -> None:
    frame.stack[-1], frame.stack[-depth] = frame.stack[-depth], frame.stack[-1]


@handles(Opcode.LOAD_CONST)
def load_const(tr: Tracer, frame: Frame, value: Any) -> Var:
    return tr.lift(value)


def _bound(tr: Tracer, var: Var, error: type[NameError]) -> Var:
    if isinstance(var, UnionVar) and var.may_be(NULL):
        var = var.without(tr, NULL)
    if var is NULL:
        raise Raised(error)
    return var


@handles(Opcode.LOAD_FAST)
def load_fast(tr: Tracer, frame: Frame, slot: int) -> Var:
    return _bound(tr, frame.slots[slot], UnboundLocalError)


@handles(Opcode.LOAD_FAST_AND_CLEAR)
def load_fast_and_clear(tr: Tracer, frame: Frame, slot: int) -> Var:
    value, frame.slots[slot] = frame.slots[slot], NULL
    return value


@handles(Opcode.STORE_FAST)
def store_fast(tr: Tracer, frame: Frame, slot: int) -> None:
    frame.slots[slot] = frame.stack.pop()


@handles(Opcode.DELETE_FAST)
def delete_fast(tr: Tracer, frame: Frame, slot: int) -> None:
    load_fast(tr, frame, slot)
    frame.slots[slot] = NULL


@handles(Opcode.MAKE_CELL)
def make_cell(tr: Tracer, frame: Frame, slot: int) -> None:
    frame.slots[slot] = new_cell(tr, frame.slots[slot])


def _cell(tr: Tracer, frame: Frame, slot: int) -> CellVar:
    cell = frame.slots[slot].resolve(tr)
    assert isinstance(cell, CellVar)
    return cell


@handles(Opcode.LOAD_DEREF)
def load_deref(tr: Tracer, frame: Frame, slot: int) -> Var:
    is_free = slot >= len(frame.slots) - len(frame.flow.code.co_freevars)
    return _bound(tr, tr.read(_cell(tr, frame, slot)), NameError if is_free else UnboundLocalError)


@handles(Opcode.STORE_DEREF)
def store_deref(tr: Tracer, frame: Frame, slot: int) -> None:
    tr.write(_cell(tr, frame, slot), frame.stack.pop())


@handles(Opcode.DELETE_DEREF)
def delete_deref(tr: Tracer, frame: Frame, slot: int) -> None:
    load_deref(tr, frame, slot)
    tr.write(_cell(tr, frame, slot), NULL)


def _dict(tr: Tracer, real: Any, name: str) -> DictVar:
    names = tr.wrap(real, fixed(real, name))
    if not isinstance(names, DictVar):
        raise GraphBreak(f"the {name} here are not a plain dict")
    return names


def _builtins(frame: Frame) -> Any:
    builtins = frame.globals.get("__builtins__", sys.modules["builtins"])
    return vars(builtins) if isinstance(builtins, types.ModuleType) else builtins


@handles(Opcode.LOAD_GLOBAL)
def load_global(tr: Tracer, frame: Frame, name: str) -> Var:
    if polyfills.owns(frame.globals):
        return tr.lift(frame.globals[name] if name in frame.globals else _builtins(frame)[name])
    tr.evaluator.refuse_if_volatile(name)
    found = _dict(tr, frame.globals, "globals").find(tr, name) or _dict(tr, _builtins(frame), "builtins").find(tr, name)
    return _bound(tr, found or NULL, NameError)


@handles(Opcode.STORE_GLOBAL)
def store_global(tr: Tracer, frame: Frame, name: str) -> None:
    _dict(tr, frame.globals, "globals").store(tr, {name: frame.stack.pop()})


@handles(Opcode.DELETE_GLOBAL)
def delete_global(tr: Tracer, frame: Frame, name: str) -> None:
    _bound(tr, _dict(tr, frame.globals, "globals").remove(tr, name) or NULL, NameError)


def _imported(tr: Tracer, name: str) -> Var:
    """Importing a module for the first time runs its code, which is CPython's to do."""
    module = _dict(tr, sys.modules, "sys.modules").find(tr, name)
    if module is None or not issubclass(module.resolve(tr).cls, types.ModuleType):
        raise GraphBreak(f"the module {name} has not been imported yet", hint="import it at the top of the file")
    return module.resolve(tr)


@handles(Opcode.IMPORT_NAME)
def import_name(tr: Tracer, frame: Frame, name: str) -> Var:
    wanted, level = pop(tr, frame).constant(tr), pop(tr, frame).constant(tr)
    importer = _dict(tr, _builtins(frame), "builtins").find(tr, "__import__")
    if importer is None or importer.resolve(tr).cls is not types.BuiltinFunctionType:
        raise GraphBreak("__import__ has been replaced")
    try:
        name = importlib.util.resolve_name("." * level + name, frame.globals.get("__package__"))
    except ImportError:
        raise GraphBreak("this relative import has no package") from None
    module = _imported(tr, name)
    if not wanted:
        return _imported(tr, name.partition(".")[0])
    for each in wanted:
        if not attributes.get_ordinary(tr, module, each):
            raise GraphBreak(f"{name}.{each} has not been imported yet", hint="import it at the top of the file")
    return module


@handles(Opcode.IMPORT_FROM)
def import_from(tr: Tracer, frame: Frame, name: str) -> Outcome:
    if found := attributes.get_ordinary(tr, frame.stack[-1].resolve(tr), name):
        return found
    raise GraphBreak(f"{name} has not been imported yet", hint="import it at the top of the file")


def _owner(tr: Tracer, frame: Frame, name: str) -> Var:
    owner = pop(tr, frame)
    if owner.source and not isinstance(owner, GraphVar):
        tr.evaluator.refuse_if_volatile(name)
    return owner


@handles(Opcode.LOAD_ATTR)
def load_attr(tr: Tracer, frame: Frame, name: str) -> Outcome:
    return attributes.get_attr(tr, _owner(tr, frame, name), name)


@handles(Opcode.LOAD_SUPER_ATTR)
def load_super_attr(tr: Tracer, frame: Frame, arg: tuple[str, bool]) -> Outcome:
    (name, explicit), (function, *args) = arg, frame.pop_many(3)
    implied = isinstance(function.resolve(tr), ConstVar) and function.resolve(tr).constant(tr) is super
    return attributes.get_attr(tr, tr.call(function, args if explicit or implied else []).resolve(tr), name)


@handles(Opcode.STORE_ATTR)
def store_attr(tr: Tracer, frame: Frame, name: str) -> Outcome | None:
    owner = _owner(tr, frame, name)
    return attributes.set_attr(tr, owner, name, frame.stack.pop())


@handles(Opcode.DELETE_ATTR)
def delete_attr(tr: Tracer, frame: Frame, name: str) -> Outcome | None:
    return attributes.set_attr(tr, pop(tr, frame), name, NULL)
