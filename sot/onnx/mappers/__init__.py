"""A mapper for each primitive, ufunc, function of Python numbers and common NumPy call."""

from sot.onnx.mappers import algebra, calls, draws, lists, numbers  # noqa: F401 - these and their imports fill the tables
from sot.onnx.mappers.registry import CALLED, MAPPERS, WITHOUT_MAPPER, describe, is_fresh

__all__ = ["CALLED", "MAPPERS", "WITHOUT_MAPPER", "describe", "is_fresh"]
