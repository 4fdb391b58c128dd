"""Helpers for tests of code that is compiled with `sot`."""

from sot.testing.same import assert_same_as_python

__all__ = ["assert_same_as_python"]
