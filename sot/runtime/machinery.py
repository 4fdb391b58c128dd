"""What `jit.py` needs only once a function is decorated."""

from sot import backends
from sot.backends import resolve
from sot.graph import Interrupted
from sot.runtime.driver import Driver

__all__ = ["Driver", "Interrupted", "backends", "resolve"]
