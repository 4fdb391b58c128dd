"""Python functions that stand for C code which calls back into Python. They are inlined like the user's."""

from typing import Any


def is_true(value: Any) -> bool:
    return True if value else False


def is_false(value: Any) -> bool:
    return False if value else True
