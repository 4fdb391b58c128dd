from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.generated.check import check, check_chain, pausing

#: Seeded, and not shrunk: a failure prints its program, which is short.
RANDOMS = st.randoms(use_true_random=True)


def run(check, backend, count, **options):
    infos = []

    @settings(max_examples=count, suppress_health_check=list(HealthCheck))
    @given(RANDOMS)
    def one(random):
        infos.append(check(random, backend, **options))

    one()
    assert len(infos) == count
    return infos


def test_programs_match_python_and_most_are_captured_whole(backend):
    infos = run(check, backend, 160 if backend == "numpy" else 60, depth=2, calls=1)
    assert sum(not (info.breaks or info.fallbacks) for info in infos) >= 0.9 * len(infos)


def test_chains_of_numpy_calls_match_numpy_and_most_are_captured_whole(backend):
    infos = run(check_chain, backend, 200 if backend == "numpy" else 50)
    assert sum(not (info.breaks or info.fallbacks) for info in infos) >= 0.9 * len(infos)


def test_programs_match_python_with_breaks_at_random_places():
    infos = run(check, "numpy", 40, depth=2, breaks=True)
    assert sum(bool(info.breaks) for info in infos) >= 5


def test_programs_match_python_with_opaque_calls_that_change_things(backend):
    infos = run(check, backend, 60 if backend == "numpy" else 15, depth=2, opaque_calls=True)
    assert sum(not info.fallbacks for info in infos) >= 0.7 * len(infos)


def test_programs_match_python_when_their_loops_pause():
    with pausing():
        infos = run(check, "numpy", 60, depth=2, calls=1)
    # Each pause at another loop needs a trace of its own.
    assert sum(info.traces > 1 and not info.breaks for info in infos) >= 5
