"""From the host's objects to the words that a kernel is started with."""

import math
from typing import Any, TypeAlias

import numpy as np

from sot.backends.cuda.calls import Call
from sot.backends.cuda.emitter import Address, Entry, Number, Parameter
from sot.backends.cuda.regions import address_of
from sot.graph import Value
from sot.graph.polynomials import Poly
from sot.loops.ir.operands import Buffer, Measure, dtype_of

#: For each name, the host's object. A buffer has its address on the device.
Names: TypeAlias = dict[Any, Any]


def _int(atom: Value | Measure, names: Names) -> int:
    """What is never used on this path may be None."""
    if type(atom) is Measure:
        array = names[atom.array]
        return 0 if array is None else int((array.strides if atom.is_stride else array.shape)[atom.axis])
    return int(names[atom] or 0)


def evaluate(form: Poly, names: Names) -> int:
    return form.offset + sum(weight * math.prod(_int(x, names) for x in atoms) for atoms, weight in form.terms.items())


def words(call: Call, entry: Entry, names: Names) -> list[int]:
    def word(parameter: Parameter) -> int:
        match parameter:
            case Address(of) | Number(of) if names[of] is None:
                return 0
            case Address(Buffer() as buffer):
                return int(names[buffer])
            case Address(array):
                return call.memory.on_device(address_of(names[array])) if names[array].size else 0
            case Number(value, part):
                number = np.array([names[value]], dtype_of(value))
                return int(number.view(f"i{number.real.itemsize}")[part])
        return _int(parameter, names)

    return list(map(word, entry.parameters))
