"""The module that a line belongs to, so that a warning from compiled code is filtered as one from the line itself."""

import sys
import types
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1024)
def warning_globals(filename: str) -> dict[str, Any]:
    """What `warnings` reads from the globals of a frame in this file: its name, and what it has already shown."""
    for name, module in list(sys.modules.items()):
        if type(module) is types.ModuleType and vars(module).get("__file__") == filename:
            return {"__name__": name, "__warningregistry__": vars(module).setdefault("__warningregistry__", {})}
    return {"__name__": filename, "__warningregistry__": {}}
