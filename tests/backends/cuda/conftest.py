"""These tests run in the simulator. `tools/gpu` sets SOT_TEST_GPU=1, and then they run on a GPU."""

import os

import pytest

from tests.backends.cuda.on_device import watching

ON_GPU = os.environ.get("SOT_TEST_GPU") == "1"


@pytest.fixture(autouse=True)
def offloading(monkeypatch):
    monkeypatch.setenv("SOT_CUDA_SIMULATOR", "0" if ON_GPU else "1")
    monkeypatch.setenv("SOT_CUDA_OFFLOAD", "all")
    monkeypatch.delenv("SOT_DEVICE", raising=False)


@pytest.fixture
def placed():
    """All that the test's calls do on the device."""
    with watching() as found:
        yield found
