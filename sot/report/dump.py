"""`SOT_DUMP`: saves every trace of a run as it is made."""

import atexit
import logging
import multiprocessing
import os
import threading
import time

from sot.report.folder import Folder
from sot.runtime.cache import Entry

log = logging.getLogger("sot")

#: Up to this many traces the page is always current. After that, rewriting it gets a twentieth of the time.
_ALWAYS = 50


class _Dump:
    def __init__(self, path: str) -> None:
        self.folder = Folder(path)
        self.stale = False
        self.due = 0.0

    def add(self, entry: Entry) -> None:
        self.stale |= self.folder.add(entry)
        if len(self.folder.records) <= _ALWAYS or time.monotonic() > self.due:
            self.flush()

    def flush(self) -> None:
        if self.stale:
            began, self.stale = time.monotonic(), False
            self.folder.write_index()
            self.due = began + 20 * (time.monotonic() - began)


#: By the folder as it was given. None for one that could not be written.
_dumps: dict[str, _Dump | None] = {}
_lock = threading.RLock()
_first_process = os.getpid()


def _forget() -> None:
    global _lock
    _lock = threading.RLock()
    _dumps.clear()


def dump(entry: Entry, folder: str) -> None:
    """A folder that cannot be written costs a warning, not the user's call. A worker process gets a subfolder."""
    with _lock:
        try:
            if folder not in _dumps:
                is_worker = os.getpid() != _first_process or multiprocessing.current_process().name != "MainProcess"
                _dumps[folder] = _Dump(os.path.join(folder, f"process-{os.getpid()}") if is_worker else folder)
            if target := _dumps[folder]:
                target.add(entry)
        except OSError as error:
            _give_up(folder, error)


def _give_up(folder: str, error: OSError) -> None:
    _dumps[folder] = None
    log.warning("sot cannot dump traces to %r: %s", folder, error)


@atexit.register
def flush() -> None:
    with _lock:
        for folder, target in _dumps.items():
            try:
                if target:
                    target.flush()
            except OSError as error:
                _give_up(folder, error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
