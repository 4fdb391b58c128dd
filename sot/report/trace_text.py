"""A whole trace as text: its guards, its graph, and what each exit makes of the graph's values."""

import os
import types
from collections import Counter
from typing import assert_never

from sot.graph import Exit
from sot.graph.guards import safe_repr
from sot.graph.printer import Printer, name_of
from sot.graph.recipes import Call, Case, Computed, Constant, Definition, Display, Loaded, Made, Recipe, Steps
from sot.opcodes.exits.plans import Place
from sot.opcodes.results import Trace
from sot.variables.concrete.objects import Sentinel


def _place(place: Place) -> str:
    code, line = place.flow.code, place.flow.instructions[place.pc].lineno
    return f"{code.co_name} at {os.path.basename(code.co_filename)}:{line}"


def _constant(value: object) -> str:
    if type(value) is Sentinel:
        return value.name
    if type(value) is Place:
        return f"<{_place(value)}>"
    if type(value) is types.CodeType:
        return f"<code of {value.co_name}>"
    if type(value) is dict and "__builtins__" in value:
        return f"<globals of {value.get('__name__')}>"
    if type(value) in (tuple, list, dict, set, frozenset):
        # Printing must not run the `__repr__` of an item.
        return f"<{type(value).__name__} of {len(value)}>"  # type: ignore[arg-type]
    is_named = issubclass(type(value), type | types.FunctionType | types.BuiltinFunctionType)
    return name_of(value) if is_named else safe_repr(value)


class _Exits:
    """Steps that several exits share are written once, under a label."""

    def __init__(self, printer: Printer, exits: list[Exit]) -> None:
        self.printer, self.lines = printer, printer.lines
        self.uses = Counter[Recipe]()
        self.labels: dict[Recipe, str] = {}
        self.numbers: dict[Made, int] = {}
        pending = [effect for exit in exits for effect in exit.plan.effects]
        for step in pending:
            self.uses[step] += 1
            pending += step.steps if isinstance(step, Steps) and self.uses[step] == 1 else ()

    def text(self, recipe: Recipe) -> str:
        match recipe:
            case Constant(value):
                return _constant(value)
            case Computed(value):
                return self.printer.operand(value)
            case Loaded(source):
                return str(source)
            case Made():
                return f"#{self.numbers.setdefault(recipe, len(self.numbers))}"
            case Display(cls, items):
                listed = ", ".join(map(self.text, items))
                return f"[{listed}]" if cls is list else f"({listed}{',' * (len(items) == 1)})"
            case Call(function, args):
                return f"{name_of(function)}({', '.join(map(self.text, args))})"
            case Steps(steps):
                return "; ".join(map(self.text, steps)) or "nothing"
            case Case(tag, arms, default):
                cases = [f"{key}: {self.text(arm)}" for key, arm in arms]
                cases += [f"else: {self.text(default)}"] if default else []
                return f"case {self.text(tag)} {{{', '.join(cases)}}}"
            case _:
                assert_never(recipe)

    def step(self, recipe: Recipe, indent: str) -> None:
        if not isinstance(recipe, Steps):
            self.lines.append(indent + self.text(recipe))
        elif recipe in self.labels:
            self.lines.append(f"{indent}as in {self.labels[recipe]}")
        else:
            if self.uses[recipe] > 1:
                self.labels[recipe] = f"steps {len(self.labels)}"
                self.lines.append(f"{indent}{self.labels[recipe]}:")
                indent += "  "
            for step in recipe.steps:
                self.step(step, indent)

    def definition(self, each: Definition) -> None:
        self.lines.append(f"  {self.text(each.made)} = {self.text(each.create)}")
        for fill in each.fills:
            self.step(fill, "    ")

    def exit(self, exit: Exit) -> None:
        plan = exit.plan
        self.lines.append(f"exit {exit.index}, {exit.kind.value}:" + (f"  # {plan.cause.reason}" if plan.cause else ""))
        for each in plan.objects:
            self.definition(each)
        for effect in plan.effects:
            self.step(effect, "  ")
        self.lines += [f"  resume {_place(place)} with {self.text(values)}" for place, values in plan.frames]
        if not plan.frames:
            self.lines.append(f"  return {self.text(plan.result)}" if plan.result else "  start again")


def format_trace(trace: Trace) -> str:
    printer = Printer(source=False, exits=True)
    printer.lines += ["guards:", *(f"  {guard}" for guard in trace.guards)]
    if trace.graph is None:
        printer.lines += [f"no graph: {cause.reason}" for cause in trace.causes]
        printer.lines += ["no graph: the method compiler serves these calls"] * (not trace.causes)
    else:
        printer.graph(trace.graph, source=True)
        exits = _Exits(printer, trace.graph.exits)
        for exit in trace.graph.exits:
            exits.exit(exit)
    return "\n".join(printer.lines)
