"""Runs each line of programs.txt on seeded arguments of every dtype, layout and size, with and without the JIT.

SOT_TEST_ROUNDS sets how many kinds of argument each program gets.
"""

import ast
import os
import random
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import sot
from sot.backends.numpy.program import Program
from sot.graph import ArrayType, Op
from sot.graph.nodes import CALLS
from sot.graph.trees import leaves
from sot.graph.types import conforms
from sot.testing.same import difference, observe

LINES = [line for line in Path(__file__).with_name("programs.txt").read_text().splitlines() if line[:1] not in "#"]
DTYPES = "? b B h i I l l l L e f f d d d d d d F D".split()
LAYOUTS = "C C C F strided reversed permuted broadcast".split()
SCALARS = [bool, int, int, float, float, float, complex, np.float32, np.float64, np.int64, np.uint8]


class Arguments:
    """One choice of types, for which `draw` gives new sizes and values each time.

    a, b, o: one shape of any rank; c broadcasts to it, m is a mask of it, and x one of its axes.
    v, w: n elements; u: another length; i: indices below n. M: n by p; N: p by q; T: n by p by q;
    S: n by n, positive definite. s, t: scalars; k: a small int, seldom negative; rng: a generator.
    """

    def __init__(self, seed):
        self.random, self.values = random.Random(seed), np.random.default_rng(seed)
        pick = self.random.choice
        usual = pick(DTYPES)
        self.dtypes = {name: pick([usual, usual, usual, pick(DTYPES)]) for name in "abcovwuMNTS"}
        self.layouts = {name: pick(LAYOUTS) for name in "abcomvwuiMNTS"}
        self.scalars = {name: pick(SCALARS) for name in "st"}
        self.rank = pick([0, 1, 1, 2, 2, 2, 3, 3])
        self.stretched = [pick([False, False, True]) for _ in range(pick([self.rank, self.rank, self.rank // 2]))]
        self.axis = self.random.randrange(-self.rank, self.rank + (pick(range(12)) == 0)) if self.rank else 0

    def draw(self, names):
        pick = self.random.choice
        n, p, q = (pick([0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 9, 9, 10, 10, 11, 12, 12]) for _ in range(3))
        shape = (n, p, q)[: self.rank]
        last = shape[self.rank - len(self.stretched) :]
        shapes = dict.fromkeys("abom", shape) | dict.fromkeys("vw", (n,)) | {"u": (p,), "i": (q,), "S": (n, n)}
        shapes |= {
            "M": (n, p),
            "N": (p, q),
            "T": (n, p, q),
            "c": [1 if one else e for one, e in zip(self.stretched, last)],
        }
        others = {
            name: cls(pick([0, 1, 2, 2.5, 3] if cls is np.uint8 else [0, 1, 2, 2.5, -3]))
            for name, cls in self.scalars.items()
        }
        others |= {"n": n, "x": self.axis, "k": pick([-1, 0, 1, 1, 1, 2, 2, 2, 3, 3]), "rng": np.random.default_rng(n)}
        return [self.laid_out(self.contents(e, shapes[e], n), e) if e in shapes else others[e] for e in names]

    def contents(self, name, shape, n):
        if name in "im":
            return self.values.integers(-n, n or 1, shape) if name == "i" else np.array(self.values.random(shape) < 0.5)
        dtype = np.dtype(self.dtypes[name])
        if name == "S":
            return (np.eye(n) * 4 * n + np.add.outer(*[self.values.integers(0, 2, n)] * 2)).astype(dtype)
        # Sums of a few quarters are exact in any order.
        array = np.array(self.values.integers(-2 * (dtype.kind != "u"), 4, shape) / (4 if dtype.kind in "fc" else 1))
        if dtype.kind == "f" and array.size and self.random.random() < 0.15:
            array.flat[self.values.integers(0, array.size, 2)] = self.random.choices(
                [np.nan, np.inf, -np.inf, -0.0], k=2
            )
        return np.array(array + 1j * self.values.integers(-1, 2, shape) if dtype.kind == "c" else array).astype(dtype)

    def laid_out(self, array, name):
        layout = self.layouts[name] if array.ndim else "C"
        if layout == "strided":
            return np.repeat(array, 2, -1)[..., ::2]
        if layout == "reversed":
            return array[::-1].copy()[::-1]
        if layout == "permuted":
            return np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0)
        if layout == "broadcast" and name not in "oS":
            return np.broadcast_to(array[:1], array.shape)
        return array.copy("F" if layout == "F" else "C")


class Audited(Program):
    """The reference backend, which also notes each claim of the graph's that the run does not bear out."""

    def __init__(self, graph, faults):
        self.faults = faults
        super().__init__(graph)

    def node(self, node):
        if node.op in CALLS and not hasattr(node.fn, "audited"):
            node.attrs = replace(node.attrs, fn=self.audited_call(node, node.fn))
            if probe := node.probe:
                probe.function = self.audited_call(node, probe.function)
        super().node(node)
        for value in node.outputs if node.op not in (Op.COND, Op.LOOP) else ():
            shape = value.type.shape if isinstance(value.type, ArrayType) else ()
            sizes = [None if type(size) is not int and self.is_new(size, node) else size for size in shape]
            self.line(f"{self(self.audited_value(node, value.type))}({self(value)}, {self.tuple(sizes)})")

    def is_new(self, size, node):
        return size.node is not None and size.node.op is Op.DIM and size.node.inputs[0] in node.outputs

    def audited_value(self, node, kind):
        def audit(value, sizes):
            # A field need not be aligned, so its copy is held to the type.
            is_loose = node.op is Op.FIELD and not value.flags.aligned
            right = conforms(value.copy("K") if is_loose else value, kind) and all(
                size in (None, actual) for size, actual in zip(sizes, np.shape(value) if sizes else ())
            )
            if not right:
                found = (value.dtype, value.shape, value.strides) if type(value) is np.ndarray else type(value)
                self.faults.append(f"{node.op.name} promised {kind} with sizes {sizes}, and gave {found}")

        return audit

    def audited_call(self, node, function):
        attrs = node.attrs
        slots = leaves((attrs.args, attrs.kwargs))

        def audit(*args, **kwargs):
            given = [(x, slot) for x, slot in zip(leaves((args, kwargs)), slots) if type(x) is np.ndarray]
            kept = [(x, x.tobytes()) for x, slot in given if getattr(slot, "index", None) not in attrs.writes]
            written = [x for x, slot in given if getattr(slot, "index", None) in attrs.writes]
            result = function(*args, **kwargs)
            if any(x.tobytes() != old and not any(np.may_share_memory(x, y) for y in written) for x, old in kept):
                self.faults.append(f"{function} wrote to an argument")
            made = [x for x in leaves(list(result) if isinstance(result, tuple) else result) if type(x) is np.ndarray]
            if attrs.fresh and any(np.may_share_memory(x, y) for x in made for y, _ in given):
                self.faults.append(f"{function} gave a result that is not fresh")
            return result

        audit.audited = True
        return audit


def function_of(statements):
    """A function of the names that the statements use, which returns the value of the last one."""
    used = {node.id for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)}
    names = [name for name in [*"abcomxvwuiMNTSstkn", "rng"] if name in used]
    lines = list(map(ast.unparse, statements))
    if isinstance(statements[-1], ast.Expr):
        lines[-1] = f"return {lines[-1]}"
    namespace = {"np": np}
    exec(f"def program({', '.join(names)}):\n    " + "\n    ".join(lines), namespace)
    return namespace["program"], names


def programs_of(line):
    """Each item of a final tuple is tried alone, so that one that raises does not hide the others."""
    *setup, last = ast.parse(line.removeprefix("~ ")).body
    items = last.value.elts if isinstance(last, ast.Expr) and isinstance(last.value, ast.Tuple) else None
    return [[*setup, ast.Expr(item)] for item in items] if items else [[*setup, last]]


def strides_differ(want, got):
    if isinstance(want, tuple | list):
        return any(map(strides_differ, want, got))
    if type(want) is not np.ndarray or not want.size:
        return False
    orders = [
        np.argsort([-abs(step) for step, n in zip(x.strides, x.shape) if n > 1], kind="stable") for x in (want, got)
    ]
    return (
        list(orders[0]) != list(orders[1])
        or want.flags.writeable != got.flags.writeable
        or want.flags.owndata != got.flags.owndata
    )


def wraps(given):
    """Whether a negative number may be put into an unsigned dtype, which is left to NumPy."""
    return any(np.ndim(x) == 0 and x in (-1, -3) for x in given) and any(np.asarray(x).dtype.kind == "u" for x in given)


def disagreement(statements, seed, may_exit=False, backend=None, calls=2):
    """What goes wrong in a few calls of one jitted function, if anything does."""
    (function, names), arguments, faults = function_of(statements), Arguments(seed), []
    jitted = sot.jit(function, backend=backend or (lambda graph: Audited(graph, faults).function("run", "<audited>")))
    for call in range(calls):
        given, before = arguments.draw(names), jitted.cache_info()
        want, got = observe(function, given), observe(jitted, given)
        _, _, breaks, exits, fallbacks = np.subtract(jitted.cache_info(), before)
        if found := difference(want, got):
            faults.append(found)
        elif strides_differ(want.result, got.result):
            faults.append("the order, the writability or the ownership differs")
        elif not want.error and (breaks or fallbacks):
            causes = observe(partial(sot.explain, jitted), given).result.breaks
            faults += [each.reason for each in causes if "read-only" not in each.reason]
        elif exits and not (want.error or want.warned or may_exit or wraps(given)):
            faults.append("there was a side exit")
        if faults:
            shown = [(x.dtype.name, x.shape, x.strides) if type(x) is np.ndarray else x for x in given]
            return (
                f"{faults[0]}, in call {call} of {'; '.join(map(ast.unparse, statements))} with seed {seed} on {shown}"
            )
    return None


@pytest.mark.parametrize("line", LINES)
def test_program_agrees_with_numpy(line):
    for turn in range(int(os.environ.get("SOT_TEST_ROUNDS", "1"))):
        for k, statements in enumerate(programs_of(line)):
            assert disagreement(statements, zlib.crc32(f"{line}{turn}{k}".encode()), line.startswith("~")) is None
