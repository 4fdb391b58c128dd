"""Recipes, compiled to Python functions of a graph's outcome."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, assert_never

from sot import places
from sot.backends.signal_handlers import LEAVING_FILE
from sot.graph import Value
from sot.graph.guards import Source
from sot.graph.recipes import Call, Case, Computed, Constant, Definition, Display, Loaded, Made, Recipe, Steps
from sot.graph.source_code import SourceCode
from sot.graph.trees import map_tree
from sot.opcodes.exits.plans import Plan

#: What the variable of an object holds until the object is made.
_UNMADE = object()
#: These make the objects of pandas, xarray and `np.ma`, whose arrays must be on the host.
_WRAPPERS = "sot.variables.concrete.wrappers"


class RecipeWriter(SourceCode):
    """Objects are made in line, where they are first named.

    One that an arm of a `Case` names may or may not have been made by then, so it gets a function that makes it once.
    """

    def __init__(self, plan: Plan, values: Mapping[Value, str], positions: Mapping[Source, int]) -> None:
        super().__init__()
        #: The expression for each.
        self.values = values
        self.positions = positions
        self.definitions = {each.made: each for each in plan.objects}
        self.on_demand: dict[Made, None] = {}
        self.made: set[Made] = set()
        self.temporaries = 0
        self.is_on_device = plan.is_on_device

    def find_on_demand(self, roots: Iterable[Recipe | Definition]) -> None:
        pending = [(root, False) for root in roots]
        while pending:
            node, is_in_arm = pending.pop()
            if isinstance(node, Made) and is_in_arm and node not in self.on_demand:
                self.on_demand[node] = None
                pending.append((self.definitions[node], True))
            pending += [(child, is_in_arm or isinstance(node, Case)) for child in node.children]

    def write_makers(self) -> None:
        unmade = self.named(_UNMADE)
        for made in self.on_demand:
            self.line(f"o{made.name} = {unmade}")
            with self.indented(f"def make{made.name}()"):
                self.line(f"nonlocal o{made.name}")
                with self.indented(f"if o{made.name} is {unmade}"):
                    created = self.expression(self.definitions[made].create)
                    # A tuple is made from its items, and one of those may have referred back to it.
                    with self.indented(f"if o{made.name} is {unmade}"):
                        self.define(made, created)
                self.line(f"return o{made.name}")

    def drop_makers(self) -> None:
        """They refer to each other, and such a cycle would keep alive what they have made."""
        if self.on_demand:
            self.line(f"del {', '.join([f'make{made.name}' for made in self.on_demand])}")

    def define(self, made: Made, created: str) -> None:
        self.line(f"o{made.name} = {created}")
        self.made.add(made)
        for fill in self.definitions[made].fills:
            self.statement(fill)

    def expression(self, recipe: Recipe) -> str:
        """Writes what must come first. The result is to be evaluated at most once, before anything else is written."""
        match recipe:
            case Constant(value):
                # Not even a number is spelled out, since the caller may know the very object.
                return repr(value) if value is None else self.named(value)
            case Computed(value):
                return self.values[value]
            case Loaded(source):
                return f"context[{self.positions[source]}]"
            case Made(name) if recipe in self.on_demand:
                return f"make{name}()"
            case Made(name):
                if recipe not in self.made:
                    created = self.expression(self.definitions[recipe].create)
                    if recipe not in self.made:
                        self.define(recipe, created)
                return f"o{name}"
            case Display(cls, items):
                listed = "".join([f"{self.operand(item)}, " for item in items])
                return f"[{listed}]" if cls is list else f"({listed})"
            case Call(function, args) if self.is_on_device and str(getattr(function, "__module__", "")).startswith(
                _WRAPPERS
            ):
                given = [f"{self.named(map_tree)}({self.operand(x)}, {self.named(places.to_host)})" for x in args]
                return f"{self.named(function)}({', '.join(given)})"
            case Call(function, args):
                return f"{self.named(function)}({', '.join([self.operand(x) for x in args])})"
            case Steps():
                self.statement(recipe)
                return "None"
            case Case():
                chosen = self.temporary()
                self.branch(recipe, lambda arm: self.line(f"{chosen} = {self.expression(arm)}"))
                return chosen
            case _:
                assert_never(recipe)

    def operand(self, recipe: Recipe) -> str:
        """An expression that runs no code, so that it can wait."""
        text = self.expression(recipe)
        if not isinstance(recipe, Call) and recipe not in self.on_demand:
            return text
        self.line(f"{(name := self.temporary())} = {text}")
        return name

    def temporary(self) -> str:
        self.temporaries += 1
        return f"t{self.temporaries}"

    def statement(self, recipe: Recipe) -> None:
        match recipe:
            case Steps(steps):
                for step in steps:
                    self.statement(step)
            case Case():
                self.branch(recipe, self.statement)
            case Call(operator.setitem, args):
                self.line("{}[{}] = {}".format(*map(self.operand, args)))
            case _:
                self.line(self.expression(recipe))

    def branch(self, case: Case, write: Callable[[Recipe], None]) -> None:
        """A `match` is flat, where a long chain of `elif` would nest."""
        tag = self.operand(case.tag)
        with self.indented(f"match {tag}"):
            for key, arm in case.arms:
                with self.indented(f"case {key}"):
                    write(arm)
            with self.indented("case _"):
                write(case.default) if case.default else self.line(f"raise KeyError({tag})")


def compile_recipe(
    plan: Plan, effects: Sequence[Recipe], result: Recipe, positions: Mapping[Source, int]
) -> Callable[[Sequence[Any]], Any]:
    """A function from an outcome of the plan's exit to the result. It holds signals back until it has returned.

    If the plan has sources, the outcome ends in a context, which holds them at `positions`.
    """
    writer = RecipeWriter(plan, {value: f"outcome[{k}]" for k, value in enumerate(plan.values, 1)}, positions)
    writer.find_on_demand([*plan.objects, *effects, result])
    with writer.indented("def take(outcome)"):
        if plan.reads_sources:
            writer.line("context = outcome[-1]")
        writer.write_makers()
        for effect in effects:
            writer.statement(effect)
        returned = writer.operand(result)
        if writer.on_demand:
            writer.line(f"result = {returned}")
            writer.drop_makers()
            returned = "result"
        writer.line(f"return {returned}")
    return writer.function("take", LEAVING_FILE)
