"""Seeded random whole-array programs give NumPy's bits. Run this file with a range of seeds for a longer search."""

import contextlib
import random
import sys
import warnings

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python
from sot.testing.same import copied

DTYPES = ["f8", "f8", "f8", "f4", "f4", "i8", "i8", "i4", "u1", "i2", "?", "c16", "f2"]
SIZES = [1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 40, 70]

#: Each result is exact, so that later steps cannot magnify a permitted difference. `whole` makes sums exact.
EXPRESSIONS = [
    *[f"{{a}} {operator} {{b}}" for operator in "+ - + - / < >= == // % & |".split()],
    *[f"{{a}} {operator} {{c}}" for operator in "+ - * / >".split()],
    *[f"np.{name}({{a}})" for name in "negative sign floor isnan copy zeros_like ones_like logical_not".split()],
    *[f"np.{name}({{real}}, {{b}}.real)" for name in "multiply nextafter gcd".split()],
    "np.maximum({real}, {b}.real) + 0",
    "np.sqrt({real})",
    "abs({real})",
    "np.divmod({real}, 3)[1]",
    "np.where({mask}, {a}, {b})",
    "whole({a}).astype('{dtype}')",
    "{a}[{key}]",
    "{a}[{key}]",
    "{a}.T",
    "{a}.reshape(-1)",
    "{a}[..., None]",
    "({a}.reshape(-1, {a}.shape[-1]) - whole({a}).reshape(-1, {a}.shape[-1]).sum(1)[:, None]).reshape({a}.shape) + {b}",
    "{a} / {a}.real + {a} / {a}.real",
    "np.stack([{a}, {same}, {a} + 1], axis=-1)",
    "np.sqrt({real}) / (np.sqrt({real}).max(axis=-1, keepdims=True) + 0)",
    "np.sqrt({real}[{mask}]) + {same}[{mask}]",
    "{a}[1:] - {a}[:-1]",
    "{a}[..., 2:] + {a}[..., :-2]",
    "np.broadcast_to({a}, (2, *{a}.shape)) * 2",
    "{a} + np.arange({a}.shape[-1])",
    "np.concatenate([{a}, {a} + 1], axis={axis})",
    "whole({a}).sum(axis={axes}, keepdims={flag})",
    "{a} - whole({a}).sum(axis={axes}, keepdims=True)",
    "{real} / ({real}.max(axis={axes}, keepdims=True) + 0)",
    "{real}.min(axis={axes}) + 0",
    "np.sign(whole({a})).prod(axis={axes})",
    "({mask}).any(axis={axes})",
    "np.count_nonzero({mask})",
    "{real}.argmax(axis={axis})",
    "{real}.argmin()",
    "np.cumsum({a}, axis={axis})",
    "np.maximum.accumulate({real}, axis={axis}) + 0",
    "{a}[{mask}]",
    "whole({a})[{mask}].sum()",
    "{a}[{indices}]",
    "{a}[..., {last_indices}]",
]
STATEMENTS = [
    "{a} += {b}",
    "{a} -= {c}",
    "{a}[...] = {b}",
    "{a}[{key}] = {c}",
    "{a}[{key}] = {b}",
    "{a}[{key}] += {b}",
    "{a}[1:] = {a}[:-1] + {a}[1:]",
    "{a}[..., :-1] -= {a}[..., 1:]",
    "{a}[...] = {a}[::-1]",
    "{a}[0] = {a}[-1] * 2",
    "{a}[..., ::2] = 1",
    "{a} -= {a}[-1]",
    "{a} += {a}[..., :1]",
    "{a}[..., 0], {a}[..., -1] = {a}[..., -1] + 1, {a}[..., 0] + 2",
    "{a} -= whole({same}).sum(axis=-1, keepdims=True) > 0",
    "{a}[({mask}).reshape(len({a}), -1)[:, 0]] += 1",
    "{a}[{mask}] = {same}[{mask}] + 1",
    "for k in range(n * 14): {a} += {same} > k % 3",
    "for k in range(n): {a} = {same}[k % len({a})] - {a}",
    "with np.errstate(all='ignore'): {a} = {a} / {same}",
    "{a}[{mask}] = {c}",
    "{a}[{mask}] += {c}",
    "m = {mask}; {a}[m] = {a}[m] - {same}[m] * 2",
    "m = {mask}; {a}[m] = 1 / {same}[m]",
    "m = {mask}; {a}[m] = {a}[m][::-1]",
    "{a}[{indices}] = {c}",
    "np.add.at({a}, {indices}, 1)",
    "for _ in range(n): {a}[1:] += {same}[:-1] > 0",
    "for _ in range(n): {a} = {a} - {same}",
    "if whole({b}).sum() > 0: {a} -= {same}",
]


def whole(x):
    return np.floor(np.where(abs(x.real) < 50, x.real, 1).astype("f8"))


class Program:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        shape = [self.random.choice(SIZES) for _ in range(self.random.choice([1, 1, 2, 2, 2, 3]))]
        if seed % 8 == 0:
            shape[self.random.randrange(len(shape))] = 60_000 // int(np.prod(shape)) * max(shape) + 3
        self.usual = self.random.choice(DTYPES)
        self.arguments = [self.array(shape) for _ in range(3)]
        self.names = {f"x{k}": x.copy() for k, x in enumerate(self.arguments)}
        self.lines = []
        for _ in range(self.random.randint(2, 12)):
            any(self.try_line() for _ in range(20))

    def array(self, shape):
        pick = self.random.random
        dtype = np.dtype(self.usual if pick() < 0.7 else self.random.choice(DTYPES))
        shape = shape if pick() < 0.8 else [size if pick() < 0.6 else 1 for size in shape]
        step = self.random.choice([1, 1, 1, 1, -1, 2, 7])
        values = self.rng.integers(-8, 9, [*shape[:-1], shape[-1] * abs(step)]) / (2 if dtype.kind in "fc" else 1)
        if dtype.kind in "fc" and pick() < 0.2:
            values.flat[self.rng.integers(values.size, size=2)] = self.random.choice([np.nan, np.inf, -np.inf])
        values = values if dtype.kind in "fc" else values.astype("i8")
        return values.astype(dtype, order=self.random.choice("CCCF"))[..., ::step]

    def try_line(self):
        choice = self.random.choice
        arrays = [name for name, x in self.names.items() if isinstance(x, np.ndarray) and x.ndim]
        a = choice(arrays + arrays[-2:])
        shape = self.names[a].shape
        same = choice([name for name in arrays if self.names[name].shape == shape])
        keys = [":", ":", "1:", ":-1", "::2", "::-1", "0", "-1", "1:1"]
        axes = tuple(axis for axis in range(len(shape)) if self.random.random() < 0.5)
        is_statement = self.random.random() < 0.35
        line = choice(STATEMENTS if is_statement else EXPRESSIONS).format(
            a=a,
            b=choice([same, choice(list(self.names))]),
            c=choice(["2", "0", "-1", "0.5"]),
            same=same,
            real=f"{a}.real",
            mask=f"{same}.real > {choice([0, 0, -9, 9])}",
            dtype=choice(DTYPES[:-5] + DTYPES[-4:]),
            key=", ".join(choice(keys) for _ in shape),
            axis=self.random.randrange(len(shape)),
            axes=axes or None,
            flag=choice([True, False]),
            indices=f"np.arange(-3, 20) * 5 % {a}.shape[0] - 1",
            last_indices=f"np.arange({choice([2, 11])}) * 3 % {a}.shape[-1]",
        )
        line = line if is_statement else f"v{len(self.lines)} = {line}"
        scope = {"np": np, "whole": whole, "n": 5} | {name: np.copy(x)[()] for name, x in self.names.items()}
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error")
                exec(line, scope)
        except (TypeError, ValueError, IndexError, ArithmeticError, Warning):
            return False
        names = {name: x for name, x in scope.items() if name[0] in "xv"}
        # What an invalid conversion gives, and the sign of a NaN, are not promised.
        if max(map(np.size, names.values())) > 300_000 or (is_statement and not self.is_safe(line, a)):
            return False
        self.names = names
        self.lines.append(line)
        return True

    def is_safe(self, line, target):
        others = [x for name, x in self.names.items() if name in line]
        return self.names[target].dtype.kind in "fc" or not (
            "/" in line or any(np.result_type(x).kind in "fc" for x in others)
        )

    def source(self):
        kept = [name for name in self.names if self.random.random() < 0.3] + list(self.names)[-1:]
        return "\n    ".join(["def program(x0, x1, x2, n):", *self.lines, f"return {', '.join(kept)}"])


def messages(fn, arguments):
    with warnings.catch_warnings(record=True) as caught, contextlib.suppress(IndexError, ValueError, ZeroDivisionError):
        warnings.simplefilter("always")
        fn(*copied(arguments), 5)
    return {str(each.message) for each in caught}


def check(seed):
    program = Program(seed)
    scope, source = {"np": np, "whole": whole}, program.source()
    exec(source, scope)
    try:
        # Complex quotients may differ in the last places.
        ulps = 16 if "c" in {np.result_type(x).kind for x in program.names.values()} else 0
        jitted = sot.jit(scope["program"])
        # Sizes that vary are no longer constants, so the later calls take other paths.
        for cut in (None, 5, 11):
            arguments = [x[..., :cut] for x in program.arguments]
            assert_same_as_python(jitted, *arguments, 5, ulps=ulps)
            assert messages(jitted, arguments) <= messages(scope["program"], arguments)
    except Exception as error:
        error.add_note("\n".join([source, *(f"{x.dtype} {x.shape} {x.strides}" for x in program.arguments)]))
        raise


@pytest.mark.parametrize("seed", range(12))
def test_random_program(seed):
    check(seed)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, end="\r", flush=True)
        check(seed)
