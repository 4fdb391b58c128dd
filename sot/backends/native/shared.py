"""Functions that all graphs share. Each is compiled when the first graph needs it, and kept."""

from collections.abc import Callable, Sequence

from sot.backends.native import engine, symbols
from sot.backends.native.ir import Function, Module

_libraries: dict[str, engine.Library] = {}


def call(
    f: Function,
    result: str,
    name: str,
    arguments: Sequence[tuple[str, str]],
    write: Callable[..., None],
    *,
    pure: bool = False,
) -> str:
    """Calls `@name`, whose body comes from `write(function, *parameters)`. The name must determine that body.

    A `pure` function is straight arithmetic that touches no memory of the caller's. The optimiser has nothing to add.
    """
    with engine.lock:
        if name not in _libraries:
            module = Module()
            parameters = [f"%p{position}" for position in range(len(arguments))]
            signature = ", ".join(f"{kind} {parameter}" for (kind, _), parameter in zip(arguments, parameters))
            write(module.define(name, f"{result} @{name}({signature}) nounwind"), *parameters)
            library = engine.load(module, [name], optimize=not pure)
            symbols.register(name, library.address(name))
            _libraries[name] = library
    if pure:
        kinds = ", ".join(kind for kind, _ in arguments)
        f.module.declare(
            name, f"declare {result} @{name}({kinds}) nounwind willreturn memory(inaccessiblemem: readwrite)"
        )
    return f.call(result, name, arguments)
