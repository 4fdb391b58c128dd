"""Each `case_*(jit)` runs with the identity and with `sot.jit`, and the two must observe the same."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import sot

FILES = sorted((Path(__file__).parent / "cases").glob("*.py"))
CASES = [(path, name) for path in FILES for name in runpy.run_path(str(path)) if name.startswith("case_")]

#: The cases that hand something to code that we cannot see into. Every other must run with no break or fallback.
MAY_BREAK = {
    "case_opaque_call_sees_and_changes_the_array",
    "case_explicit_warning_on_every_call",
    "case_unaligned_input",
    "case_read_only_input",
    "case_masked_array_after_plain_array",
    "case_subclass_overrides_are_honoured",
    "case_non_numeric_and_non_array_inputs",
    "case_seeding_inside_the_function",
    "case_shuffles_differ_on_every_call",
}


def assert_alike(want, got, at="result"):
    """Each float must be close by its own size, and a zero must have its sign."""
    assert type(got) is type(want), at
    if isinstance(want, dict):
        assert_alike(list(want.items()), list(got.items()), at)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), at
        for k, pair in enumerate(zip(want, got)):
            assert_alike(*pair, f"{at}[{k}]")
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        want, got = np.asarray(want), np.asarray(got)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), at
        if want.dtype.kind not in "fc":
            return np.testing.assert_array_equal(got, want, err_msg=at)
        for w, g in ((want.real, got.real), (want.imag, got.imag)):
            np.testing.assert_allclose(g, w, rtol=np.finfo(w.dtype).eps * (2 if w.itemsize == 2 else 16), err_msg=at)
            assert np.all((w != 0) | (np.signbit(w) == np.signbit(g))), at
    else:
        assert got == want, at


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("path", "name"), CASES, ids=[f"{path.stem}.{name[5:]}" for path, name in CASES])
def test_case(path, name, backend):
    made = []

    def jit(function):
        made.append(sot.jit(function, backend=backend))
        return made[-1]

    assert_alike(runpy.run_path(str(path))[name](lambda function: function), runpy.run_path(str(path))[name](jit))
    if name not in MAY_BREAK:
        assert all(info.traces and not (info.breaks or info.fallbacks) for info in (each.cache_info() for each in made))
