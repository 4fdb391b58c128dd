"""One handler for each instruction, grouped by family."""

from sot.opcodes.handlers import calls, containers, control, errors, names, operators  # noqa: F401 - they register
from sot.opcodes.handlers.registry import HANDLERS

__all__ = ["HANDLERS"]
