"""Functions that work in plain Python, and that the tracer knows."""


def breakgraph() -> None:
    """Forces a graph break here."""


def in_sot() -> bool:
    """True in traced code, and false where CPython runs."""
    return False
