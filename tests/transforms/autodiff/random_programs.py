"""Writes random functions that mix views, writes, rebinding, loops and branches."""

import random

import numpy as np

#: Vectors of `SIZE` elements and scalars. Every statement keeps their values near 1, so differences are accurate.
VECTORS, SCALARS, SIZE = "abc", "st", 10


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.indices = ["3"]

    def pick(self, *templates):
        """One of the templates, with each letter in braces replaced by a random piece of that kind."""
        pieces = {
            "v": lambda: self.random.choice(VECTORS),
            "s": lambda: self.random.choice(SCALARS),
            "i": lambda: self.random.choice(self.indices),
            "V": lambda: self.pick("{v}", "{v}", "{v}[::-1]", "m[{i} % 2]", "np.sin({V} * {V})", "np.cos({V} + {S})"),
            "S": lambda: self.pick("{s}", "{v}[{i}]", "{v}[{i} - 1]", "np.sin({S} * {S})", "{V}.mean()", "0.7"),
        }
        first, *rest = self.random.choice(templates).split("{")
        return first + "".join(pieces[part[0]]() + part[2:] for part in rest)

    def statement(self):
        return self.pick(
            "{v} = {V}",
            "{v} = {V}.copy()",
            "{v} = np.tanh({V} + {V})",
            "a, b = b, a",
            "a, b, c = b, c, np.sin(a * c)",
            "{s} = np.cos({S} + {S})",
            "{v}[{i}] = np.sin({S} + {S})",
            "{v}[{i}] += {S} / 9",
            "{v} *= np.cos({V} / 2)",
            "{v}[1:] += np.sin({V}[:-1]) / 9",
            f"{{v}}[:{self.indices[-1]}] = np.sin({{V}}[:{self.indices[-1]}] * {{S}})",
            "{v}[order > {i}] = np.sin({S})",
            "{v}[order[:4] // 2] = np.sin({V}[:4])",
            "m[{i} % 2] = np.sin({V} * {V})",
            "{v} = np.concatenate([{V}[2:], np.sin({V}[:2])])",
            "{v} = np.where(order > {i}, {V}, np.sin({V}))",
        )

    def block(self, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(2, 4) if depth < 2 else self.random.randint(1, 2)):
            kind = self.random.random() + (depth > 1)
            condition = self.pick("order[{i}] % 2", "order[{i}] > 3")
            if kind < 0.25:
                name = "ij"[depth]
                header = self.pick(
                    f"for {name} in range(n):", f"for {name} in range(n):", f"for {name} in range({{i}}):"
                )
                self.indices.append(name)
                lines += [header, *self.indented(depth, True)]
                self.indices.pop()
            elif kind < 0.42:
                lines += [f"if {condition}:", *self.indented(depth, in_loop)]
                if self.random.random() < 0.5:
                    lines += ["else:", *self.indented(depth, in_loop)]
            elif kind < 0.52 and in_loop:
                lines += [f"if {condition}:", self.pick("    break", "    continue", "    return {S}")]
            else:
                lines.append(self.statement())
        return lines

    def indented(self, depth, in_loop):
        return [f"    {line}" for line in self.block(depth + 1, in_loop)]


def random_program(seed, writer=Writer):
    """Its source, the function and its arguments."""
    writer, rng = writer(seed), np.random.default_rng(seed)
    lines = ["c, t = np.sin(a * b), np.cos(s)", *writer.block(0, False), *writer.block(0, False)]
    lines.append(writer.pick("return (a * b).sum() + (c * m).sum() + s * t", "return ({V} * {V}).sum() * {S}"))
    source = "\n    ".join(["def function(a, b, m, s, order, n):", *lines])
    exec(source, namespace := {"np": np})
    arrays = [rng.uniform(0.2, 1, shape) for shape in (SIZE, SIZE, (2, SIZE))]
    return source, namespace["function"], [*arrays, 0.6, rng.permutation(SIZE), 6]
