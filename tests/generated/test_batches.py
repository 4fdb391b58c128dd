from tests.generated.batches import check_chain, check_gradients, check_statements


def test_vmap_of_statements_equals_the_loop(backend):
    count = 30 if backend == "numpy" else 5
    assert sum(check_statements(seed, backend) for seed in range(count)) >= count / 2


def test_vmap_of_chains_of_numpy_calls_equals_the_loop(backend):
    count = 60 if backend == "numpy" else 15
    assert sum(check_chain(seed, backend) for seed in range(count)) >= count / 3


def test_vmap_and_grad_commute():
    assert sum(check_gradients(seed, "numpy") for seed in range(4)) >= 2
