import numpy as np

import sot
from sot.report.trace_text import format_trace


class Counter:
    def __init__(self):
        self.n = 0

    def __repr__(self):
        raise AssertionError("printing a trace ran the user's code")


def text_of(function, *args):
    return format_trace(sot.explain(sot.jit(function, backend="numpy"), *args).entries[0].trace)


def test_a_trace_shows_its_guards_and_what_each_exit_does():
    def step(counter, x):
        counter.n += 1
        x[0] = x[int(x[1])]
        return [x[int(x[2])], counter]

    guards, _, rest = text_of(step, Counter(), np.zeros(3)).partition("\ngraph step:\n")
    assert "\n  counter has type Counter\n" in guards and "\n  counter.n is an int of 64 bits\n" in guards
    assert "index(%6, 3)  -> exit 0" in rest
    line = step.__code__.co_firstlineno + 3
    assert rest[rest.index("exit 0, side") :].splitlines() == [
        "exit 0, side:",
        "  start again",
        "exit 1, side:",
        "  setitem(counter.__dict__, 'n', %3)",
        f"  resume step at test_trace_text.py:{line} with [counter, x]",
        "exit 2, return:",
        "  #0 = []",
        "    list.extend(#0, (%13, counter))",
        "  setitem(counter.__dict__, 'n', %3)",
        "  return #0",
    ]


def test_steps_that_exits_share_are_written_once():
    def step(counters, x):
        for k, counter in enumerate(counters):
            counter.n += 1
            x[k] = x[int(x[k])]

    text = text_of(step, tuple(Counter() for _ in range(100)), np.zeros(100))
    assert text.count("counters[0].__dict__, 'n'") < 40 and text.count("as in steps 0") > 60
