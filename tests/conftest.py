import gc
import os
import signal
from collections import defaultdict
from pathlib import Path
from zlib import crc32

import hypothesis
import pytest

from sot.runtime import settings

os.environ.setdefault("SOT_CACHE_DIR", str(Path(__file__).parent.parent / ".kernel_cache"))
settings.raise_faults = True
# A job in the background starts with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

_SAMPLE = 10


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help=f"run at most {_SAMPLE} tests of each file")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("sample"):
        return
    cases = defaultdict(list)
    for item in items:
        cases[item.path].append(item)
    left = {item for each in cases.values() for item in sorted(each, key=lambda x: crc32(x.nodeid.encode()))[_SAMPLE:]}
    config.hook.pytest_deselected(items=[item for item in items if item in left])
    items[:] = [item for item in items if item not in left]


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    return request.param


@pytest.fixture
def graphs_only(monkeypatch):
    """For tests of what graphs do with Python's objects, in functions that have no array to keep them there."""
    monkeypatch.setattr("sot.runtime.routing._is_possible", lambda: False)


@pytest.fixture
def no_collections():
    """Hypothesis has the collector call Python code, where what a signal handler raises would be lost."""
    gc.disable()
    yield
    gc.enable()
