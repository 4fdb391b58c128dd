"""What a running kernel has to tell the host: that it failed, or which of its operations met which errors."""

from collections.abc import Hashable

import numpy as np

from sot.backends.native.contract import Host
from sot.backends.native.kernels.nest import temporary
from sot.backends.native.kernels.terms import origin_of
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Vec, i64, offset, rarely
from sot.graph import Node

FAILED = 1 << 8
I32 = np.dtype(np.int32)


class Status:
    """A word for each site, which is one ufunc on one line of the user's. Word 0 has the bits of all, and `FAILED`."""

    def __init__(self, f: Function, nodes: list[Node]) -> None:
        self.words = temporary(I32)
        self.sites: dict[Hashable, tuple[int, Node]] = {}
        for node in map(origin_of, nodes):
            self.sites.setdefault(_site(node), (len(self.sites) + 1, node))
        self.used: set[int] = set()
        self.pointer = f.alloca(f"[{len(self.sites) + 1} x i32]")
        size = str(4 * (len(self.sites) + 1))
        f.call("void", "llvm.memset.p0.i64", [("ptr", self.pointer), ("i8", "0"), ("i64", size), ("i1", "false")])

    def site_of(self, node: Node) -> int:
        number, _ = self.sites[_site(origin_of(node))]
        self.used.add(number)
        return number

    def report(self, host: Host, kernel: Node, may_fail: bool) -> None:
        f = host.f

        def word(number: int) -> Vec:
            return Vec(f, I32, 1, f.let(f"load i32, ptr {offset(self.pointer, i64(f, 4 * number))}"))

        if may_fail:
            host.fail_if((word(0) & FAILED).ne(0).text, kernel)
        if self.used:
            with rarely(f, word(0).ne(0).text):
                for number, node in self.sites.values():
                    if number in self.used:
                        with f.when((bits := word(number)).ne(0).text):
                            host.warn(bits.text, node)


def _site(node: Node) -> Hashable:
    return node.op, node.ufunc, node.location, node.errors
