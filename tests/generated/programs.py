"""Writes random programs: nested loops and branches over overlapping views, mixed scalars and Python's containers.

All that steers a program is exact, so results must agree bit for bit. What may round differently goes in `rough`.
"""

import numpy as np

PRELUDE = """\
import collections, contextlib, dataclasses, enum, functools, itertools, math, operator
import numpy as np
from sot.psdb import breakgraph

Pair = collections.namedtuple("Pair", "low high")
COUNT = 0

class Mode(enum.Enum):
    UP = 1
    DOWN = 2

@dataclasses.dataclass
class Box:
    value: object = 0
    def __add__(self, other):
        return Box(self.value + other)
    @property
    def doubled(self):
        return self.value * 2

class Shifted(Box):
    def __add__(self, other):
        return super().__add__(other + 1)

@contextlib.contextmanager
def noting(log, what):
    log.append(what)
    try:
        yield what
    finally:
        log.append(-what)

def mix(x, y=1, *rest, scale=2, **named):
    return x * scale - y + len(rest) + len(named)

def first_above(values, limit):
    for position, value in enumerate(values):
        if value > limit:
            return position
    return -1

def evens(count):
    for k in range(count):
        if k % 2 == 0:
            yield k

def bump(values, at):
    values[at] += 1
    return values[at]

def interrupted(x):
    breakgraph()
    return x

"""

REAL_DTYPES = ["f8"] * 5 + ["i8"] * 3 + ["f4", "f4", "i4", "i2", "i1", "u1", "u2", "u4", "u8", "f2", "?"]


INTEGERS = [
    *("$i + $i", "$i - $i", "$i * 3", "$i * $i % 11", "$i // 2", "$i % 5", "$i & 6", "$i ^ $i", "$i >> 1", "-$i"),
    *("abs($i)", "min($i, $i)", "max($i, $i)", "$i if $c else $i", "len($v)", "m.shape[0]", "int(bool($c))"),
    *("first_above($v, $s)", "int(np.argmax($v))", "int(($v > $s).sum())", "divmod($i, 3)[1]", "(3, 1, 2)[$i % 3]"),
    *("$i // ($i or 2)", "len(a[$i:$i])", "sum(evens($i % 6))", "Mode(1 + flag).value", "$i + ($i << 61) % 7"),
]
SCALARS = [
    *("$s + $s", "$s - $s", "$s * 0.5", "$s * $i", "$s / 4", "$s / ($s or 2)", "$s // 2", "$s % 3", "abs($s)", "$i"),
    *("$t[$k]", "$t[$k]", "m[$i % len(m), $k]", "min($s, $s)", "max($s, $s)", "$s if $c else $s", "float($s)"),
    *("$s or $s", "$v.max() + 0", "$v.min() + 0", "whole($v).sum()", "whole($v) @ whole($v)", "math.sqrt(abs($s))"),
    *("np.float32($s)", "np.sqrt(abs($s))", "mix($s, scale=$i)", "mix(*($s, $i, 0), **{'extra': 1})", "$t[$k].item()"),
    *("Pair($s, $s).high", "(Shifted($s) + $i).doubled", "(lambda t: t + y)($s)", "functools.partial(mix, y=$i)($s)"),
    *("sum(t * 2 for t in $v)", "max(map(abs, $v))", "[t + 1 for t in $v][0]", "{'a': $s, 'b': $s}['b']", "z[$k].real"),
    *("functools.reduce(operator.add, ($s, $s, 1))", "bump($t, $k)", "rng.random()", "data[$i % len(data)]"),
    *("complex($i, 2).imag", "next(iter($v))", "whole($m).sum()", "whole($v).mean()", "rng.integers(5)"),
]
VECTORS = [
    *("$v + $v", "$v * $v", "$v * 1 - $v", "$v * $s", "$s + $v", "$v / 2", "$v // 3", "$v % 4", "abs($v)", "$v ** 2"),
    *("np.where($v > $s, $v, $s)", "np.maximum($v, $v) + 0", "np.clip($v, 0, 3) + 0", "$v[::-1]", "$v.copy()"),
    *("np.cumsum($v)", "np.sort($v + 0)", "np.roll($v, $i)", "$v.astype(np.float32)", "$v[np.arange(n) * 2 % n]"),
    *("np.concatenate([$v[1:], $v[:1]])", "np.arange(n) * $i", "np.full(n, $s)", "np.zeros_like($v)", "np.floor($v)"),
    *("m[$i % len(m)]", "whole($m).sum(axis=0)", "$m.max(axis=0) + 0", "np.sqrt(abs($v))", "($v > $v) * 2", "z.imag"),
    *("$v if $c else $v", "np.diff($v * 1, prepend=0)", "whole($m).T @ np.ones(len(m))", "np.pad($v, 1)[2:]"),
    *("$v.reshape(1, -1)[0]", "np.sign($v * 1)", "np.take($v, np.argsort($v, kind='stable'))", "rng.random(n)"),
]
MATRICES = [
    *("$m + $v", "$m * $s", "$m * 1 - $m", "$m[::-1]", "$m.T.copy().T", "np.where($m > $v, $m, 1)", "$m[:, ::-1]"),
    *("$m * 1 - $m.min(axis=1, keepdims=True)", "np.cumsum($m, axis=0)", "np.outer(m[:, 0], $v)", "abs($m)"),
]
CONDITIONS = [
    *("$s < $s", "$s >= $s", "$s == $s", "$i != $i", "$i % 2 == 0", "$c and $c", "$c or $c", "not $c", "0 <= $s < $s"),
    *("($v > $s).any()", "np.all($v >= $v)", "$i in (1, 2)", "any(t > 2 for t in $v)", "isinstance($s, float)"),
    *("best is None", "math.isnan($s)", "$i in range(2, 9, 3)"),
]
STATEMENTS = [
    *("$x = $s", "$x = $s", "$x += $s", "$x *= 0.5", "i = $i % 1009", "j = $i % 13", "j += 1", "x, y = y, $s"),
    *("$t[$k] = $i % 50", "$t[$k] += 1", "u[$k] = $s", "m[$i % len(m), $k] = $i % 9", "u = $v * 1.0", "v = $v * 0.5"),
    *("u, v = v, u", "a, b = b, a", "u[:] = $v", "u += $v", "a[1:] = b[:-1]", "b[::-1] = a", "a[:-1] += a[1:]"),
    *("u[1:-1] = (u[2:] + u[:-2]) * 0.5", "u[$i:$i] = $s", "u[$v > $s] = $s", "v[v > $s] *= 0.5", "m[:] = m[::-1]"),
    *("u[np.arange(n) // 2] += 1", "np.add.at(u, np.arange(n) // 2, 1)", "np.multiply(u, $s, out=v)", "u = u[::-1]"),
    *("m[:, $k] = $i % 9", "grid[...] = $m", "grid += $v", "z += $v", "z[$k] = complex($i, 1)", "u[$k:] = v[-1]"),
    *("log.append($s)", "log.append(($i, $s))", "kept.append($v * 1)", "table['k'] = $s", "box.value = $s"),
    *("table[flag] = $i", "print($i, $s, f'{$x:.3f}')", "COUNT += 1", "add($s)", "data[0] = $i", "best = $s"),
    *("if best is None or $s > best: best = $s", "if $c and $c and $c: return $s, u", "assert $c or $c or $c, 'no'"),
    *("if $c and $c and $c: raise KeyError($i)", "x, *rest = $s, $s, $i", "rough = np.exp(-abs(1.0 * $v)).sum()"),
    *("rough = np.tanh(1.0 * $v)", "first, second = a[:2]", "big = big * 1000003 + $i", "$x = whole(u[u > $s]).sum()"),
]
FOR_LOOPS = [
    *("for @ in range(n):", "for @ in range(n):", "for @ in range($i % 5):", "for @ in range(2):"),
    *("for @ in range(1, n - 1):", "for @ in range(n - 1, -1, -2):", "for @ in reversed(range(p)):"),
    *("for @, $x in enumerate($v):", "for @, ($x, $x) in enumerate(zip(a, $v), 1):", "for @ in (1, 0, 2):"),
    *("for @, j in np.ndindex(len(m), 2):", "for @, $x in enumerate(data):", "for @ in evens(p):"),
    *("for @, row in enumerate(m):", "for $x, @ in zip(reversed(b), range(6)):"),
]
WHILE_LOOPS = [
    "@ = 0\nwhile @ < $i % 6 and @ < 5:\n    @ += 1",
    "@ = 0\nwhile $c and @ < 4:\n    @ += 1",
    "@ = p\nwhile True:\n    @ -= 1\n    if @ < 0: break",
]
BRANCHES = [["if $c:"], ["if $c:", "else:"], ["if $c:", "elif $c:", "else:"]]
BLOCKS = [
    ["try:", "except IndexError:"],
    ["try:", "except (KeyError, ZeroDivisionError):", "else:"],
    ["try:", "finally:"],
    ["with np.errstate(all='ignore'):"],
    ["with noting(log, $i):"],
    ["with contextlib.suppress(AssertionError):"],
    ["match $i % 3, flag:\n    case 0, _:", "    case 1 | 2, True:"],
]


class Writer:
    """`a`, `b`, `u` and `v` are vectors of length `n`; `m` is a matrix with rows of that length; `z` is complex."""

    integers, scalars, vectors, conditions = INTEGERS, SCALARS, VECTORS, CONDITIONS
    statements, for_loops, blocks = STATEMENTS, FOR_LOOPS, BLOCKS
    #: What the module has before the program, whose `state` is compared after each call, and what the program rebinds.
    header, own_globals = "def state():\n    return None\n", "COUNT"

    def __init__(self, random, breaks):
        self.random = random
        self.breaks = breaks
        self.lines = []
        self.counters = []
        self.loops = 0
        self.names = 0

    def pick(self, *options):
        return self.random.choice(options)

    def kinds(self):
        kinds = {"i": self.integer, "s": self.scalar, "v": self.vector, "c": self.condition, "k": self.index}
        return kinds | {"m": self.matrix, "t": lambda _: self.pick(*"abuv"), "x": lambda _: self.pick(*"xyw")}

    def fill(self, template, depth):
        """Each `$` and a letter stands for an expression of that kind."""
        kinds, (head, *rest) = self.kinds(), template.split("$")
        return head + "".join(kinds[part[0]](depth - 1) + part[1:] for part in rest)

    def expression(self, depth, leaves, branches):
        if depth <= 0 or self.random.random() < 0.25:
            return self.fill(self.pick(*leaves), 0)
        return "(" + self.fill(self.pick(*branches), depth) + ")"

    def index(self, depth):
        if self.random.random() < 0.04:
            return self.integer(depth)
        return self.pick("0", "-1", f"{self.integer(depth)} % n", f"{self.integer(depth)} % n - n")

    def integer(self, depth):
        leaves = ["0", "1", "2", "3", "-2", "i", "j", "n", "p", *self.counters * 3]
        return self.expression(depth, leaves, self.integers)

    def scalar(self, depth):
        leaves = ["x", "y", "w", "q", "0.5", "-1.5", "2", "i", "a[0]", "b[-1]", "box.value", "table['k']"]
        return self.expression(depth, leaves + self.counters, self.scalars)

    def vector(self, depth):
        return self.expression(depth, ["a", "b", "u", "v", "m[0]", "a[::-1]"], self.vectors)

    def matrix(self, depth):
        return self.expression(depth, ["m"], MATRICES)

    def condition(self, depth):
        return self.expression(depth, ["x > 1", "i < j", "flag", "a[0] > b[0]", "p % 2"], self.conditions)

    def block(self, indent, depth, most=3):
        for _ in range(self.random.randint(1, most)):
            roll = self.random.random()
            if depth > 0 and roll < 0.42:
                self.compound(indent, depth)
            elif self.loops and roll < 0.5:
                self.write(indent, f"if $c: {self.pick('break', 'continue')}")
            elif self.breaks and roll > 0.9:
                self.write(indent, self.pick("breakgraph()", "$x = $s + interrupted($s)", "$t[$k] = interrupted(1)"))
            else:
                self.write(indent, self.pick(*self.statements))

    def write(self, indent, template):
        self.lines += ["    " * indent + line for line in self.fill(template, 3).split("\n")]

    def compound(self, indent, depth):
        self.names += 1
        name, kind = f"k{self.names}", self.pick("for", "for", "for", "while", "if", "if", "other")
        if kind in ("for", "while"):
            header = self.pick(*self.for_loops) if kind == "for" else self.pick(*WHILE_LOOPS)
            self.write(indent, header.replace("@", name))
            self.counters.append(name)
            self.loops += 1
            self.block(indent + 1, depth - 1)
            self.loops -= 1
            self.counters.pop()
            clauses = ["else:"] * (self.random.random() < 0.15)
        else:
            clauses = self.pick(*(BRANCHES if kind == "if" else self.blocks))
        for clause in clauses:
            self.write(indent, clause)
            extra = clause.count("    ")
            if clause == "finally:":
                self.write(indent + 1, self.pick("log.append($i)", "$t[0] = 1", "i = $i % 7"))
            else:
                self.block(indent + 1 + extra, depth - 1, 2)


def write_program(writer, depth=3):
    """The source of a module whose function `program` takes what `make_arguments` gives."""
    writer.block(1, depth, depth + 2 if depth > 2 else depth + 1)
    return "\n".join(
        [
            writer.header,
            "def whole(values):\n    return np.floor(np.clip(values * 1.0, -8, 8)).astype(np.float64) + 0.0\n",
            "def program(a, b, m, z, p, q, flag, data, log, table, rng, text):",
            f"    global {writer.own_globals}",
            "    n, i, j, x, y, w, best, rough, big, total = len(a), 0, p, 0, 1.5, q, None, 0.0, 1, 0",
            "    u, v, grid, kept, box = a * 1.0, np.ones(n), np.zeros(m.shape), [], Box(q)",
            "    def add(amount):\n        nonlocal total\n        total = total + amount",
            *writer.lines,
            "    return (i, j, x, y, w, best, big, total, u, v, a, grid, kept, box), rough",
            "",
        ]
    )


def make_arguments(random, dtypes):
    """Vectors that may overlap each other or the matrix, in any layout."""
    rng = np.random.default_rng(random.getrandbits(32))
    n, rows = random.choice([2, 3, 5, 9, 9, 10, 12, 19]), random.choice([1, 2, 3, 9])

    def values(dtype, *shape):
        low = 0 if np.dtype(dtype).kind in "ub" else -6
        return (rng.integers(low, 9, shape) / (4 if np.dtype(dtype).kind == "f" else 1)).astype(dtype)

    base, m = values(dtypes[0], 2 * n + 2), values(dtypes[2], 2 * rows, 2 * n)
    m = random.choice([m[:rows, :n].copy(), m[:rows, :n].copy(), m[:rows, :n].copy("F"), m[::2, ::-2], m[rows:, n:]])
    a = random.choice([base[:n], base[:n], base[:n], base[: 2 * n : 2], base[n:0:-1]])
    b = random.choice([*[values(dtypes[1], n)] * 4, base[1 : n + 1], base[n : 2 * n], a, m[-1]])
    z = (values("f8", n) + 1j * values("f8", n)).astype(dtypes[3])
    q = random.choice([0.25, 3.0, 2, np.float64(1.5), np.float32(2.5), np.int64(3)])
    data = values("f8", random.choice([3, 3, 40])).tolist()
    text = random.choice(["Mean value", " 12 ", "a,b,,c", "", "straße\t1\n2"])
    return a, b, m, z, random.randint(0, 7), q, random.random() < 0.5, data, [], {"k": 1}, rng, text


def pick_dtypes(random):
    return [*(random.choice(REAL_DTYPES) for _ in range(3)), random.choice(["c16", "c8"])]
