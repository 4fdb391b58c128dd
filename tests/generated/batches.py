"""Compares `vmap` of generated programs with the loop. As a command, it runs many:

python -m tests.generated.batches --count 2000
"""

import argparse
import collections
import traceback
import warnings
from random import Random
from unittest import mock

import numpy as np

import sot
from sot.runtime import settings
from sot.variables.models.batching import tracing
from tests.generated import arrays
from tests.generated.check import library
from tests.transforms.autodiff import random_programs


class Writer(random_programs.Writer):
    """Adds what makes stacks pay, and what ends by the data."""

    def statement(self):
        if self.random.random() < 0.6:
            return super().statement()
        return self.pick(
            "{v} = np.tanh(np.eye(10)[::-1] @ {V})",
            "{v} = np.tanh({V} @ np.tri(10) / 3)",
            "m[:] = np.sin(m @ np.tri(10))",
            "{v} = np.sort({V} + np.arange(10) / 1e3)",
            "{s} = np.sin({V} @ {V})",
            "{s} = np.cos({v}[{v} > 0.4321].sum())",
            "{v} = {V} if {S} > 0.5432 else {V}",
            "while {s} > 0.3456: s, t = s / 2, t / 2",
        )


def _looped(fn, args, axes, size):
    rows = [
        fn(*(x if axis is None else np.moveaxis(x, axis, 0)[k] for x, axis in zip(args, axes))) for k in range(size)
    ]
    return [np.stack(column) for column in zip(*rows)]


def _batched(fn, args, axes, backend):
    """The results, and whether the batching pass made them."""
    mapped = sot.jit(sot.vmap(fn, axes), backend=backend)
    with mock.patch.object(tracing, "batch", wraps=tracing.batch) as batch:
        results = mapped(*args)
    info = mapped.cache_info()
    return results, batch.called and not (info.breaks or info.fallbacks or info.exits)


def check_statements(seed, backend, *, gradient=False):
    source, function, example = random_programs.random_program(seed, Writer)
    random, rng = Random(seed), np.random.default_rng(seed)
    size, copies = random.choice([1, 3, 9, 12]), gradient or random.random() < 0.85
    axes = [0, random.choice([0, 1, None]), random.choice([0, 2, None]), random.choice([0, None])]
    axes += [random.choice([0, None, None]), random.choice([0, None, None, None])]

    def varied(x):
        return rng.permutation(x) if np.ndim(x) == 1 else rng.integers(7) if type(x) is int else x * rng.uniform(0.5, 1)

    def scalar(a, b, m, *rest):
        return function(a.copy(), b.copy(), m.copy(), *rest) if copies else function(a, b, m, *rest)

    def fn(*args):
        return (scalar(*args),)

    args = [x if axis is None else np.stack([varied(x) for _ in range(size)], axis) for x, axis in zip(example, axes)]
    own, by_a = [np.copy(x) if np.ndim(x) else x for x in args], sot.grad(sot.jit(scalar, backend="numpy"))
    expected = _looped((lambda *x: (by_a(*x),)) if gradient else fn, own, axes, size)
    results, is_batched = _batched((lambda *x: (by_a(*x),)) if gradient else fn, args, axes, backend)
    if gradient:
        whole = sot.grad(sot.jit(lambda *x: sot.vmap(scalar, axes)(*x).sum(), backend=backend))
        results, expected = [*results, whole(*args)], expected * 2
    for actual, wanted in zip([*results, *args], [*expected, *own], strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-8, atol=1e-10, strict=True, err_msg=f"{source}\n{axes}")
    return is_batched


def check_gradients(seed, backend):
    return check_statements(seed, backend, gradient=True)


def check_chain(seed, backend):
    """A chain of NumPy calls, on copies of arrays whose elements are shuffled for each example."""
    random, rng = Random(seed), np.random.default_rng(seed)
    source, example = arrays.write_program(random, random.randint(2, 4))
    if "rng" in source or "random" in source:
        return False
    exec(source, namespace := dict(vars(library)))
    program, size = namespace["program"], random.choice([1, 3, 9])
    is_array = [type(x) is np.ndarray for x in example]
    axes = [0, *(0 if each and random.random() < 0.7 else None for each in is_array)]

    def fn(unused, *args):
        results = program(*[x.copy("K") if each else x for x, each in zip(args, is_array)])
        return [x for x in results if isinstance(x, np.ndarray | np.generic | float)]

    def varied(x):
        return np.stack([rng.permutation(x.flatten()).reshape(x.shape) for _ in range(size)])

    args = [np.arange(size), *(x if axis is None else varied(x) for x, axis in zip(example, axes[1:]))]
    with warnings.catch_warnings(action="ignore"):
        try:
            if len({len(fn(*(x if a is None else x[k] for x, a in zip(args, axes)))) for k in range(size)}) > 1:
                return False
            expected = _looped(fn, args, axes, size)
        except Exception:  # The shuffled elements do not suit the program, or give it results of several shapes.
            return False
        results, is_batched = _batched(fn, args, axes, backend)
    for actual, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind in "fc":
            scale = np.finfo(wanted.dtype).eps * 100
            np.testing.assert_allclose(actual, wanted, rtol=scale, atol=scale * 10, strict=True, err_msg=source)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True, err_msg=source)
    return is_batched


def run_checks(description, checks, what_counts):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--backend", default="native")
    parser.add_argument("--kind", choices=checks, default="statements")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--count", type=int, default=1000)
    options, totals = parser.parse_args(), collections.Counter(differ=0, counted=0)
    settings.raise_faults = True
    for seed in range(options.first, options.first + options.count):
        try:
            totals["counted"] += checks[options.kind](seed, options.backend)
        except Exception:
            totals["differ"] += 1
            print(f"seed {seed}: {traceback.format_exc(limit=-4)}", flush=True)
    print(f"{options.count} programs: {totals['differ']} differ, {totals['counted']} {what_counts}")
    raise SystemExit(bool(totals["differ"]))


if __name__ == "__main__":
    kinds = {"statements": check_statements, "gradients": check_gradients, "chains": check_chain}
    run_checks(__doc__, kinds, "went through the batching pass")
