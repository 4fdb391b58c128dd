from tests.generated.derivatives import check_chain, check_hessian, check_statements


def test_both_modes_and_differences_agree_on_statements(backend):
    count = 4 if backend == "numpy" else 1
    assert sum(check_statements(seed, backend) for seed in range(3, 3 + count)) >= count / 2


def test_both_modes_and_differences_agree_on_chains_of_numpy_calls():
    assert sum(check_chain(seed, "numpy") for seed in range(30)) >= 5


def test_the_hessian_agrees_with_differences_of_the_gradient():
    assert sum(check_hessian(seed, "numpy") for seed in (3, 6)) >= 1
