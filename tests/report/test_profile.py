import gc
import re
import weakref

import numpy as np

import sot
from sot.psdb import breakgraph
from sot.report.profile import Profile


def test_the_table_has_side_exits_loops_and_calls_that_skip_their_traces():
    def small(x):
        breakgraph()
        return x + 1

    def growing(n):
        total = 1
        for _ in range(n):
            total *= 3
        return total

    with Profile() as profile:
        jitted = sot.jit(small)
        for _ in range(30):
            jitted(np.ones(3))
        sot.jit(growing)(500)
    table = profile.table("")
    assert f"{jitted.cache_info().fallbacks} calls of small ran uncompiled" in table and jitted.cache_info().fallbacks
    assert re.search("side exit in growing, taken .*: an int outgrew 64 bits", table) and "loop in growing" in table


def test_the_steps_of_a_generator_count_for_its_function():
    def steps(x):
        for _ in range(3):
            yield np.tanh(x * 2).sum()

    with Profile() as profile:
        list((jitted := sot.jit(steps, backend="numpy"))(np.ones(5000)))
    (row,) = profile.rows.values()
    assert row.calls == 1 and row.traces == jitted.cache_info().traces > 0


def test_the_closures_of_a_factory_share_a_row_and_are_not_kept():
    def factory(weights):
        def apply(x):
            breakgraph()
            return x * weights

        return sot.jit(apply, backend="numpy")

    with Profile() as profile:
        references = []
        for _ in range(3):
            references.append(weakref.ref(weights := np.ones(3)))
            factory(weights)(np.ones(3))
        gc.collect()
        assert [each() is None for each in references] == [True, True, False]
    (row,) = profile.rows.values()
    assert row.calls == 3 and list(row.breaks.values()) == [3]
