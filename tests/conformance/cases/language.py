"""Ordinary Python constructs mixed with array code."""

import collections
import contextlib
import dataclasses
import enum
import math

import numpy as np

from tests.conformance.observing import outcome_of


def case_inner_generator_runs_lazily(jit):
    """A generator's body advances only when asked, and sees writes made in between."""

    def snapshots(x, log):
        for k in range(3):
            log.append(f"make {k}")
            yield x * 1.0 + k

    def f(x, log):
        source = snapshots(x, log)
        log.append("created")
        x += 10.0
        a = next(source)
        x += 10.0
        log.append("between")
        return a, next(source)

    g = jit(f)
    log = []
    return [g(np.arange(2.0), log) for _ in range(3)], log


def case_jitted_generator_function(jit):
    """A decorated generator function supports next, send and close."""

    def f(x, log):
        try:
            while True:
                step = yield x * 2
                x = x + (1 if step is None else step)
        finally:
            log.append("closed")

    g = jit(f)
    log, seen = [], []
    for _ in range(2):
        it = g(np.arange(3), log)
        seen += [type(it).__name__, next(it), it.send(5), next(it), len(log)]
        it.close()
    return seen, log


def case_generator_based_context_manager(jit):
    """A contextmanager's setup and teardown surround the body, also on an early return."""
    settings = {"scale": 1.0}

    @contextlib.contextmanager
    def scaled(k):
        old, settings["scale"] = settings["scale"], k
        try:
            yield
        finally:
            settings["scale"] = old

    def f(x, early):
        with scaled(8.0):
            inside = x * settings["scale"]
            if early:
                return inside
        return inside + x * settings["scale"]

    g = jit(f)
    return [(g(np.arange(3.0), early), settings["scale"]) for early in (False, False, True, True)]


def case_lambdas_bind_late(jit):
    """Lambdas made in a loop share the loop variable, unless a default pins it."""

    def f(x):
        late, pinned = [], []
        for k in range(3):
            late.append(lambda v: v + k)
            pinned.append(lambda v, k=k: v + k)
        return [h(x) for h in late], [h(x) for h in pinned]

    g = jit(f)
    return g(np.arange(2)), g(np.arange(2) * 7)


def case_returned_closure_keeps_its_arrays(jit):
    """Closures returned by separate calls have separate, working cells."""

    def f(x):
        total = x * 2.0

        def add(v):
            nonlocal total
            total = total + v
            return total

        return add

    g = jit(f)
    adders = [g(np.arange(3.0) + k) for k in range(3)]
    return [add(1.0) for add in adders + adders[:2]]


def case_comprehension_scope_and_walrus(jit):
    """A comprehension variable stays private while a walrus target leaks out."""

    def f(m):
        row = "untouched"
        sums = [last := row.sum() for row in m if row[0] >= 0]
        named = {f"c{j}": m[:, j] * 2 for j in range(m.shape[1])}
        return row, sums, last, list(named.items())

    g = jit(f)
    inputs = ([[1, 2], [3, 4]], [[5, 6], [7, 8]], [[1, 2], [-3, 4]], [[-1, 2], [-3, 4]])
    return [outcome_of(g, np.array(m)) for m in inputs]


def case_star_arguments_and_unpacking(jit):
    """Star arguments, keyword order and starred targets behave as usual."""

    def f(*arrays, **weights):
        head, *middle, tail = arrays
        a, b = head
        total = sum(middle, tail * a) + b
        for w in weights.values():
            total = total * 2 + w
        return total, type(middle).__name__, list(weights)

    g = jit(f)
    p, q = np.array([1, 2]), np.array([10, 20])
    return (
        g(p, q, u=1, v=5),
        g(p, q, u=1, v=5),
        g(p, q, v=5, u=1),
        g(p, q, q, p),
        outcome_of(g, p),
        outcome_of(g, np.arange(3), q),
    )


def case_match_statement(jit):
    """Structural pattern matching picks the branch for the current subject."""

    class Mode(enum.Enum):
        FLIP = 1
        KEEP = 2

    def f(x, spec):
        match spec:
            case np.ndarray(ndim=1):
                return x - spec
            case Mode.FLIP:
                return x[::-1] + 0
            case ("clip", low, high):
                return np.clip(x, low, high)
            case {"times": k}:
                return x * k
            case int(k) if k > 0:
                return x + k
        return None

    g = jit(f)
    x = np.arange(4)
    specs = (Mode.FLIP, Mode.KEEP, ("clip", 1, 2), ["clip", 0, 1], {"times": 3}, 2, -2, x * 2)
    return [g(x, spec) for spec in specs + specs]


def case_dataclass_and_namedtuple_results(jit):
    """Objects built inside the function come back with their own classes and fields."""
    Span = collections.namedtuple("Span", "low high")

    @dataclasses.dataclass
    class Summary:
        centred: np.ndarray
        span: Span
        notes: list = dataclasses.field(default_factory=list)

        def __post_init__(self):
            self.notes.append(self.centred.size)

    def f(x):
        return Summary(x - x.mean(), Span(x.min(), high=x.max()))

    g = jit(f)
    results = [g(np.array([1.0, 2.0, 3.0, top])) for top in (6.0, 10.0, -2.0)]
    return [(type(r) is Summary, type(r.span) is Span, r.centred, tuple(r.span), r.notes) for r in results]


def case_decorated_method_with_super(jit):
    """The decorator works on methods, including ones that call super()."""

    class Affine:
        def __init__(self, k):
            self.k = k

        def run(self, x):
            return x * self.k

    class Shifted(Affine):
        @jit
        def run(self, x):
            return super().run(x) + 1.0

    a, b, x = Shifted(2.0), Shifted(-3.0), np.arange(3.0)
    return a.run(x), a.run(x), b.run(x), Shifted.run(b, x)


def case_recursion_through_the_decorated_name(jit):
    """A function may call its own decorated self on smaller arrays."""

    def f(x):
        if len(x) <= 1:
            return x * 1
        half = len(x) // 2
        return np.concatenate([g(x[half:]), g(x[:half]) + 100])

    g = jit(f)
    return g(np.arange(7)), g(np.arange(7) * 2), g(np.arange(4))


def case_boolean_operators_return_operands(jit):
    """and, or and chained comparisons short-circuit and yield an operand, not a bool."""

    def f(x, i):
        guarded = i < len(x) and x[i]
        return guarded, x.sum() or "empty", 0 < x[0] <= x[-1], not x[0]

    g = jit(f)
    inputs = (([1, 2], 1), ([3, 2], 1), ([0, 0], 1), ([1, 2], 2))
    return [g(np.array(x), i) for x, i in inputs]


def case_builtins_and_math_on_array_scalars(jit):
    """Builtins and the math module give Python types and Python errors."""

    def f(x):
        s = x.sum()
        return (
            int(s),
            float(s),
            round(s),
            round(s, 1),
            math.floor(s),
            s.item(),
            abs(s),
            divmod(s, 2),
            max(x),
            isinstance(s, float),
            f"{s:.2f}",
            math.sqrt(s),
        )

    g = jit(f)
    inputs = ([1.0, 1.5], [3.0, 0.5], [-3.0, 0.5], [np.nan, 0.5], [np.inf, 0.5])
    return [outcome_of(g, np.array(x)) for x in inputs]
