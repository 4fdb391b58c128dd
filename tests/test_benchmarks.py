"""Every benchmark is right and is captured whole. Their speed is measured elsewhere."""

import pytest

import sot
from benchmarks.case import agree
from benchmarks.compare import SUITES, timed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("suite", "name"), [(suite, name) for suite in SUITES for name in SUITES[suite]])
def test_a_benchmark_agrees_with_numpy_and_has_no_break(suite, name):
    try:
        function, args = SUITES[suite][name].build(0.1)
    except ModuleNotFoundError as error:
        pytest.skip(f"{error.name} is not installed")
    jitted = sot.check_no_breakgraph(function)
    assert agree(timed(function, args)[1], timed(jitted, args)[1])
    assert jitted.cache_info()[1:] == (1, 0, 0, 0)
