import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from sot.ops import parameters
from sot.ops.dispatch import Break

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "tools" / "numpy_table.py"))
PUBLIC = dict(SCRIPT["public_callables"]())


def test_every_public_callable_is_in_a_table():
    assert len(PUBLIC) > 600
    assert [name for name, function in PUBLIC.items() if SCRIPT["treatment"](function) is None] == []


def test_every_function_that_is_no_break_is_tried_against_numpy():
    texts = (Path(__file__).with_name(name).read_text() for name in ("programs.txt", "test_opaque.py"))
    words = set(re.findall(r"\w+", " ".join(texts)))
    tried = {function for name, function in PUBLIC.items() if name.rpartition(".")[2] in words}
    # Ufuncs, scalar types and draws each share one rule, and the error state has tests of its own.
    shared = (SCRIPT["PRIMITIVE"], SCRIPT["DRAW"], SCRIPT["STATE"])
    untried = [
        name
        for name, function in PUBLIC.items()
        if function not in tried and not inspect.isclass(function) and not isinstance(function, np.ufunc)
        if not isinstance(how := SCRIPT["treatment"](function), Break) and how not in shared
    ]
    # These exist in only some of the supported versions.
    assert set(untried) <= {"in1d", "row_stack", "trapz", "ndarray.tostring", "minmax", "top_k"}


def test_the_page_is_up_to_date():
    written = SCRIPT["PAGE"].read_text().partition(SCRIPT["MARK"])[2]
    current = SCRIPT["tables"]()
    if written.split("\n")[1] != current.split("\n")[1]:
        pytest.skip("the page lists another version of NumPy")
    assert written == current, "run tools/numpy_table.py"


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="these signatures are new in NumPy 2.4")
def test_our_names_for_parameters_are_in_the_places_that_numpy_declares():
    ours = {
        function: names.split()
        for group, names in parameters.WRITTEN_IN_C.items()
        for function in parameters.named(group)
    }
    for name, function in PUBLIC.items():
        if inspect.isbuiltin(getattr(function, "_implementation", function)) or type(function) is type(np.ndarray.sum):
            declared = list(parameters._declared(function))
            if "out" in declared and name != "ndarray.choose":
                assert ours[function].index("out") == declared.index("out"), name
