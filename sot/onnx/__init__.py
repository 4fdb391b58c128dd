"""Turns a graph into an ONNX model. Only `model` and what it imports need the `onnx` package."""

from sot.onnx.errors import ExportError

__all__ = ["ExportError"]
