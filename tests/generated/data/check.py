"""Runs a program with and without the JIT on several sets of arguments, and compares all that the calls leave."""

import contextlib
import gc
import io
import itertools
import linecache
import random
import reprlib
import sys
import types
import warnings
from array import array
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from sot.methods.support import layout, recycling
from sot.runtime.routing import Route
from tests.generated.data import grammar, heap
from tests.generated.data.arguments import Arguments
from tests.generated.data.writer import Writer, names

FILENAME = "<generated program>"
_LIBRARY_PATH = Path(__file__).with_name("library.py")
_LIBRARY = compile(_LIBRARY_PATH.read_text(), str(_LIBRARY_PATH), "exec")
_GLOBALS = ("COUNT", "SCALE", "HISTORY", "MEMO")
#: For each call, the chance of a surprise at each place in its arguments. The first calls show what is usual.
SURPRISES = (0, 0, 0, 0.03, 0.06, 0, 0.12, 0.3)
#: The calls are repeated until nothing has grown or shrunk in every round. Compiling does that too, but not for long.
_MOST_ROUNDS = 40


class Side:
    """A module with the program, and the function that stands for it."""

    def __init__(self, code, jit):
        module = sys.modules["generated_data"] = types.ModuleType("generated_data")
        self.namespace = vars(module)
        exec(_LIBRARY, self.namespace)
        exec(code, self.namespace)
        program = self.namespace["program"]
        self.parameters = program.__code__.co_varnames[: program.__code__.co_argcount]
        self.function = jit(program)
        #: What this round's calls left references to. A call that compiles may do so, but not those of every round.
        self.leaks = []

    def arguments(self, seed, surprise):
        return Arguments(seed, self.namespace, surprise).make(self.parameters)

    def call(self, seed, surprise):
        """Describes what the call did, and the references that it lost."""
        args = self.arguments(seed, surprise)
        gc.collect()
        objects = [args]
        del args
        private = {key for key, count in heap.surplus(objects).items() if not count}
        lines = self.observe(objects, seed)
        gc.collect()
        counts = heap.surplus(objects)
        # Compiled code may hold a global, and a new number, string or tuple may be one of its constants.
        held = set(map(id, self.namespace.values()))
        for each in objects:
            count = counts.get(id(each), 0)
            mutable = type(each).__hash__ is None or type(each).__module__ == "generated_data"
            if count < 0:
                lines.append(("the references", f"{-count} too few to {reprlib.repr(each)}"))
            elif count > 0 and (mutable or id(each) in private) and id(each) not in held:
                self.leaks.append(f"{count} too many references to {reprlib.repr(each)}")
        return [*lines, ("the references", "none lost")]

    def observe(self, objects, seed):
        """Calls the function with the first of the objects, and adds to them all that it leaves."""
        random.seed(seed)
        result = error = None
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                result = self.function(*objects[0])
                result = type(result), [_used(each) for each in result]
            except Exception as raised:
                result, error = None, raised
        roots = {"the exception": error, "result": result, **dict(zip(self.parameters, objects[0]))}
        roots |= {name: self.namespace[name] for name in _GLOBALS}
        lines = heap.describe(roots | {"the printed text": printed.getvalue(), "random": random.random.__self__})
        objects += roots.values()
        if cached := self.namespace.get("cached"):
            lines.append(("the cache", str(cached.cache_info())))
        heap.reach(objects)
        for each in objects:
            if isinstance(each, BaseException):
                # Its frames hold the locals.
                each.__traceback__ = None
        return lines

    def forget(self):
        self.leaks.clear()
        self.namespace["HISTORY"].clear()
        self.namespace["MEMO"].clear()
        self.namespace["COUNT"] = 0
        if cached := self.namespace.get("cached"):
            cached.cache_clear()


def _used(value):
    """An iterator or a closure is known by what it gives."""
    if isinstance(value, Iterator):
        return type(value), list(itertools.islice(value, 5))
    return (value(1), value(2)) if isinstance(value, types.FunctionType) else value


class Drift:
    """Finds what changes the same way in every round: references to constants, live instances and blocks of memory."""

    def __init__(self, namespace):
        self.namespace, self.objects = namespace, heap.constants(namespace)
        self.last = self.signs = None

    def settled(self):
        # The cache of attribute lookups keeps their names alive.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        now = array("q", map(sys.getrefcount, self.objects))
        now.extend([heap.count_instances(self.namespace), sys.getallocatedblocks() - recycling.blocks_held()])
        last, self.last = self.last, now
        if last is None:
            return False
        signs = [(new > old) - (new < old) for old, new in zip(last, now)]
        signs[-2:] = [max(sign, 0) for sign in signs[-2:]]
        self.signs = array("b", [new * (new == old) for old, new in zip(self.signs or signs, signs)])
        return not any(self.signs)

    def findings(self):
        labels = [f"references to {reprlib.repr(each)}" for each in self.objects] + ["instances", "blocks of memory"]
        return [f"{'more' if sign > 0 else 'fewer'} {what}" for what, sign in zip(labels, self.signs) if sign]


def _routed(source):
    """A program that uses NumPy goes to the method compiler, since a graph need not round as NumPy does."""
    if not names("np|reals|labels|matrix|source", source):
        return contextlib.nullcontext()
    return mock.patch.object(Route, "is_plain_to_see", lambda *_, **__: layout.IS_KNOWN)


def difference(source, seed, jit):
    """The first difference between the program and `jit` of it, or None; and the jitted function."""
    linecache.cache[FILENAME] = len(source), None, source.splitlines(keepends=True), FILENAME
    state = random.getstate()
    # Collections then pass over all that was there before, and are quick.
    gc.freeze()
    try:
        with warnings.catch_warnings(action="ignore"), _routed(source):
            found, leaks, jitted = _compare(source, seed, jit)
            if leaks:
                # CPython has leaks of its own.
                usual = _compare(source, seed, lambda function: function)[1]
                if ours := [each for each in leaks if each not in usual]:
                    found = f"after {_MOST_ROUNDS} rounds, calls still leave {', '.join(ours)}"
            return found, jitted
    finally:
        gc.collect()
        gc.unfreeze()
        random.setstate(state)


def _compare(source, seed, jit):
    """The first difference, the leaks, and the jitted function."""
    code, choices = compile(source, FILENAME, "exec"), random.Random(seed)
    plain, jitted = Side(code, lambda function: function), Side(code, jit)
    calls = [(choices.getrandbits(32), surprise) for surprise in SURPRISES]
    changes = [change for change, words in grammar.DISTURBANCES.items() if names(rf"(?:\w*\.)?(?:{words})", source)]
    change = choices.choice(changes) if changes and choices.random() < 0.3 else "pass"
    drift = Drift(jitted.namespace)
    for turn in range(_MOST_ROUNDS):
        for number, call in enumerate(calls):
            if (turn, number) == (0, 5):
                exec(change, plain.namespace)
                exec(change, jitted.namespace)
            if found := _first_difference(plain.call(*call), jitted.call(*call)):
                shown = dict(zip(plain.parameters, plain.arguments(*call)))
                after = f", after `{change}`" * (change != "pass" and (turn, number) >= (0, 5))
                return f"call {number} of round {turn}{after}: {found}\narguments: {shown}", [], jitted.function
        leaks = jitted.leaks[:3]
        plain.forget()
        jitted.forget()
        if drift.settled() and not leaks:
            return None, [], jitted.function
    return None, leaks + drift.findings(), jitted.function


def _first_difference(wanted, found):
    for (path, want), (_, got) in zip(wanted, found, strict=False):
        if want != got:
            return f"{path}: {got}, instead of {want}"
    return None


def shrunk(program, seed, jit):
    """The program without each statement that the difference does not need."""
    for smaller in program.smaller():
        with contextlib.suppress(SyntaxError):
            if difference(smaller.source(), seed, jit)[0]:
                return shrunk(smaller, seed, jit)
    return program


def check_data(choices, jit, *, themes=None, shrink=False):
    """Asserts that one program behaves the same under `jit`, and returns its jitted form."""
    program, seed = Writer(choices, themes).program(), choices.getrandbits(32)
    found, jitted = difference(program.source(), seed, jit)
    if found and shrink:
        program = shrunk(program, seed, jit)
        found = difference(program.source(), seed, jit)[0] or found
    if found:
        raise AssertionError(f"{found}\n{program.source()}")
    return jitted
