"""Functions that all graphs share. Each is compiled for this process when the first graph needs it, and kept."""

from collections.abc import Callable, Sequence
from functools import partial

from sot.backends.native.llvm import libraries, symbols, targets
from sot.backends.native.llvm.ir import Function, Module

_libraries: dict[str, libraries.Library] = {}


def load(result: str, name: str, kinds: Sequence[str], write: Callable[..., None]) -> int:
    """The address of `@name`, whose body comes from `write(function, *parameters)`. The name must settle that body."""
    return _link(name, _start(result, name, kinds, write, is_plain=False).image)


def prepare(result: str, name: str, kinds: Sequence[str], write: Callable[..., None]) -> None:
    """Lets other code refer to `@name`, without waiting for it to compile."""
    _start(result, name, kinds, write, is_plain=False)


def _start(
    result: str, name: str, kinds: Sequence[str], write: Callable[..., None], *, is_plain: bool
) -> libraries.Library:
    with libraries.lock:
        if name not in _libraries:
            from sot.backends.native.llvm import engine

            module = Module(targets.host())
            parameters = [f"%p{position}" for position in range(len(kinds))]
            signature = ", ".join(f"{kind} {parameter}" for kind, parameter in zip(kinds, parameters))
            write(module.define(name, f"{result} @{name}({signature}) nounwind"), *parameters)
            library = engine.start(module, [name], engine.Effort.PLAIN if is_plain else engine.Effort.TIDY)
            symbols.promise([name], partial(_link, name, library.image))
            _libraries[name] = library
        return _libraries[name]


def _link(name: str, image: libraries.Image) -> int:
    with libraries.lock:
        library = _libraries.get(name) or libraries.restore(image)
        symbols.register(name, library.address(name), partial(_link, name, library.image))
        _libraries[name] = library
        return library.address(name)


def call(
    f: Function,
    result: str,
    name: str,
    arguments: Sequence[tuple[str, str]],
    write: Callable[..., None],
    *,
    pure: bool = False,
) -> str:
    """A `pure` function is straight arithmetic, to which the optimiser has nothing to add, on none of our memory."""
    kinds = [kind for kind, _ in arguments]
    _start(result, name, kinds, write, is_plain=pure)
    if pure:
        traits = "nounwind willreturn memory(inaccessiblemem: readwrite)"
        f.module.declare(name, f"declare {result} @{name}({', '.join(kinds)}) {traits}")
    return f.call(result, name, arguments)
