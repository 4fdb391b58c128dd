"""A graph as a Python file that runs by itself: the `numpy` backend's code, with all that it refers to spelled out."""

import ast
import builtins
import inspect
import keyword
import math
import sys
import types
from typing import Any

import numpy as np

from sot.backends.numpy import support
from sot.backends.numpy.program import Program
from sot.graph import ArrayType, Graph, NumberType, ObjectType, ScalarType, Value

_HEADER = '''"""A graph that sot traced, in plain NumPy.

`run` takes the graph's inputs, and returns the number of the exit that it took, followed by that exit's values. It
returns None for inputs that need another trace. Run as a script, this file calls it on made-up inputs.
"""

from __future__ import annotations
'''

#: In place of the helpers that would need `sot`.
_STAND_INS = {
    "typed": 'def typed(value, expected):\n    """Here sot checks the type of a result."""\n    return value',
    "Interrupted": 'def Interrupted(outcome, error):\n    """Here sot takes the exit first."""\n    return error',
}
_MAIN = """def made_up(shape, dtype):
    array = np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(dtype)
    return np.zeros_like(array) if array.dtype.kind in "iu" else array


if __name__ == "__main__":
    inputs = [
{}    ]
    print(run(*inputs))
"""


def _is_name(text: object) -> bool:
    return isinstance(text, str) and all(
        part.isidentifier() and not keyword.iskeyword(part) for part in text.split(".")
    )


def _comment(text: str) -> str:
    return "# " + "".join(c if c.isprintable() else "?" for c in text)


class _Speller:
    """Writes objects as expressions, and collects the imports that those need."""

    def __init__(self) -> None:
        self.imports = {"import numpy as np"}

    def __call__(self, value: Any) -> str:
        cls = type(value)
        if cls is float and not math.isfinite(value):
            return f"float({str(value)!r})"
        if value is None or value is Ellipsis or cls in (bool, float, str, bytes, range):
            return repr(value)
        if cls is int:
            return repr(value) if value.bit_length() <= 64 else hex(value)
        if cls is complex:
            return f"complex({self(value.real)}, {self(value.imag)})"
        if cls in (tuple, list, set, frozenset):
            items = "".join(f"{self(item)}, " for item in value)
            return f"({items})" if cls is tuple else f"{cls.__name__}([{items}])"
        if cls is dict:
            return "{" + ", ".join(f"{self(key)}: {self(item)}" for key, item in value.items()) + "}"
        if cls is slice:
            return f"slice{self((value.start, value.stop, value.step))}"
        if isinstance(value, ArrayType | ScalarType | NumberType | ObjectType):
            return repr(str(value).replace("None", "?"))
        if isinstance(value, np.dtype):
            return f"np.dtype({self(value.descr if value.names else value.str)})"
        if cls is np.ndarray or isinstance(value, np.generic):
            return self.array(value)
        if isinstance(value, tuple) and hasattr(value, "_fields") and (name := self.name(cls)):
            return f"{name}{self(tuple(value))}"
        if cls.__module__.startswith("sot.") and hasattr(value, "function"):
            return self(value.function)  # One of our wrappers, which gives a call the user's frames.
        return self.name(value) or f"NotImplemented  {_comment(f'a {cls.__name__}: put it here')}\n"

    def array(self, value: Any) -> str:
        dtype = value.dtype
        if dtype.kind in "biufc" and dtype.isnative and dtype.char not in "gG":
            if isinstance(value, np.generic):
                return f"np.{dtype.name}({self(value.item())})"
            return f"np.array({self(value.ravel().tolist())}, np.{dtype.name}).reshape({value.shape})"
        array = f"np.ndarray({value.shape}, {self(dtype)}, bytearray({value.tobytes()!r}))"
        return f"{array}[()]" if isinstance(value, np.generic) else array

    def name(self, value: Any) -> str | None:
        """An expression that finds the object in the module that it comes from."""
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
        if not _is_name(name):
            return None
        assert isinstance(name, str)
        bound_to = getattr(value, "__self__", None)
        owner = getattr(value, "__objclass__", None if isinstance(bound_to, types.ModuleType) else bound_to)
        if owner is not None:
            return (prefix := self.name(owner)) and f"{prefix}.{name.rpartition('.')[2]}"
        own = str(getattr(value, "__module__", None)).split(".")
        homes = ["builtins", "numpy", "operator", *(".".join(own[:k]) for k in range(1, len(own) + 1)), "scipy.special"]
        # Compiled ufuncs do not say where they come from.
        for home in [*homes, *(sorted(sys.modules.copy(), key=len) if isinstance(value, np.ufunc) else ())]:
            found = sys.modules.get(home)
            for part in name.split("."):
                found = inspect.getattr_static(found, part, None)
            if found is value and home != "__main__" and _is_name(home):
                if home == "builtins":
                    return name
                if home.partition(".")[0] == "numpy":
                    return f"np{home.removeprefix('numpy')}.{name}"
                self.imports.add(f"import {home}")
                return f"{home}.{name}"
        return None

    def example(self, value: Value, graph: Graph) -> str:
        match value.type:
            case ArrayType(dtype, shape):
                sizes = tuple(int(graph.hints[size]) if isinstance(size, Value) else size for size in shape)
                return f"{'made_up' if dtype.kind in 'biufc' else 'np.zeros'}({sizes}, {self(dtype)})"
            case ObjectType(cls):
                known: dict[object, str] = {
                    np.random.Generator: "np.random.default_rng(0)",
                    np.random.RandomState: "np.random.RandomState(0)",
                }
                if cls in (str, bytes, list) or cls in known:
                    return known.get(cls) or f"{cls.__name__}()"
                self.imports.add("import sys")
                return "sys.stdout"
        return self(graph.hints[value])


def _names_in(source: str) -> list[str]:
    return [node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)]


def script_of(graph: Graph) -> str:
    program, spell = Program(graph, probes=False), _Speller()
    helpers: dict[str, str] = {}
    constants: dict[str, str] = {}
    pending = _names_in(program.text)
    for name in pending:
        if name in helpers or name in constants or name not in program.namespace or hasattr(builtins, name):
            continue
        value = program.namespace[name]
        if name in _STAND_INS:
            helpers[name] = _STAND_INS[name]
        elif getattr(value, "__module__", None) == support.__name__:
            helpers[name] = inspect.getsource(value).rstrip() + (
                "" if value.__name__ == name else f"\n\n\n{name} = {value.__name__}"
            )
            pending += _names_in(helpers[name])
        elif isinstance(value, types.ModuleType):
            spell.imports.add(f"import {value.__name__} as {name}")
        else:
            constants[name] = f"{name} = {spell(value)}"
    given = (value for value in graph.inputs if value is not graph.context)
    inputs = "".join(f"        {spell.example(value, graph)},  {_comment(value.name)}\n" for value in given)
    preamble = "\n\n".join(
        filter(None, [_HEADER.rstrip(), "\n".join(sorted(spell.imports)), "\n".join(constants.values())])
    )
    return "\n\n\n".join([preamble, *helpers.values(), program.text.rstrip(), _MAIN.format(inputs)])
