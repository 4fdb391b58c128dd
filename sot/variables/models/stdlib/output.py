"""`print`, `logging` and `warnings`. Each is a call that the graph makes, in order and as if from the user's line."""

from __future__ import annotations

import dis
import gc
import io
import logging
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

from sot.graph import INT, ObjectType, Type
from sot.graph.guards import Applied, Item, Test, fixed
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak
from sot.ops.calls import Behaviour, call
from sot.variables.concrete.output import (
    CallFrom,
    count_recorded,
    log_listeners,
    new_warning,
    standard_writers,
    warning_showers,
    writers_of,
)
from sot.variables.containers.dicts import DictVar
from sot.variables.models.builtins.text import as_text
from sot.variables.objects.exceptions import CAUSE, ExceptionVar
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Structure, Var, expect
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import passed
from sot.variables.values.constants import NONE, ConstVar
from sot.variables.values.runtime_objects import RuntimeVar

_LEVELS = {name: getattr(logging, name.upper()) for name in ("debug", "info", "warning", "error", "critical")}
#: How far from a listener its state is looked for, and through how many objects.
_DEEPEST, _MOST_OBJECTS = 4, 500


def _emit(tr: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Type | None = None) -> Var:
    return tr.lift(call(tr.g, function, args, kwargs, Behaviour(effect=True), [result] if result else []))


# Listeners: the user's own streams, log handlers and `showwarning`, whose code runs inside the graph. The writes that
# a trace has logged are not there for them to see, and it would not see theirs, so the two must share no state.


def _state_of(listeners: Sequence[object]) -> Iterator[object]:
    """The objects that the listeners could read or change, as far as a short search finds them."""
    seen: set[int] = set()
    level = list(listeners)
    for _ in range(_DEEPEST):
        following: list[object] = []
        for each in level:
            cls = type(each)
            if id(each) in seen or len(seen) > _MOST_OBJECTS or cls in (str, int, float, types.ModuleType):
                continue
            seen.add(id(each))
            if cls is types.FunctionType:
                yield each
                following += _state_of_function(each)  # type: ignore[arg-type]
            elif not issubclass(cls, type | logging.Logger | io.IOBase) or each in listeners:
                yield each
                if cls.__dictoffset__ and not issubclass(cls, type):
                    following.append(object.__getattribute__(each, "__dict__"))
                    level += [x for x in vars(cls).values() if type(x) is types.FunctionType]
                else:
                    following += gc.get_referents(each)[:_MOST_OBJECTS]
        level = following


def _state_of_function(function: types.FunctionType) -> list[object]:
    names, code = function.__globals__, function.__code__
    found = [*(function.__closure__ or ()), *(names[name] for name in code.co_names if name in names)]
    return [*found, names] if dis.opmap["STORE_GLOBAL"] in code.co_code[::2] else found


class _Shared(dict[int, object]):
    """The state of the listeners that the graph calls, by `id`."""


def _admit(tr: Tracer, find: Callable[[Any], list[object]], subject: Var, real: object) -> None:
    """Makes sure that the listeners that `find` gives for an outside object can run inside the graph."""
    listeners = find(real)
    if subject.source:
        count = Applied(Applied(subject.source, find, f"the listeners of {subject.source}"), len)
        tr.guard(count, Test.EQUALS, len(listeners))
    state = [each for each in _state_of(listeners) if each is not real]
    written = {id(var.real) for var in tr.changed if isinstance(var, DictVar)}
    stale = any(type(each) is types.FunctionType and id(each.__globals__) in written for each in state)
    if stale or (listeners and (Lesson.INTERPRET, _admit) in tr.lessons):
        raise GraphBreak(
            "this output goes to a stream or a handler that shares an object with the jitted function",
            "keep what it records apart from what the function uses",
        )
    shared = tr.notes(_Shared)
    shared.update((id(each), each) for each in state)
    for key in shared.keys() & tr.outside.keys():
        note_use(tr, tr.outside[key][0])


def note_use(tr: Tracer, value: object) -> None:
    """The trace uses an outside object. If a listener has it too, output must be left to CPython."""
    changeable = issubclass(type(value), list | dict | set | types.CellType)
    if changeable and id(value) in tr.notes(_Shared):
        tr.learn(Lesson.INTERPRET, _admit)


# Streams.


@traces(print)
def print_at_run_time(tr: Tracer, *args: Var, file: Var = NONE, **kwargs: Var) -> Var:
    system = expect(ConstVar(sys).instance_dict(tr) or NONE, DictVar)
    if file.cls is type(None) and system in tr.changed:
        file = (system.find(tr, "stdout") or NONE).resolve(tr)
    values, named = passed(tr, [as_text(tr, x) for x in args], kwargs)
    if file.cls is type(None):
        _admit(tr, standard_writers, system, vars(sys))
    else:
        named["file"] = stream_operand(tr, file)
    return _emit(tr, print, values, named)


def stream_operand(tr: Tracer, stream: Var) -> Any:
    """The stream as an operand of the graph."""
    if isinstance(stream, RuntimeVar):
        return stream.sym(tr)
    if not (isinstance(stream, ObjectVar) and stream.source):
        return stream.lower(tr)
    _admit(tr, writers_of, stream, stream.real)
    return tr.object_input(stream.source, stream.cls, stream.real)


@traces(io.StringIO)
def make_buffer(tr: Tracer) -> Var:
    return _emit(tr, io.StringIO, [], {}, ObjectType(io.StringIO))


def _use_stream(method: Any, result: Type | None, tr: Tracer, stream: Var, /, *args: Var) -> Var:
    return _emit(tr, method, [stream_operand(tr, stream), *passed(tr, args, {})[0]], {}, result)


for _method, _result in (
    (io.StringIO.getvalue, ObjectType(str)),
    (io.StringIO.write, INT),
    (io.TextIOWrapper.write, INT),
    (io.TextIOWrapper.flush, None),
):
    traces(_method)(partial(_use_stream, _method, _result))


# Calls that look at the frames of their callers.


def _emit_from_user(tr: Tracer, function: Any, args: Sequence[Var], kwargs: dict[str, Var]) -> Var:
    kwargs = dict(kwargs)
    level = kwargs.pop("stacklevel", ConstVar(1))
    if level.cls is not int:
        raise GraphBreak("a stacklevel is not an int")
    return _emit(tr, CallFrom(function, tr.evaluator.callers(), level.constant(tr)), *passed(tr, args, kwargs))


@traces(warnings.warn)
def warn(tr: Tracer, message: Var, category: Var = NONE, stacklevel: Var | None = None, **kwargs: Var) -> Var:
    is_new = isinstance(message, ExceptionVar) and issubclass(message.cls, Warning) and not message.raised_at
    if is_new and isinstance(tr.lookup(message.cls, "__init__"), ConstVar):
        args = expect(message, ExceptionVar).arguments(tr).parts()
        message, category = (args[0], ConstVar(message.cls)) if len(args) == 1 else (message, category)
    elif is_new and message.source is None and (copy := _copy_of_warning(tr, expect(message, ExceptionVar))):
        message = copy
    _admit(tr, warning_showers, ConstVar(warnings).instance_dict(tr) or NONE, vars(warnings))
    return _emit_from_user(
        tr, warnings.warn, [message, category], kwargs | ({"stacklevel": stacklevel} if stacklevel else {})
    )


def _copy_of_warning(tr: Tracer, warning: ExceptionVar) -> Var | None:
    """One that the graph makes with the same state, where the class has an `__init__` that has been traced."""
    names = warning.instance_dict(tr)
    has_slots = any(vars(cls).get("__slots__") for cls in warning.cls.__mro__)
    if has_slots or warning.get_slot(tr, CAUSE) is not NONE:
        return None
    state: list[Any] = [warning.cls, warning.arguments(tr).passed(tr), names.passed(tr) if names else {}]
    return RuntimeVar(call(tr.g, new_warning, state, {}, Behaviour(), [ObjectType(warning.cls)]).value)


def _set_filter(function: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Var:
    return _emit(tr, function, *passed(tr, args, kwargs))


for _function in (warnings.simplefilter, warnings.filterwarnings, warnings.resetwarnings):
    traces(_function)(partial(_set_filter, _function))


@traces(warnings.catch_warnings)
def make_catcher(tr: Tracer, **kwargs: Var) -> Var:
    if "module" in kwargs:
        raise GraphBreak("catch_warnings() is given a module")
    records = tr.decide(kwargs.get("record", NONE))
    given = passed(tr, [], kwargs | {"record": ConstVar(records)})
    made = _emit(tr, warnings.catch_warnings, *given, ObjectType(warnings.catch_warnings))
    return _Recorder([made]) if records else made


class _Recorder(Structure):
    """Its one part is a `catch_warnings` that records."""

    cls = warnings.catch_warnings

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.of(self.items[0])


class _Record(_Recorder):
    """Its one part is the list of what has been recorded. Any operation may add to it, so asking is an effect."""

    cls: Any = list

    def length(self, tr: Tracer) -> Any:
        size = call(tr.g, count_recorded, [self.items[0].lower(tr)], {}, Behaviour(), [INT])
        # It must stay in order, but may be repeated, so it ends no commit.
        tr.g.amend_call(effect=True)
        return size

    def iterate(self, tr: Tracer) -> NoReturn:
        raise GraphBreak("the warnings that have been recorded are read", "test whether there are any first")

    def get_item(self, tr: Tracer, key: Var) -> NoReturn:
        self.iterate(tr)


def _catch(method: Any, count: int, tr: Tracer, catcher: Var, /, *error: Var) -> Var:
    """`__exit__` does not look at the exception."""
    if isinstance(catcher, _Recorder):
        if not count:
            return _Record([_emit(tr, method, [catcher.items[0].lower(tr)], {}, ObjectType(list))])
        catcher = catcher.items[0]
    if not isinstance(catcher, RuntimeVar) and (count == 0 or not isinstance(catcher, ObjectVar)):
        raise GraphBreak("this catch_warnings() was made outside the trace")
    return _emit(tr, method, [stream_operand(tr, catcher), *[None] * count], {})


traces(warnings.catch_warnings.__enter__)(partial(_catch, warnings.catch_warnings.__enter__, 0))
traces(warnings.catch_warnings.__exit__)(partial(_catch, warnings.catch_warnings.__exit__, 3))


# Logging.


def _logger(tr: Tracer, var: Var) -> Any:
    """Loggers live as long as the program, so the cache may hold one."""
    logger = expect(var, ObjectVar)
    if logger.source is None or logger.instance_dict(tr) in tr.changed:
        raise GraphBreak("a logger is used that has just been made or changed")
    tr.guard(logger.source, Test.IS, logger.real)
    return logger.real


@traces(logging.Logger.isEnabledFor)
def is_enabled(tr: Tracer, logger: Var, level: Var) -> Var:
    real, number = _logger(tr, logger), level.constant(tr)
    if type(number) is not int or type(real).getEffectiveLevel is not logging.Logger.getEffectiveLevel:
        raise GraphBreak("the level of a message is not an int, or its logger finds levels in its own way")
    assert logger.source
    name = f"{logger.source}.isEnabledFor({number})"
    return tr.lift(tr.ask(logger.source, real, logging.Logger.isEnabledFor, number, name=name))


def _write(tr: Tracer, function: Any, logger: Var, args: Sequence[Var], kwargs: dict[str, Var]) -> Var:
    if "exc_info" in kwargs or "stack_info" in kwargs:
        raise GraphBreak("a log message includes an exception or the stack")
    _admit(tr, log_listeners, logger, _logger(tr, logger))
    return _emit_from_user(tr, function, args, kwargs)


@traces(logging.Logger.log)
def log(tr: Tracer, logger: Var, level: Var, msg: Var, /, *args: Var, **kwargs: Var) -> Var:
    if not tr.decide(tr.call(tr.special(logger, "isEnabledFor"), [level])):
        return NONE
    method = types.MethodType(logging.Logger.log, _logger(tr, logger))
    return _write(tr, method, logger, [level, msg, *args], kwargs)


def _log_at(level: int, tr: Tracer, logger: Var, msg: Var, /, *args: Var, **kwargs: Var) -> Var:
    return log(tr, logger, ConstVar(level), msg, *args, **kwargs)


def _log_to_root(function: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Var:
    """These configure the root logger if it has no handler, so they are called whatever the level."""
    return _write(tr, function, get_logger(tr), args, kwargs)


for _name, _level in _LEVELS.items():
    traces(getattr(logging.Logger, _name))(partial(_log_at, _level))
for _name in (*_LEVELS, "log"):
    traces(getattr(logging, _name))(partial(_log_to_root, getattr(logging, _name)))


@traces(logging.getLogger)
def get_logger(tr: Tracer, name: Var = NONE) -> Var:
    key, loggers = name.constant(tr), logging.Logger.manager.loggerDict
    if not key or key == "root":
        return tr.wrap(logging.root, fixed(logging.root, "the root logger"))
    source = Item(fixed(loggers, "the loggers"), key)
    if tr.evaluator.is_differentiating() and type(key) is str:
        # A gradient cannot leave this to CPython, and a logger that is made early does no harm.
        logging.getLogger(key)
    if key not in loggers:
        tr.guard(source.base, Test.LACKS, key)
    elif issubclass((found := tr.wrap(loggers[key], source)).cls, logging.Logger):
        return found
    raise GraphBreak(f"the logger {key!r} is made", "get it at the top of the file")
