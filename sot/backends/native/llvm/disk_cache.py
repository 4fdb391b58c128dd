"""Code and traces on disk, by the hash of what went into them. Whatever goes wrong costs a recompile and no more."""

import functools
import hashlib
import logging
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

log = logging.getLogger("sot")

#: The most that the entries may take up together. The least recently used go first.
MAX_BYTES = 256 * 2**20

#: Entries are spread over folders by the first digit of their keys, and each folder is bounded by itself, so that a
#: write has only a sixteenth of the cache to look at.
_SHARDS = 16
_BLOCK = 4096
#: Trimming leaves this part of a folder free, and a process looks at the folder again when it has written as much.
_SPARE = 64
_room: dict[Path, int] = {}
_ENTRY, _UNFINISHED = ".sot-code", ".sot-part"
_ABANDONED_AFTER_SECONDS = 3600
#: A file that was written less long ago could be written again with the same times.
_SETTLED_NANOSECONDS = 2 * 10**9
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("SOT_CACHE_DIR"):
        return Path(chosen).expanduser() / "native"
    import platformdirs

    return platformdirs.user_cache_path("sot", appauthor=False) / "native"


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


@cache
def environment() -> str:
    """A hash of our source, of Python, of NumPy and of what NumPy uses of the CPU. Empty if the source is not there."""
    if not __file__.endswith(".py"):
        return ""
    try:
        files = sorted(_source_files(str(Path(__file__).parents[3])))
        # To read them all takes several times as long as to see that none has been touched.
        if not (digest := read(key := key_of("sources", ascii(files)))):
            digest = hashlib.sha256(b"".join(Path(name).read_bytes() for name, *_ in files)).digest()
            if time.time_ns() - max(changed for *_, changed in files) > _SETTLED_NANOSECONDS:
                write(key, digest)
    except OSError:
        return ""
    features = sorted(name for name, is_present in __cpu_features__.items() if is_present)
    return key_of(digest.hex(), sys.version, sys.platform, np.__version__, *features)


def _source_files(folder: str) -> Iterator[tuple[str, int, int, int]]:
    for entry in list(os.scandir(folder)):
        if entry.name.endswith((".py", ".ll")):
            status = entry.stat()
            yield entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _source_files(entry.path)


def read(key: str) -> bytes | None:
    try:
        path = _path(key)
        # Without O_NONBLOCK, a pipe in the place of an entry would never open.
        with open(path, "rb", opener=lambda name, mode: os.open(name, mode | getattr(os, "O_NONBLOCK", 0))) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                log.info("ignoring %s, which others could have written", path)
                return None
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
    except (OSError, RuntimeError):  # pathlib raises RuntimeError where there is no home folder.
        return None
    if checksum != _checksum(key, code):
        log.info("ignoring %s, which is damaged", path)
        return None
    with suppress(OSError):
        os.utime(path)
    return code


def write(key: str, code: bytes) -> None:
    try:
        path = _path(key)
        for level in (path.parents[2], path.parents[1], path.parent):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
        # `tempfile` would draw from a `random.Random`, which the user's tests may have patched.
        unfinished = path.with_name(os.urandom(8).hex() + _UNFINISHED)
        try:
            with open(unfinished, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                file.write(_checksum(key, code) + code)
            os.replace(unfinished, path)
        finally:
            unfinished.unlink(missing_ok=True)
        _room[path.parent] = _room.get(path.parent, 0) - _blocks(_CHECKSUM_BYTES + len(code))
        if _room[path.parent] < 0:
            _trim(path.parent)
    except (OSError, RuntimeError) as error:
        log.info("native code was not cached: %s", error)


def _path(key: str) -> Path:
    return folder() / key[0] / (key + _ENTRY)


def _checksum(key: str, code: bytes) -> bytes:
    """It covers the key, so that a sound entry under another's name is damaged too."""
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _trim(shard: Path) -> None:
    """Other processes may be removing the same files. Files that are not ours are left alone."""
    entries = []
    for entry in list(os.scandir(shard)):
        with suppress(FileNotFoundError):
            status = entry.stat(follow_symlinks=False)
            if entry.name.endswith(_ENTRY):
                entries.append((status.st_mtime_ns, _blocks(status.st_size), entry.path))
            elif entry.name.endswith(_UNFINISHED) and time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
                os.unlink(entry.path)
    total, most = 0, MAX_BYTES // _SHARDS // _BLOCK
    _room[shard] = most // _SPARE
    for _, size, name in sorted(entries, reverse=True):
        total += size
        if total > most - most // _SPARE:
            Path(name).unlink(missing_ok=True)
