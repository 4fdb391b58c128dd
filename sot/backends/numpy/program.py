"""Puts the statements of a graph together: regions, exits, and freeing arrays after their last use."""

import linecache
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from sot.backends import repeats, signal_handlers
from sot.backends.numpy.expressions import EXPRESSIONS, Writer, statement
from sot.backends.numpy.modules import warning_globals
from sot.graph import INT, UNDEF, ArrayType, Block, Exit, ExitKind, Graph, Interrupted, Location, Node, Op, Value
from sot.graph.effects import may_warn
from sot.graph.nodes import CALLS, MIDWAY, exit_to_poll
from sot.graph.types import INT_MAX

#: Seconds before the first poll, and between two.
FIRST_POLL, POLL = 0.005, 0.02


class Program(Writer):
    """The function `run`. Its local `at` names the exit to take if the current statement raises."""

    def __init__(self, graph: Graph, *, relays: bool = False, probes: bool = True) -> None:
        super().__init__()
        #: Whether what may warn runs in a function of its own, whose frame has the user's file and line.
        self.relays = self.hurries = relays
        self.probes = probes
        self.namespace["Interrupted"] = Interrupted
        self.at: Exit | None = None
        self.location: Location | None = None
        #: The exits whose times are known at this point.
        self.timed = {exit for exit in graph.exits if exit.kind is ExitKind.SIDE and not exit.values}
        self.fallible: dict[Exit, None] = {}
        #: Whether the local `since` keeps the time of each exit's commit point.
        self.listens = relays and any(may_warn(node) or node.op in CALLS for node in graph.body.walk())
        if self.listens:
            repeats.listen()
            self.namespace.update(clock=repeats.CLOCK, repeat=_expect_again)
        self.polls = relays and graph.context is not None
        # A graph that runs by itself needs no context.
        with self.indented(f"def run({self.all(graph.inputs)}{'=()' * (graph.context is not None)})"):
            if self.polls:
                self.namespace.update(now=time.perf_counter, Polls=_Polls, deferred=signal_handlers.deferred)
                if any(node.op is Op.LOOP for node in graph.body.walk()):
                    self.line(f"polls = Polls({self.all(graph.inputs)})")
            self.line("at = None")
            if self.listens:
                self.line(f"since = [clock[0]] * {max((exit.index for exit in graph.exits), default=0) + 1}")
            with self.indented("try"):
                for node in graph.guards.nodes:
                    statement(self, node)
                self.block(graph.body)
            with self.indented("except BaseException as error"):
                self.line("outcome = None")
                for exit in self.fallible:
                    self.line(f"if at == {exit.index}: outcome = {self.outcome(exit)}")
                test = f"{self.named(will_recur)}(error)" if relays else "isinstance(error, Exception)"
                with self.indented(f"if {test}"):
                    if self.listens:
                        self.line("if outcome: repeat(since[at])")
                    self.line("return outcome")
                self.line("raise Interrupted(outcome, error) if outcome else error")

    def outcome(self, exit: Exit) -> str:
        return self.tuple([exit.index, *exit.values])

    def commit(self, exit: Exit | None) -> None:
        if exit is not self.at and exit is not None:
            self.time(exit)
            self.line(f"at = {exit.index}")
            self.at, self.fallible[exit] = exit, None

    def time(self, exit: Exit | None) -> None:
        if self.listens and exit and exit not in self.timed:
            self.line(f"since[{exit.index}] = clock[0]")
            self.timed = self.timed | {exit}

    def block(self, block: Block, loop: Node | None = None) -> None:
        last_use = {value: node for node in block.nodes for value in (*node.outputs, *node.uses())}
        results = {x for x in block.results if isinstance(x, Value)}
        dying: dict[Node, list[Value]] = {}
        for node in block.nodes:
            for value in node.outputs:
                if isinstance(value.type, ArrayType) and value not in results:
                    dying.setdefault(last_use[value], []).append(value)
        header = block.header_position() if loop and self.polls else -1
        for position, node in enumerate(block.nodes):
            if loop and position == header:
                self.poll(loop)
            self.node(node)
            if node in dying and node is not block.nodes[-1]:
                if self.at and any(x in dying[node] for x in self.at.values if isinstance(x, Value)):
                    self.line("at = -1")
                    self.at = None
                self.line(f"del {self.all(dying[node])}")
        if loop and header == len(block.nodes):
            self.poll(loop)

    def poll(self, loop: Node) -> None:
        if header := loop.blocks[0].header:
            self.commit(header)
            kind = "midway" if (index := exit_to_poll(loop)) == MIDWAY else "at_head"
            self.line(f"if now() > polls.{kind}: polls.{kind} = polls.poll({index})")

    def node(self, node: Node) -> None:
        if node.location and node.location != self.location:
            self.location = node.location
            if code := linecache.getline(*node.location[:2]).strip():
                self.line("# " + "".join(c if c.isprintable() else "?" for c in code))
        if node.op is Op.EXIT:
            assert node.exit
            if self.listens and node.exit in self.timed:
                self.line(f"repeat(since[{node.exit.index}])")
            self.line(f"return {self.outcome(node.exit)}")
        elif node.op is Op.COND:
            self.cond(node)
        elif node.op is Op.LOOP:
            self.loop(node)
        else:
            self.commit(node.exit)
            if self.polls and node.exit and node.op is not Op.PYTHON:
                self.line(f"if deferred: {self.named(signal_handlers.leave_if_overdue)}()")
            if self.relays and node.location and (may_warn(node) or node.op in CALLS):
                statement(self, node, self.relay(node, node.location))
            else:
                statement(self, node)

    def relay(self, node: Node, location: Location) -> str:
        writer, reads = Writer(), list(dict.fromkeys(node.reads()))
        writer.line(f"def run({writer.all(reads)}): return {EXPRESSIONS[node.op](writer, node)}")
        writer.namespace |= warning_globals(location.filename)
        function = writer.function("run")
        filename, lineno, name = location
        function.__code__ = function.__code__.replace(co_filename=filename, co_firstlineno=lineno, co_name=name)
        return f"{self.named(function)}({self.all(reads)})"

    def assign(self, targets: list[Value], operands: list[Any]) -> None:
        if targets and operands:
            given = [1 if x is UNDEF and target.type == INT else x for target, x in zip(targets, operands)]
            self.line(f"{self.all(targets)} = {self.all(given)}")

    def cond(self, node: Node) -> None:
        before, timed = self.at, self.timed
        for header, block in zip((f"if {self(node.inputs[0])}", "else"), node.blocks):
            if block.nodes or block.results or header != "else":
                self.at = before
                with self.indented(header):
                    self.block(block)
                    self.assign(node.outputs, block.results)
                self.timed = timed
        self.at = None

    def loop(self, node: Node) -> None:
        (body,) = node.blocks
        (index, *carried), (count, *initial) = body.params, node.inputs
        self.assign(carried, initial)
        self.time(node.exit)
        timed = self.timed
        with self.indented(f"for {self(index)} in range({'INT_MAX' if count == INT_MAX else self(count)})"):
            self.at = None
            self.commit(body.header)
            self.block(body, node)
            if body.results:
                again, *following = body.results
                stops = again is not True
                self.line(f"at, again = -1, {self(again)}" if stops else "at = -1")
                self.assign(carried, following)
                if stops:
                    self.line("if not again: break")
        self.at, self.timed = None, timed
        if carried:
            self.assign(node.outputs, carried)
            self.line(f"del {self.all(carried)}")


class _Polls:
    """When each kind of poll is due in one call. With one time for both, inner loops would take every turn."""

    def __init__(self, *inputs: Any) -> None:
        self.inputs = inputs
        self.at_head = self.midway = time.perf_counter() + FIRST_POLL

    @cached_property
    def _poll(self) -> Any:
        return self.inputs[-1][0](*self.inputs)

    def poll(self, exit: int) -> float:
        self._poll(exit)
        return time.perf_counter() + POLL


def will_recur(failure: BaseException) -> bool:
    """Whether CPython will raise it again after the side exit, as it does unless a signal was the cause."""
    return isinstance(failure, Exception) and not signal_handlers.has_raised(failure)


def _expect_again(since: int) -> None:
    repeats.expect(repeats.shown_since(since))


def compile_graph(graph: Graph) -> Callable[..., Any]:
    return Program(graph, relays=True).function("run", f"<sot graph {graph.name}>")


def compile_node(node: Node) -> tuple[list[Value], Callable[..., tuple[Any, ...]]]:
    """The values that one node reads, and a function from them to its outputs. It raises if the node fails."""
    writer, reads = Writer(), list(dict.fromkeys(node.reads()))
    with writer.indented(f"def run({writer.all(reads)})"):
        statement(writer, node)
        writer.line(f"return {writer.tuple(node.outputs)}")
    return reads, writer.function("run")
