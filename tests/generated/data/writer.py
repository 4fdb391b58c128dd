"""Writes random programs over containers, objects and recursion, from the templates of the grammar."""

import ast
import collections
import re
import textwrap
from dataclasses import dataclass

from tests.generated.data import grammar
from tests.generated.data.arguments import PARAMETERS


def _parse(text):
    templates = collections.defaultdict(list)
    for line in text.strip().splitlines():
        kind, rest = line.split(maxsplit=1)
        templates[kind] += rest.replace(r"\n", "\n").split("  |  ")
    return templates


CORE = _parse(grammar.CORE)
THEMES = {name: _parse(text) for name, text in grammar.THEMES.items()}
FUNCTIONS = {re.search(r"def (\w+)", each)[1]: each for each in grammar.FUNCTIONS.strip().split("\n\n")}
_NOT_RETURNED = {"search", "closure", "bump", "steps"}


def names(pattern, source):
    return re.search(rf"(?<![\w.'])(?:{pattern})(?![\w'])", source) is not None


@dataclass(frozen=True)
class Program:
    #: Statements and clauses, each with its depth. Any may be left out with those below it, and the rest still ends.
    pieces: tuple[tuple[int, str], ...]
    locals: dict[str, str]
    functions: dict[str, str]

    def source(self):
        """A module with the function `program`, and only the locals, parameters and functions that it names."""
        body = "\n".join(textwrap.indent(text, "    " * depth) for depth, text in self.pieces)
        used = []
        for name, start in self.locals.items():
            if name in ("a", "b") or names(name, body):
                body = f"{start}\n{body}"
                used.append(name)
        parameters = [name for name in PARAMETERS if names(name, body)]
        body += f"\nreturn {', '.join(name for name in used + parameters if name not in _NOT_RETURNED)}"
        if assigned := [name for name in ("COUNT", "SCALE") if re.search(rf"{name} \+?= ", body)]:
            body = f"global {', '.join(assigned)}\n{body}"
        source = f"def program({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}"
        for name, function in self.functions.items():
            if names(rf"{name}(?=[(,.])", source):
                source = f"{function}\n{source}"
        return ast.unparse(ast.parse(source)) + "\n"

    def smaller(self):
        """Each program that lacks one piece and those below it."""
        for start, (depth, _) in enumerate(self.pieces):
            ends = (at for at in range(start + 1, len(self.pieces)) if self.pieces[at][0] <= depth)
            rest = self.pieces[:start] + self.pieces[next(ends, len(self.pieces)) :]
            yield Program(rest, self.locals, self.functions)


class Writer:
    def __init__(self, random, themes=None):
        self.random = random
        self.themes = [THEMES[name] for name in themes or random.sample(list(THEMES), random.choice([1, 2, 2, 3]))]
        self.pieces = []
        #: The kind and name of each variable of the loops around the place being written.
        self.variables = []

    def template(self, kind):
        offers = [theme[kind] for theme in self.themes if kind in theme]
        if kind in CORE and (not offers or self.random.random() < 0.35):
            offers = [CORE[kind]]
        return self.random.choice(self.random.choice(offers)) if offers else self.leaf(kind)

    def leaf(self, kind):
        own = [name for each, name in self.variables if each == kind]
        return self.random.choice(own if own and self.random.random() < 0.55 else grammar.LEAVES[kind])

    def fill(self, template, depth=2):
        def hole(match):
            kind = match[1]
            if kind.isupper() or self.random.random() > (0, 0.4, 0.75)[depth]:
                return f"({self.leaf(kind.lower())})"
            text = self.template(kind)
            # A comprehension cannot assign to a name everywhere, so only a statement's own holes do.
            return f"({self.fill(text, depth - 1)})" if ":=" not in text or " for " not in template else "(b)"

        template = re.sub(r"(\w+)\[#\]", r"\1[$i % len(\1)]", template)
        template = template.replace("$size", self.random.choice(["None", "None", "4", "128"]))
        return re.sub(r"\$(\w)", hole, template)

    def write(self, depth, template):
        self.pieces.append((depth, self.fill(template)))

    def block(self, depth, count):
        for _ in range(count):
            roll = self.random.random() if depth < 3 and len(self.pieces) < 14 else 1
            if roll < 0.13:
                self.loop(depth, self.random.choice(["for", "live"]))
            elif roll < 0.27:
                self.clauses(depth, self.random.choice(grammar.BRANCHES))
            elif roll < 0.37:
                first, *others = self.random.choice(grammar.HANDLERS)
                self.clauses(depth, [first])
                self.write(depth + 1, self.template("risk"))
                self.clauses(depth, others)
            elif roll < 0.43 and depth:
                self.write(depth, f"if $c: {self.random.choice(['break', 'continue', 'continue'])}")
            elif roll < 0.44:
                self.write(depth, self.random.choice(["if $c and $c: return $t, $l", self.template("risk")]))
            else:
                self.write(depth, self.template("do"))

    def clauses(self, depth, clauses):
        for clause in clauses:
            self.write(depth, clause)
            self.block(depth + 1, 1)

    def loop(self, depth, kind, header=None):
        header = self.fill(header or self.template(kind))
        if kind == "live":
            header += "\n    if (fuel := fuel - 1) < 0: break"
        own = [(name[0], f"{name}{depth}") for name in dict.fromkeys(re.findall(r"@(\w+)", header))]
        self.pieces.append((depth, re.sub(r"@(\w+)", rf"\g<1>{depth}", header)))
        self.variables += own
        self.block(depth + 1, self.random.randint(1, 2) if depth else self.random.randint(3, 5))
        del self.variables[len(self.variables) - len(own) :]
        if self.random.random() < 0.1:
            self.write(depth, "else:")
            self.write(depth + 1, self.template("do"))

    def program(self):
        self.loop(0, "for", "for @i in range(n):")
        if len(self.pieces) < 9:
            self.loop(0, self.random.choice(["for", "live"]))
        locals_, functions = ({k: self.fill(v) for k, v in each.items()} for each in (grammar.LOCALS, FUNCTIONS))
        return Program(tuple(self.pieces), locals_, functions)
