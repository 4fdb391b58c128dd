"""The table of which operations warn and which pass on what is not finite, against NumPy."""

import itertools

import numpy as np
import pytest

from sot.loops.analysis.fp_errors import passed_on, step_can_warn
from sot.loops.ir.statements import Compute
from tests.loops.stages import stages_of

SPECIAL = [0.0, 1.0, -1.0, 0.5, 1e308, -1e308, np.inf, -np.inf, np.nan]
UFUNCS = sorted(
    {
        x
        for x in vars(np).values()
        if isinstance(x, np.ufunc) and not x.signature and x.nout == 1 and "d" * x.nin + "->d" in x.types
    },
    key=repr,
)


def step_of(ufunc):
    program = stages_of(
        lambda x: ufunc(*[x[k:][:5] for k in range(ufunc.nin)]), np.full(100, 1.5 if ufunc is np.arccosh else 0.5)
    )["lower"]
    (node,) = (x for x in program.graph.walk() if x.ufunc is ufunc)
    return Compute.of(node)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_it_never_hides_an_error(ufunc):
    step, operands, errors = step_of(ufunc), np.array([*itertools.product(SPECIAL, repeat=ufunc.nin)]).T, []
    with np.errstate(all="call", under="ignore", call=lambda kind, _: errors.append(kind)):
        result = ufunc(*operands)
    assert step_can_warn(step) or not errors
    for x, values in zip(step.inputs, operands):
        assert x not in passed_on(step) or not np.isfinite(result[~np.isfinite(values)]).any()
