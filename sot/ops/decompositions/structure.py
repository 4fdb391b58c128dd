"""Functions whose derivatives follow from what kind of function they are, whatever the arguments."""

import operator
from collections.abc import Sequence
from typing import Any

from sot.ops.parameters import named

#: Their results are constant between steps.
STEPWISE = frozenset([round, *named("round around fix ndarray.round zeros_like ones_like empty_like")])
#: Functions whose result consists of zeros and of elements of these parameters, by position or by name.
MOVED: dict[Any, tuple[int | str, ...]] = {}


def _moves(functions: Sequence[Any], *parameters: int | str) -> None:
    MOVED.update({each: parameters for x in functions for each in (named(x) if type(x) is str else [x])})


_moves([operator.getitem, "ndarray.diagonal ndarray.repeat ndarray.take ndarray.compress"], 0)
_moves(["ndarray.reshape ndarray.ravel ndarray.flatten ndarray.copy ndarray.squeeze ndarray.transpose"], 0)
_moves(["tile resize repeat take take_along_axis delete roll rot90 flip"], 0, "a", "A", "arr", "m")
_moves(["tril triu diag diagflat diagonal linalg.diagonal reshape ravel copy"], 0, "a", "m", "v")
_moves(["split array_split hsplit vsplit dsplit fft.fftshift fft.ifftshift"], 0, "ary", "x")
_moves(["concatenate stack hstack vstack dstack column_stack block"], 0, "arrays", "tup")
_moves(["ascontiguousarray asfortranarray broadcast_to"], 0, "a", "array")
_moves(["lib.stride_tricks.sliding_window_view"], 0, "x")
_moves(["broadcast_arrays meshgrid atleast_1d atleast_2d atleast_3d"], *range(16))
_moves(["pad"], 0, "array", "constant_values")
_moves(["compress extract choose"], 1, "a", "arr", "choices")
_moves(["append"], 0, 1, "arr", "values")
_moves(["insert"], 0, 2, "arr", "values")
_moves(["where select"], 1, 2, "choicelist", "default")
_moves([operator.setitem, "put putmask place put_along_axis ndarray.put"], 0, 2, "v", "values", "vals")
_moves(["fill_diagonal copyto"], 0, 1, "val", "src")
