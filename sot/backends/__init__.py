"""Backends turn a graph into a callable; `Graph` describes what that takes and returns."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

from sot import places
from sot.graph import Graph

Compiled: TypeAlias = Callable[..., tuple[Any, ...] | None]
Backend: TypeAlias = Callable[[Graph], Compiled]

NAMES = ("native", "numpy", "cuda")
#: The backend of each device.
DEVICES = {"cpu": "native", "cuda": "cuda"}


def resolve(backend: str | Backend) -> Backend:
    """A built-in backend is imported when it first compiles, which keeps LLVM out of `import sot`."""
    if callable(backend):
        return backend
    if not isinstance(backend, str) or backend not in NAMES:
        raise ValueError(f"unknown backend {backend!r}: use 'native', 'numpy' or a callable from graph to callable")

    def compile_graph(graph: Graph) -> Compiled:
        return import_module(f"sot.backends.{backend}").compile_graph(graph)  # type: ignore[no-any-return]

    compile_graph.__name__ = backend
    return compile_graph


def for_device(device: object) -> str:
    return DEVICES[places.checked(device)]


def default() -> str:
    """By `SOT_DEVICE`, which is read whenever a function is decorated."""
    return DEVICES[places.default()]


def require(backend: str | Backend) -> None:
    """A device that is missing is an error, where a compiler that fails would be a fallback."""
    if backend == "cuda":
        import_module("sot.backends.cuda").require()


def polls(backend: Backend) -> bool:
    """Whether the backend is known to poll, so that signal handlers may wait for it."""
    return getattr(backend, "__module__", None) == __name__


def is_native(backend: Backend) -> bool:
    return polls(backend) and backend.__name__ == "native"
