"""A function that does the work of several launches, in the frame of whichever calls it."""

from collections.abc import Sequence

from sot.backends.native.elements.values import Element, join, part_dtype, parts, unwrap
from sot.backends.native.host.frame import Frame
from sot.backends.native.host.function import Host
from sot.backends.native.host.runtime import FIELDS
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Vec, i64
from sot.graph import Exit, Node
from sot.loops.ir.kernel import Invoke, Signature

_FAILED = "failed"


class Callee(Host):
    """It has no exits, and returns whether it has failed. Its caller says in whose names it warns."""

    def __init__(self, outer: Host, signature: Signature) -> None:
        f = Function(outer.f.module, "")
        super().__init__(outer.program, Frame(outer.frame.statics, f, outer.frame.reports_to, lender=outer.frame))
        self.outer, self.signature = outer, signature
        self._frames = [f"ptr {name}" for name in dict.fromkeys(("%frame", outer.frame.reports_to))]
        self._parameters: list[str] = []
        #: For each of its sites, which of the signature's nodes that stands for.
        self._sites: list[int] = []
        self._may_fail = False
        for name in signature.parameters:
            pieces = [
                Vec(f, part_dtype(name.dtype), 1, "%" + f.fresh("p")) for _ in range(1 + (name.dtype.kind == "c"))
            ]
            self._parameters += map(str, pieces)
            self.define(name, unwrap(join(pieces)))

    def finish(self) -> None:
        f, frame = self.f, self.frame
        f.do("ret i1 false")
        f.start(_FAILED)
        f.do("ret i1 true")
        frame.close()
        f.allocas.append(f"  %place = getelementptr i8, ptr {frame.reports_to}, i64 {FIELDS['constants']}")
        f.allocas.append("  %constants = load ptr, ptr %place")
        parameters = [*self._frames, *["ptr %seen", "i64 %site", "i64 %stamp"] * bool(self._sites), *self._parameters]
        f.header = f"internal zeroext i1 @NAME({', '.join(parameters)}) nounwind noinline"
        self._name = f.module.define_once("kernel", str(f))

    def call(self, statement: Invoke, given: Sequence[Element]) -> None:
        outer, arguments = self.outer, list(self._frames)
        if self._sites:
            first = outer.first_site([statement.nodes[k] for k in self._sites])
            arguments += ["ptr %seen", str(first), f"i64 {outer.stamp(statement.exit)}"]
        arguments += (str(part) for x in given for part in parts(x))
        failed = outer.f.let(f"call zeroext i1 @{self._name}({', '.join(arguments)})")
        outer.fail_if(failed if self._may_fail else "false", statement.exit)

    def first_site(self, nodes: Sequence[Node]) -> Vec:
        first = i64(self.f, "%site") + len(self._sites)
        self._sites += map(self.signature.nodes.index, nodes)
        return first

    def stamp(self, exit: Exit | None) -> str:
        return "%stamp"

    def release_gil_if(self, condition: str) -> None:
        if self.outer.frame.reports_to == "%frame":
            super().release_gil_if(condition)

    def way_out(self, exit: Exit | None) -> str:
        self._may_fail |= not self.handlers
        return self.handlers[-1] if self.handlers else _FAILED
