import functools

import numpy as np
import pytest

import sot


@pytest.mark.parametrize("most", [None, 50])
def test_results_and_statistics_are_those_of_a_plain_run(most):
    def run(compile):
        @functools.lru_cache(most)
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        @functools.lru_cache(most)
        def ramp(n, *, step):
            return np.arange(n) * step

        function = compile(lambda x: (x * fib(15) + fib(3), ramp(3, step=2)))
        results = [function(np.ones(3)) for _ in range(3)]
        assert results[0][1] is results[2][1]
        return [(a.tolist(), b.tolist()) for a, b in results], fib.cache_info(), ramp.cache_info()

    assert run(sot.check_no_breakgraph) == run(lambda function: function)


def test_a_stale_result_stays_until_the_cache_is_cleared(backend):
    settings, calls = {"rate": 1}, []

    @functools.cache
    def rate():
        calls.append(settings["rate"])
        return settings["rate"]

    jitted = sot.jit(lambda: rate(), backend=backend)
    found = [jitted()]
    settings["rate"] = 2
    found.append(jitted())
    rate.cache_clear()
    assert [*found, jitted(), jitted()] == [1, 1, 2, 2]
    assert calls == [1, 2]
