"""Machine code in this process, from the compiler or from the disk cache. It needs no LLVM."""

from __future__ import annotations

import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

import llvmlite
import numpy as np

from sot import forks
from sot.backends.native.llvm import disk_cache, linking, symbols
from sot.backends.native.llvm.linking import elf
from sot.backends.native.llvm.targets import Cpu

if TYPE_CHECKING:
    from sot.backends.native.llvm import jobs

T = TypeVar("T")

#: Changes whenever the same IR would be compiled differently.
_PIPELINE = "4"

#: One thread at a time directs LLVM, and none is inside it at a fork, whose child would inherit LLVM's locks held.
lock = threading.RLock()
forks.around.append(lambda: lock)


class Image(NamedTuple):
    """What it takes to load a library from the disk cache, in any process."""

    keys: tuple[str, ...]
    exports: tuple[str, ...]
    #: The outside symbols that it refers to.
    needs: dict[str, symbols.Origin | None]


class Library:
    """Code that is loaded when an address in it is first needed, and freed when this object is."""

    def __init__(self, image: Image, parts: Sequence[elf.ObjectFile | jobs.Job]) -> None:
        self.image = image
        self._parts = parts
        self._linked: linking.Linked | None = None

    def address(self, name: str) -> int:
        return self._link().addresses[name]

    def link(self) -> Self:
        self._link()
        return self

    def _link(self) -> linking.Linked:
        with lock:
            if self._linked is None:
                self._parts = files = list(map(_finished, self.image.keys, self._parts))
                linked = linking.link(files, lambda name: symbols.address(name, self.image.needs.get(name)))
                if missing := [name for name in self.image.exports if name not in linked.addresses]:
                    raise LookupError(f"the module does not export {', '.join(missing)}")
                self._linked, self._parts = linked, []
            return self._linked


def _finished(key: str, part: elf.ObjectFile | jobs.Job) -> elf.ObjectFile:
    if isinstance(part, elf.ObjectFile):
        return part
    disk_cache.write(key, code := part.result())
    return elf.read(code)


def stored(key: str) -> elf.ObjectFile | None:
    code = disk_cache.read(key)
    try:
        return elf.read(code) if code else None
    except ValueError as error:
        disk_cache.log.info("ignoring the cache's entry %s: %s", key, error)
        return None


def restore(image: Image) -> Library:
    """Raises LookupError if the disk cache has lost a part."""
    parts = [stored(key) for key in image.keys]
    if None in parts:
        raise LookupError("native code has left the disk cache")
    return Library(image, [part for part in parts if part])


def key_of(cpu: Cpu, *parts: str) -> str:
    """A name in the disk cache, for something that also depends on the CPU and on the versions of things."""
    versions = (_PIPELINE, llvmlite.__version__, np.__version__, sys.version)
    return disk_cache.key_of(*parts, cpu.triple, cpu.name, *sorted(cpu.features), *versions)


def remembered(cpu: Cpu, name: str, start: Callable[[], tuple[Library, T]]) -> tuple[Library, T]:
    """What `start` gives, which the name and our source must settle. A later process need not write its IR."""
    if not disk_cache.environment():
        return start()
    if known := disk_cache.read(key := key_of(cpu, name, disk_cache.environment())):
        image, details = pickle.loads(known)
        with suppress(LookupError):
            return restore(image), details
    library, details = start()
    disk_cache.write(key, pickle.dumps((library.image, details)))
    return library, details
