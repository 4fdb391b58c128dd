"""What native code needs of the process. Where something is lacking, NumPy runs the graphs. This needs no LLVM."""

import logging
import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

log = logging.getLogger("sot")

#: The addresses that LLVM's library takes up, with some to spare.
_LLVM_BYTES = 224 << 20
_reported: dict[str, object] = {}


class Unavailable(Exception):
    """The process cannot have more native code, at least for now. It is no fault of ours."""


class CompilerError(RuntimeError):
    """LLVM has made no code of a module, by a fault of its own or of ours."""


@contextmanager
def unless_unavailable() -> Iterator[None]:
    """A block that is given up if it cannot have native code. Each reason is logged once."""
    try:
        yield
    except Unavailable as reason:
        if _reported.setdefault(str(reason), first := object()) is first:
            log.warning("sot runs functions uncompiled, because %s", str(reason))


def has_room(size: int) -> bool:
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True


def require_room(size: int) -> None:
    """LLVM cannot survive an allocation that fails, so it is entered only with memory to spare."""
    if not has_room(size):
        raise Unavailable("the process is short of memory")


def require_llvm() -> None:
    if "llvmlite.binding" not in sys.modules:
        require_room(_LLVM_BYTES)
    _require("llvmlite.binding")


def require_llvmlite() -> None:
    """Its version, which names what is on disk, is to be had without LLVM."""
    _require("llvmlite")


def _require(module: str) -> None:
    try:
        import_module(module)
    except (ImportError, OSError) as error:
        raise Unavailable(f"llvmlite cannot be loaded: {error}") from error
