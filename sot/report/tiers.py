"""What runs a line: native code, NumPy or CPython."""

from sot.graph import Node, Op, opaque
from sot.graph.nodes import LIST_OPS
from sot.graph.probes import untyped

NATIVE, NUMPY, CPYTHON = "native", "NumPy", "CPython"
#: A graph whose kernels a device runs, with its transfers and its work on the host.
DEVICE = "device"


def is_opaque_call(node: Node) -> bool:
    return node.fn is opaque.opaque_call or node.fn is opaque.pure_call


def is_plumbing(node: Node) -> bool:
    """Whether it calls a function of ours, whose name would tell the user nothing."""
    return is_opaque_call(node) or any(node.fn is each for each in (opaque.fits, opaque.part, untyped))


def tier_of(node: Node) -> str:
    """For one that native code does not run itself."""
    is_python = node.op is Op.PYTHON or node.op in LIST_OPS or is_plumbing(node)
    return CPYTHON if is_python or (node.has_effect and node.op is not Op.RANDOM) else NUMPY
