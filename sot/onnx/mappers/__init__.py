"""A mapper for each primitive, ufunc, function of Python numbers and common NumPy call."""

# These and their imports fill the tables.
from sot.onnx.mappers import calls, copies, draws, lists, numbers, seeded, signals, sorting  # noqa: F401
from sot.onnx.mappers.registry import CALLED, MAPPERS, WITHOUT_MAPPER, describe

__all__ = ["CALLED", "MAPPERS", "WITHOUT_MAPPER", "describe"]
