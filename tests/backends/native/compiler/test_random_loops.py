"""Loops of the kinds that run in lanes or on threads, made at random, on data with rare bad values."""

import random
import sys

import numpy as np
import pytest

import sot
from tests.backends.native.host.outcomes import outcome


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []

    def index(self, counters):
        i = self.random.choice(counters)
        return self.random.choice(
            [i] * 6 + [f"{i} - 1", f"{i} + 1", f"({i} + 3) % n", f"n - 1 - {i}", f"keys[{i}]", "k"]
        )

    def element(self, names, counters):
        name = self.random.choice(names)
        if name in "AB":
            return f"{name}[{self.index(counters[:1])}, {self.index(counters[-1:])}]"
        return f"{name}[{self.index(counters)}]"

    def number(self, counters, depth=2):
        pick = self.random.choice
        if not depth:
            return pick(
                [self.element("abAA", counters)] * 5 + ["t", "t", "0.5", pick(counters), self.element("cB", counters)]
            )
        a, b = self.number(counters, depth - 1), self.number(counters, self.random.randrange(depth))
        forms = [f"({a} + {b})", f"({a} * {b})", f"({a} - {b})", f"({a} / (abs({b}) + 1))", f"np.sqrt(abs({a}))"]
        return pick([*forms, *forms, f"({a} / {b})", f"np.float64(max({a}, {b}))", f"np.float64(float({a}) * 3)"])

    def condition(self, counters):
        i = self.random.choice(counters)
        return self.random.choice(
            [f"{self.number(counters, 0)} > 1.2"] * 3 + [f"{i} > 0", f"{i} % 2", "k > 3", f"{i} != k"]
        )

    def statement(self, counters, indent, depth):
        pad, value = "    " * indent, self.number(counters)
        kind = self.random.choice(
            ["store"] * 4 + ["local", "local", "sum"] + ["if", "if", "for", "while"] * bool(depth)
        )
        if kind == "store":
            target = f"B[i, {counters[-1]}]" if counters[1:] and self.random.random() < 0.7 else "c[i]"
            target = target if self.random.random() < 0.8 else self.element("cB", counters)
            self.lines.append(f"{pad}{target} {self.random.choice(['=', '+='])} {value}")
        elif kind in ("local", "sum"):
            self.lines.append(f"{pad}t = np.float64({value})" if kind == "local" else f"{pad}total += {value}")
        elif kind == "while":
            self.lines += [f"{pad}while 0.01 < t < 50:", f"{pad}    t = t * 1.7 + abs({self.element('ab', counters)})"]
        elif kind == "for" and len(counters) < 2:
            self.lines.append(f"{pad}for j in range({self.random.choice(['n', 'n', '1, n - 1', 'i'])}):")
            self.block([*counters, "j"], indent + 1, depth - 1)
        else:
            self.lines.append(f"{pad}if {self.condition(counters)}:")
            self.block(counters, indent + 1, depth - 1)
            if self.random.random() < 0.5:
                self.lines.append(f"{pad}else:")
                self.block(counters, indent + 1, depth - 1)

    def block(self, counters, indent, depth):
        for _ in range(self.random.randint(1, 2)):
            self.statement(counters, indent, depth)

    def program(self):
        self.lines += ["def program(a, b, c, A, B, keys, k):", "    n, total = len(a) - 1, np.float64(0)"]
        self.lines += [f"    for i in range({self.random.choice(['n', '1, n', 'n + 1'])}):", "        t = a[i]"]
        self.block(["i"], 2, 2)
        return "\n".join([*self.lines, "    return total"])


def arguments(seed, size):
    rng = np.random.default_rng(seed)
    arrays = [rng.uniform(0.5, 2, shape) for shape in (size, size, size, (size, size), (size, size))]
    for array in arrays if seed % 2 else ():
        array.flat[rng.integers(array.size)] = rng.choice([0, np.nan, np.inf, 1e308])
    return *arrays, rng.integers(-2, size, size), int(rng.integers(size))


def check(seed, size):
    source, namespace = Writer(seed).program(), {"np": np}
    exec(source, namespace)
    jitted = sot.jit(program := namespace["program"])
    for variant in range(4):
        args = arguments(seed * 4 + variant, size)
        (expected, warned), (got, heard) = outcome(program, args), outcome(jitted, args)
        np.testing.assert_equal(got, expected, err_msg=source)
        assert heard <= warned, source
    assert jitted.cache_info().breaks == jitted.cache_info().fallbacks == 0, source


@pytest.mark.parametrize("seed", range(10))
def test_random_loops_match_python(seed):
    check(seed, 37)


if __name__ == "__main__":
    first, stop, size = map(int, sys.argv[1:])
    for seed in range(first, stop):
        check(seed, size)
