"""The arguments of programs: ordinary ones, and ones with the surprises that compiled code has not seen."""

import math
from array import array
from collections import OrderedDict, defaultdict, deque
from random import Random
from types import SimpleNamespace

import numpy as np

_EDGES = [2**31, 2**30 - 1, -(2**30), 2**53 + 1, 2**62, 2**63 - 1, -(2**63), 2**63, 2**64 + 3, -(10**30)]


class Arguments:
    """Has a method for each parameter. `surprise` is the chance of something unusual at each place."""

    def __init__(self, seed, namespace, surprise):
        self.random, self.library, self.surprise = Random(seed), SimpleNamespace(**namespace), surprise
        self.made = {}

    def make(self, parameters):
        for name in parameters:
            self.made[name] = PARAMETERS[name](self)
        return list(self.made.values())

    def either(self, usual, *unusual):
        return self.random.choice(unusual) if self.random.random() < self.surprise else usual

    def several(self, make):
        return [make() for _ in range(self.either(self.random.randint(3, 8), 0, 1, 2, 20))]

    def integer(self):
        usual = self.random.randint(-4, 12) if self.random.random() < 0.8 else self.random.randint(2000, 9000)
        edge = self.random.choice(_EDGES) + self.random.randint(-1, 1)
        odd = self.random.choice([True, False, usual + 0.5, float(usual), None, self.library.Odd(usual), np.int64(3)])
        return self.either(usual, edge, odd)

    def real(self):
        usual = self.random.randint(-40, 40) / self.random.choice([4, 10])
        return self.either(usual, float("nan"), -0.0, math.inf, -math.inf, 5e-324, 1e308, 2, True, np.float64(usual))

    def word(self):
        usual = "".join(self.random.choices("aabbc1", k=self.random.randint(1, 4)))
        unusual = "", usual + "é", usual + "€", "😀" + usual, " -12 ", "٣", "ß", self.library.Loud(usual)
        return self.either(usual, *unusual, self.random.choice([None, b"ab", "a\0"]))

    def integers(self):
        usual = self.several(self.integer)
        return self.either(usual, usual, usual, self.library.Backwards(usual), tuple(usual), self.made.get("xs", usual))

    def text(self):
        words = [word for word in self.several(self.word) if isinstance(word, str)]
        return "".join(word + self.random.choice("   ,,\n") for word in words)

    def table(self):
        keys = self.several(lambda: self.either(self.random.randrange(9), 1.0, True, "ab", (0, 1), None, -1, 2**61))
        usual = {key: self.integer() for key in keys}
        return self.either(usual, self.library.Lenient(usual), defaultdict(int, usual), OrderedDict(usual))

    def grid(self):
        rows = self.several(lambda: [self.integer() for _ in range(self.either(3, 2, 4, 4))])
        return self.either(rows, rows + rows[:1], [*rows, self.made.get("xs", (1, 2, 3))])

    def node(self):
        node = self.either(self.library.Node, self.library.Heavy)(self.integer())
        if name := self.either(None, "bonus", "mark", "left"):
            vars(node).pop(name, None)
            setattr(node, name, None if name == "left" else 3)
        return node

    def nodes(self):
        nodes = self.several(self.node)
        for node in nodes:
            node.next = self.random.choice([None, *nodes])
        return self.either(nodes, nodes + nodes[:2], [*nodes, None])

    def tree(self, depth=3):
        if not depth or self.random.random() < 0.15:
            return None
        node = self.node()
        node.left, node.right = self.tree(depth - 1), self.tree(depth - 1)
        return node

    def item(self):
        return self.library.Item(self.integer(), self.word(), self.random.choice(self.library.COLOURS))

    def numbers(self, usual, *unusual, width=()):
        shape = self.either(self.random.randint(3, 8), 0, 1, 30), *width
        made = np.random.default_rng(self.random.randrange(99)).integers(-40, 40, shape) / 4
        made = made.astype(self.either(usual, *unusual))
        if made.size and made.dtype.kind == "f":
            made.flat[0] = self.either(0.1, math.nan, math.inf, -0.0)
        return self.either(made, made[::-1], np.asfortranarray(made), np.broadcast_to(made, shape))

    def octets(self):
        return bytes(self.several(lambda: self.either(self.random.choice(b"ab,12"), 0, 128, 255)))


PARAMETERS = {
    "n": lambda make: make.either(make.random.randint(5, 14), 0, 1, True, 30),
    "flag": lambda make: make.either(make.random.random() < 0.5, 0, 2, None),
    "x": Arguments.real,
    "xs": Arguments.integers,
    "ys": Arguments.integers,
    "fs": lambda make: make.several(make.real),
    "grid": Arguments.grid,
    "text": Arguments.text,
    "words": lambda make: make.several(make.word),
    "data": Arguments.octets,
    "buffer": lambda make: bytearray(make.octets()),
    "packed": lambda make: array(make.either("q", "i", "h", "B", "Q", "d", "f"), list(make.octets())),
    "table": Arguments.table,
    "names": lambda make: {word: make.integer() for word in make.several(make.word)},
    "groups": lambda make: defaultdict(make.either(list, deque, None), {1: make.several(make.integer)}),
    "marks": lambda make: make.either(set, set, frozenset)(make.several(make.integer)),
    "queue": lambda make: deque(make.several(make.integer), make.either(None, 4)),
    "nodes": Arguments.nodes,
    "root": Arguments.tree,
    "vecs": lambda make: make.several(lambda: make.library.Vec(make.real(), make.real())),
    "items": lambda make: make.several(make.item),
    "reals": lambda make: make.numbers("f8", "f4", ">f8", "i8"),
    "labels": lambda make: make.numbers("i8", "i1", "i4", "?"),
    "matrix": lambda make: make.numbers("f8", "f4", "i8", width=make.either((3,), (2,), (9,), ())),
    "source": lambda make: np.random.default_rng(make.random.randrange(99)),
    "rng": lambda make: Random(make.random.randrange(99)),
}
