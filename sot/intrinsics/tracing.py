"""Functions that steer or detect tracing."""


def breakgraph() -> None:
    """Forces a graph break here."""


def in_sot() -> bool:
    """True in traced code, and false where CPython runs."""
    return False
