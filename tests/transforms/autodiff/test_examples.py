import numpy as np
import pytest


def test_the_fit_recovers_the_parameters_of_the_simulation():
    pytest.importorskip("scipy")
    from examples import fit_simulation

    result = fit_simulation.fit(fit_simulation.measure())
    assert result.success
    np.testing.assert_allclose(result.x, fit_simulation.TRUTH, rtol=0.03)


def test_the_network_learns_the_digits_with_one_graph():
    pytest.importorskip("sklearn")
    from examples import digits

    (training, held_out), model = digits.load(), digits.new_model()
    digits.step.cache_clear()
    digits.train(model, *training)
    assert digits.accuracy(model, *held_out) >= 0.95
    assert digits.step.cache_info()[1:] == (1, 0, 0, 0)


def test_the_rates_of_the_reactions_lie_within_their_error_bars():
    pytest.importorskip("scipy")
    from examples import fit_kinetics

    rates, errors = fit_kinetics.fit(fit_kinetics.measure())
    assert (np.abs(rates - fit_kinetics.TRUTH) < 3 * errors).all() and (errors < 0.03).all()
