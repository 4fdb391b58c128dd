"""The IR's variables, as places on the stack that the optimiser turns into registers."""

from collections.abc import Callable

from sot.backends.native.elements.values import Element, join, part_dtype, parts
from sot.backends.native.host import arrays
from sot.backends.native.host.function import Host
from sot.backends.native.llvm.ir import register_type
from sot.backends.native.llvm.vectors import Vec
from sot.graph import INT, UNDEF, Operand, Value
from sot.loops.ir.operands import Variable, dtype_of, is_array, is_counted, is_object
from sot.loops.ir.statements import Assign


class Variables:
    def __init__(self, host: Host) -> None:
        self.host, self.f = host, host.f
        self._places: dict[Variable, list[tuple[str, str]]] = {}

    def places(self, variable: Variable) -> list[tuple[str, str]]:
        """The type and the address of each register that it stands for."""
        if variable not in self._places:
            if is_counted(variable):
                kinds = ["ptr", *["i64"] * (2 * variable.array.ndim)] if is_array(variable) else []
            else:
                dtype = dtype_of(variable)
                kinds = [register_type(part_dtype(dtype), variable.lanes)] * (1 + (dtype.kind == "c"))
            self._places[variable] = [(kind, self.f.alloca(kind, 16)) for kind in kinds]
        return self._places[variable]

    def _loaded(self, variable: Variable) -> list[str]:
        return [self.f.let(f"load {kind}, ptr {place}, align 16") for kind, place in self.places(variable)]

    def get(self, variable: Variable) -> Element:
        return join([Vec(self.f, part_dtype(dtype_of(variable)), variable.lanes, x) for x in self._loaded(variable)])

    def set(self, variable: Variable, value: Element) -> None:
        self._store(variable, [part.text for part in parts(value)])

    def _store(self, variable: Variable, registers: list[str]) -> None:
        for (kind, place), register in zip(self.places(variable), registers):
            self.f.do(f"store {kind} {register}, ptr {place}, align 16")

    def take(self, name: Value, variable: Variable) -> None:
        """For an array or an object. The name gets the variable's slot."""
        storage = self.host.storage
        if is_array(variable):
            data, *sizes = self._loaded(variable)
            strides = sizes[variable.array.ndim :]
            storage.arrays[name] = arrays.described(
                self.f, variable.array, data, sizes.__getitem__, strides.__getitem__
            )
        storage.slot(variable)
        storage.slots[name] = storage.slots[variable]

    def assign(self, statement: Assign, evaluate: Callable[[Operand, int], Element]) -> None:
        host, storage, f, left = self.host, self.host.storage, self.f, list(statement.dying)
        pairs = list(zip(statement.variables, statement.values))
        owners = [(variable, x, storage.owner(x)) for variable, x in pairs if is_counted(variable)]
        for variable, registers in [(variable, self._registers(variable, x, evaluate)) for variable, x in pairs]:
            self._store(variable, registers)
        for _, x, owner in owners:
            if any(x is each for each in left):
                left.remove(x)
                f.do(f"store ptr null, ptr {storage.slot(x)}")
            elif isinstance(x, Value) and x not in storage.given:
                host.frame.call("sot.retain", owner)
        storage.drop(left)
        for variable, _, owner in owners:
            f.do(f"store ptr {owner}, ptr {storage.slot(variable)}")

    def _registers(self, variable: Variable, x: Operand, evaluate: Callable[[Operand, int], Element]) -> list[str]:
        if x is UNDEF or is_object(variable):
            return ["1" if variable.type == INT else "zeroinitializer"] * len(self.places(variable))
        if is_array(variable):
            array = self.host.array(x)
            return [array.data, *array.shape, *array.strides]
        return [part.text for part in parts(evaluate(x, variable.lanes))]
