"""Products of matrices, which the device's own library computes."""

from sot.backends import devices
from sot.backends.cuda.calls import Call
from sot.backends.cuda.elements import DTYPES
from sot.backends.cuda.interface import Strided
from sot.backends.cuda.memory import Array, address_of, region_of
from sot.graph import Node, Op
from sot.loops.ir.operands import dtype_of, is_array


def supports(node: Node) -> bool:
    if node.op is not Op.MATMUL or not all(map(is_array, node.inputs)):
        return False
    return dtype_of(node.output) in DTYPES and dtype_of(node.output).kind in "fc"


def multiply(call: Call, a: Array, b: Array, result: Array) -> bool:
    """Returns whether it has. A result that is not finite is left to NumPy, which knows whether to warn."""
    memory = call.memory
    if not (a.size and b.size):
        return False
    memory.mirror(a, "an array")
    memory.mirror(b, "an array")
    memory.mirror(result, "a result", is_blank=True)
    memory.will_write(region_of(result))

    def on_device(array: Array) -> Strided:
        region = region_of(array)
        start, size, offset = region.start, region.stop - region.start, address_of(array) - region.start
        return Strided(memory.on_device(start), size, offset, array.shape, array.strides, array.dtype)

    is_finite = call.device.matmul(*map(on_device, (a, b, result)))
    devices.note("kernel", memory.place, "matmul", memory.location)
    devices.note("wait", memory.place, "checks", memory.location)
    return is_finite
