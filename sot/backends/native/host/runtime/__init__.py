"""The routines that all compiled graphs share, loaded once from the `.ll` files here.

Those files are LLVM IR with two additions: `$NAME` is a number from this module, and `%pointer->field` is the address
of one of the `FIELDS`.
"""

import ctypes
import enum
import itertools
import mmap
import re
from contextlib import suppress
from functools import cache
from string import Template
from typing import NamedTuple

import numpy as np

from sot.backends.native.host import callbacks, strictness
from sot.backends.native.llvm import availability, libraries, symbols, targets
from sot.backends.native.llvm.ir import Module
from sot.backends.native.support.interpreter import FREE_THREADED
from sot.backends.numpy.program import FIRST_POLL, POLL
from sot.graph.layout import WRITE_FLAGS, WRITEABLE
from sot.graph.nodes import MIDWAY
from sot.graph.opaque import Header, Row

#: Blocks of this many bytes or more are kept for reuse, up to a number of blocks and of bytes in all. A request that
#: the pool cannot serve shrinks it to its slack.
LARGE = 32 << 10
POOL_BLOCKS, POOL_BYTES, POOL_SLACK = 32, 256 << 20, 8 << 20

#: The flags that a view takes from its base.
INHERITED = WRITE_FLAGS

_HEAD = object.__basicsize__


def _struct(start: int, names: str, step: int = 8) -> dict[str, int]:
    return dict(zip(names.split(), itertools.count(start, step)))


_FRAME = """thread constants pending events error failure polled polled_midway inputs input_count poller token
slot_count slots"""
#: Offsets in bytes: of Python's objects, `PyArrayObject`, cells, frames, events, tables and their rows.
FIELDS = {
    **_struct(_HEAD - 8, "type size list_items"),
    "local_references": 12 * FREE_THREADED,
    "shared_references": 16,
    "value": _HEAD,
    "version": _HEAD + 8,
    "tuple_items": tuple.__basicsize__,
    "bytes": bytes.__basicsize__ - 1,
    **_struct(_HEAD, "data nd shape strides base descr flags weak_references buffer_info handler"),
    **_struct(-8, "back references object parent capacity start dtype rank mask sizes"),
    **_struct(0, _FRAME),
    **_struct(8, "length site class stamp operands"),
    **_struct(4, "extra rows", 4),
    **_struct(4, "first_word constant axes", 4),
}


class Box(enum.IntEnum):
    """How a row of a table becomes an object."""

    CONSTANT = 0
    BOOL = 1
    INT = 2
    FLOAT = 3
    COMPLEX = 4
    SCALAR = 5
    OWNER = 6
    VIEW = 7
    READ_ONLY_VIEW = 8


_HAS_HUGE_PAGES = hasattr(mmap, "MADV_HUGEPAGE")
#: A dict has a number that each change raises, until CPython has watchers for that.
_HAS_WATCHERS = hasattr(ctypes.pythonapi, "PyDict_AddWatcher")
_NUMBERS = {
    "HAS_VERSIONS": int(not _HAS_WATCHERS),
    **{code.name: code.value for code in Box},
    **{f"ROW_{row.name}": row.value for row in Row},
    **{f"WATCH_{item.name}": item.value for item in Header},
    "LARGE": LARGE,
    "POOL_BLOCKS": POOL_BLOCKS,
    "POOL_BYTES": POOL_BYTES,
    "POOL_SLACK": POOL_SLACK,
    "HUGE": 4 << 20 if _HAS_HUGE_PAGES and np._core.multiarray._get_madvise_hugepage() else -1,  # type: ignore[attr-defined]
    "MADV_HUGEPAGE": getattr(mmap, "MADV_HUGEPAGE", 0),
    "ABSURD": 1 << 60,
    "CELL_BYTES": FIELDS["sizes"],
    "CELL_AND_PADDING": FIELDS["sizes"] + 8 + 63,
    "HANDLER_NAME": "sot_pool" + r"\00" * 119,
    "WRITEABLE": WRITEABLE,
    "WARNS_ON_WRITE": WRITE_FLAGS ^ WRITEABLE,
    "INHERITED": INHERITED,
    # With the GIL, an object has one count of references.
    "SHARED_MASK": -FREE_THREADED,
    "OWNDATA": 0x4,
    "RECYCLABLE": 0x4 | WRITEABLE,
    "TRACKED": 1 << 10,
    "TRACE_DOMAIN": np.lib.tracemalloc_domain,
    "PY_EQ": 2,
    # Without the GIL, another thread could move the items of a list while they are read.
    "READS_LISTS": int(not FREE_THREADED),
    "POLL_NANOSECONDS": int(POLL * 1e9),
    "HEAD_START": int((POLL - FIRST_POLL) * 1e9),
    "MIDWAY": MIDWAY,
}
_SHARED = {**strictness.SHARED, "listening": callbacks.LISTENING, "heard": callbacks.HEARD}
_CAPSULE_NAME = b"mem_handler"
_HEADER = re.compile(r"^(define|declare) (?!internal)(.*?) @([\w.]+)\((.*)\)", re.MULTILINE)


class Signature(NamedTuple):
    #: The type of the result, after the calling convention if there is one.
    result: str
    parameters: list[str]


class Runtime(NamedTuple):
    library: libraries.Library
    #: Of its routines, and of the outside functions that it declares.
    signatures: dict[str, Signature]

    def counter(self, name: str) -> ctypes.c_int64:
        """The bytes of large blocks that are "pooled" or "used", or the "peak" of the latter."""
        return ctypes.c_int64.from_address(self.library.address(f"sot.{name}"))


def _expand(source: str) -> str:
    lines: list[str] = []

    def address(match: re.Match[str]) -> str:
        name = f"%{match[2]}.{len(lines)}"
        lines.append(f"  {name} = getelementptr i8, ptr {match[1]}, i64 {FIELDS[match[2]]}")
        return name

    for line in Template(source).substitute(_NUMBERS).splitlines():
        lines.append(re.sub(r"([%@][\w.]+)->(\w+)", address, line))
    return "\n".join(lines)


def _register_outside_names() -> None:
    for name in ("PyArray_Type", "PyArray_Scalar", "PyArray_NewFromDescr", "PyArray_SetBaseObject"):
        symbols.numpy_api(name)
    for name, value in _SHARED.items():
        symbols.register(f"sot.{name}", id(value))
    # Where there is no such function it is never called, and any address will do.
    advise = ctypes.CDLL(None).madvise if _HAS_HUGE_PAGES else ctypes.pythonapi.Py_IncRef
    watch = ctypes.pythonapi.PyDict_Watch if _HAS_WATCHERS else ctypes.pythonapi.Py_IncRef
    for name, function in (("madvise", advise), ("PyDict_Watch", watch)):
        symbols.register(f"sot.{name}", ctypes.cast(function, ctypes.c_void_p).value or 0)


def _check_fields() -> None:
    probe = np.empty((2, 3))
    data, descr = (ctypes.c_size_t.from_address(id(probe) + FIELDS[x]).value for x in ("data", "descr"))
    if (data, descr) != (probe.ctypes.data, id(probe.dtype)) or np.ndarray.__basicsize__ <= FIELDS["handler"]:
        raise RuntimeError("this build of NumPy lays out its arrays in a way that the native backend does not know")


@cache
def _load() -> Runtime:
    _check_fields()
    _register_outside_names()
    library, signatures = libraries.remembered(targets.host(), f"runtime {_NUMBERS}", _compile)
    symbols.promise(library.image.exports, _link)
    return Runtime(library, signatures)


def _compile() -> tuple[libraries.Library, dict[str, Signature]]:
    availability.require_llvm()
    import importlib.resources as resources

    from sot.backends.native.llvm import engine

    folder = resources.files(__name__)
    text = _expand(
        "\n".join((folder / f"{name}.ll").read_text() for name in ("memory", "objects", "frames", "checks", "opaque"))
    )
    module, signatures = Module(targets.host()), {}
    exports = re.findall(r"^@(sot\.\w+) = global", text, re.MULTILINE)
    for keyword, result, name, parameters in _HEADER.findall(text):
        signatures[name] = Signature(result, [each.split()[0] for each in parameters.split(",") if each])
        exports += [name] * (keyword == "define")
    outside = re.compile(r"^(?:declare .*?@([\w.]+)\(|@([\w.]+) = external ).*$", re.MULTILINE)
    for match in outside.finditer(text):
        module.declare(match[1] or match[2], match[0])
    module.definitions["runtime"] = outside.sub("", text)
    return engine.start(module, exports), signatures


@cache
def _link() -> None:
    library = load().library
    new_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(library.address("sot.handler"), _CAPSULE_NAME, None)
    ctypes.c_void_p.from_address(library.address("sot.capsule")).value = capsule
    # Without the GIL, a change could come between a watcher's count and another thread's look.
    if _HAS_WATCHERS and not FREE_THREADED:
        add_watcher = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(("PyDict_AddWatcher", ctypes.pythonapi))
        # There are only a few, and others may have taken them.
        with suppress(RuntimeError):
            watcher = add_watcher(library.address("sot.count_change"))
            ctypes.c_int.from_address(library.address("sot.dict_watcher")).value = watcher
    # Arrays are freed through this code until the very end of the process.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, _CAPSULE_NAME, _SHARED)))
    for name in library.image.exports:
        symbols.register(name, library.address(name))


def load() -> Runtime:
    """It is compiled in the background, and linked with the first code that needs it."""
    with libraries.lock:
        return _load()
