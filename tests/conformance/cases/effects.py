"""Side effects happen once per call, in program order."""

import contextlib
import io
import types
import warnings

import numpy as np

CALLS = 0
LAST = None


def case_global_written_on_every_call(jit):
    """Stores to globals happen on cached calls too."""
    global CALLS, LAST
    CALLS, LAST = 0, None

    def f(x):
        global CALLS, LAST
        CALLS += 1
        LAST = x * CALLS
        return LAST

    g = jit(f)
    seen = []
    for _ in range(4):
        r = g(np.arange(3.0))
        seen.append((r, CALLS, r is LAST))
    return seen


def case_nonlocal_shared_by_two_functions(jit):
    """A cell written by an inner call is seen at once by every function that shares it."""
    level = 0

    def bump():
        nonlocal level
        level += 2

    def f(x):
        low = x + level
        bump()
        return low, x + level

    g = jit(f)
    return [(g(np.arange(3)), level) for _ in range(4)]


def case_class_level_list_appended(jit):
    """Appending to a list kept on a class happens exactly once per call."""

    class Recorder:
        history = []
        count = 0

    def f(x):
        y = x * 2.0
        Recorder.history.append(y.max())
        Recorder.count += 1
        return y

    g = jit(f)
    results = [g(np.arange(3.0) + k) for k in range(4)]
    return results, Recorder.history, Recorder.count


def case_printed_text_follows_program_order(jit):
    """Each print shows the array as it is at that point."""

    def f(x):
        print("start", x.tolist())
        x += 1
        print("middle", int(x.sum()))
        x *= 2
        print(f"end {x[0]:03d}")
        return x - 1

    g = jit(f)
    with contextlib.redirect_stdout(io.StringIO()) as text:
        results = [g(np.arange(3) + k) for k in range(3)]
    return results, text.getvalue()


def case_opaque_call_sees_and_changes_the_array(jit):
    """Code outside NumPy sees earlier writes, and its own writes are seen afterwards."""

    def f(x, sink, source):
        x += 1
        early = x * 2
        sink.write(x)
        source.readinto(x)
        return early + x

    g = jit(f)
    sink, source = io.BytesIO(), io.BytesIO(bytes(range(40, 52)))
    results = [g(np.arange(4, dtype=np.uint8), sink, source) for _ in range(3)]
    return results, sink.getvalue()


def case_effects_around_a_data_dependent_branch(jit):
    """Effects before a branch on array data are not repeated when the other side is taken."""

    def f(x, counter, log):
        counter += 1
        log.append("before")
        if x.sum() > 0:
            log.append("positive")
            x *= 2.0
        else:
            log.append("other")
            x -= 1.0
        log.append("after")
        return x + counter

    g = jit(f)
    counter, log = np.zeros(1), []
    results = [g(np.full(3, v), counter, log) for v in (1.0, 1.0, -1.0, 1.0, -1.0)]
    return results, counter, log


def case_object_state_carried_between_calls(jit):
    """Attributes set, replaced and deleted by the function are so afterwards."""

    def f(state, x):
        state.steps += 1
        state.mean = state.mean * 0.5 + x * 0.5
        if hasattr(state, "pending"):
            del state.pending
        else:
            state.pending = state.steps
        return state.mean

    g = jit(f)
    state = types.SimpleNamespace(steps=0, mean=np.zeros(3))
    seen = []
    for k in range(5):
        r = g(state, np.arange(3.0) + k)
        seen.append((r, r is state.mean, list(vars(state).items())))
    return seen


def case_dict_argument_edited(jit):
    """Insertions, pops and re-insertions leave the caller's dict in the same order."""

    def f(d, x):
        d["sum"] = d.pop("sum", 0.0) + x
        d.setdefault("first", x)
        d["n"] = d.get("n", 0) + 1
        return len(d)

    g = jit(f)
    d, seen = {"n": 0, "keep": "yes"}, []
    for k in range(4):
        seen.append((g(d, np.arange(2.0) + k), list(d.items())))
    return seen


def case_mutable_default_accumulates(jit):
    """A list or array used as a default value persists between calls."""

    def f(x, sizes=[], total=np.zeros(3)):
        sizes.append(x.size)
        total += x
        return total * len(sizes)

    g = jit(f)
    return [g(np.arange(3.0)) for _ in range(4)], f.__defaults__


def case_property_evaluated_at_each_read(jit):
    """A property with a side effect runs once for every read, used or not."""

    class Ticket:
        issued = 0

        @property
        def number(self):
            self.issued += 1
            return self.issued

    def f(ticket, x):
        ticket.number
        return x * ticket.number + ticket.number

    g = jit(f)
    ticket = Ticket()
    return [(g(ticket, np.arange(3)), ticket.issued) for _ in range(4)]


def case_explicit_warning_on_every_call(jit):
    """warnings.warn fires on each call that reaches it, and on no other."""

    def f(x):
        if (x < 0).any():
            warnings.warn("negative input", UserWarning)
        return np.abs(x) * 2

    g = jit(f)
    seen = []
    for v in (-1, -1, 1, -2, 1):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            r = g(np.array([3, v]))
        seen.append((r, sorted({w.category.__name__ for w in caught}), len(caught)))
    return seen
