"""Every benchmark is right, and all but whole programs have no break. Their speed is measured elsewhere."""

import pytest

import sot
from benchmarks.case import agree
from benchmarks.compare import SUITES, timed

pytestmark = pytest.mark.filterwarnings("ignore")


def checked(suite, name, jit):
    try:
        function, args = SUITES[suite][name].build(0.1)
        wanted = timed(function, args)[1]
    except ModuleNotFoundError as error:
        pytest.skip(f"{error.name} is not installed")
    jitted = jit(function)
    for _ in range(1 + (suite == "whole")):
        assert agree(wanted, timed(jitted, args)[1])
    return jitted.cache_info()


@pytest.mark.parametrize(("suite", "name"), [(x, name) for x in SUITES if x != "whole" for name in SUITES[x]])
def test_a_benchmark_agrees_with_numpy_and_has_no_break(suite, name):
    assert checked(suite, name, sot.check_no_breakgraph)[1:] == (1, 0, 0, 0)


@pytest.mark.parametrize("name", SUITES["whole"])
def test_a_whole_program_agrees_with_python(name):
    assert not checked("whole", name, sot.jit).fallbacks
