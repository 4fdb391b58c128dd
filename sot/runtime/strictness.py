"""What a jitted function refuses to leave to CPython."""

import enum


class Strictness(enum.IntEnum):
    LENIENT = 0
    NO_FALLBACK = 1
    NO_BREAK = 2
