"""Debugging aids, under the names that PaddleSOT gives them."""

from sot.intrinsics import breakgraph, in_sot
from sot.runtime.jit import check_no_breakgraph, check_no_fallback

__all__ = ["breakgraph", "check_no_breakgraph", "check_no_fallback", "in_sot"]
