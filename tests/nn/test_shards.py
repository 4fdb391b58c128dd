import numpy as np
import pytest

from sot.nn.initializer import Constant, Initializer, KaimingNormal, Normal, Uniform

da = pytest.importorskip("dask.array")


def never(block):
    raise AssertionError("the old blocks are computed")


def test_a_dask_array_is_filled_in_place_and_lazily():
    shape = (10**6, 10**6)
    array = da.zeros(shape, chunks=(10**5, 10**5), dtype=np.float32)
    assert Normal(seed=0)(array) is array and (array.shape, array.dtype) == (shape, np.float32)
    array = da.ones((6, 5), chunks=(4, 2), dtype=np.int8).map_blocks(never, meta=np.empty((0, 0), np.int8))
    Constant(3)(array)
    assert array.chunks == ((4, 2), (2, 2, 1))
    np.testing.assert_array_equal(array.compute(), np.full((6, 5), 3, np.int8), strict=True)


def test_blocks_and_calls_differ_and_the_fan_is_the_whole_arrays():
    init = KaimingNormal(seed=1)
    first, second = (init(da.empty((800, 100), chunks=100)).compute() for _ in range(2))
    assert len(np.unique([first, second])) == 2 * first.size
    assert first.std() == pytest.approx((2 / 800) ** 0.5, rel=0.02)


def test_a_seed_gives_the_same_values_for_any_number_of_workers():
    distributed = pytest.importorskip("distributed")

    def filled():
        return Uniform(2, 3, seed=5)(da.empty((40, 30), chunks=(10, 15)))

    want = filled().compute(scheduler="synchronous")
    assert 2 <= want.min() < want.max() < 3
    for workers in (1, 3):
        local = {"host": "127.0.0.1", "protocol": "tcp://", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
        cluster = distributed.LocalCluster(n_workers=workers, threads_per_worker=1, processes=False, **local)
        with cluster, distributed.Client(cluster):
            np.testing.assert_array_equal(filled().compute(), want)


def test_what_cannot_be_made_block_by_block_is_refused():
    class Eye(Initializer):
        def values(self, shape):
            return np.eye(*shape)

    array = da.ones((4, 4), chunks=2)
    with pytest.raises(TypeError, match="Eye cannot fill a Dask array"):
        Eye()(array)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        Constant()(array[array > 0])
    assert array.sum().compute() == 16
