import ctypes

import pytest

from sot.backends.native.llvm import pass_builders, targets


class MallocInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


@pytest.mark.skipif(not pass_builders.IS_KNOWN, reason="this build of llvmlite keeps its memory")
def test_a_builder_leaves_nothing_behind():
    if not (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        pytest.skip("the C library is too old to tell")
    mallinfo.restype = MallocInfo
    with targets.machine(targets.host(), 2) as machine:
        before = mallinfo().in_use
        for _ in range(1000):
            with pass_builders.pass_builder(machine):
                pass
        assert mallinfo().in_use - before < 300_000
