import pytest

from sot.methods.running.trials import Trial


@pytest.mark.parametrize(
    ("native", "plain", "calls", "is_lost"),
    [
        (0.012, 0.01, 5, True),
        (0.005, 0.01, 3, False),
        (0.0101, 0.01, 3, False),
        (1, 0.01, 3, False),
        (1e-5, 1e-6, 1, False),
    ],
)
def test_only_a_steady_loss_counts(native, plain, calls, is_lost):
    trial = Trial()
    for count in range(1, 10):
        trial.note(plain if trial.wants_plain else native)
        if trial.is_over:
            break
    assert (count, trial.is_lost) == (calls, is_lost)
