import os
from pathlib import Path

import hypothesis
import pytest

from sot.runtime import settings

os.environ.setdefault("SOT_CACHE_DIR", str(Path(__file__).parent.parent / ".kernel_cache"))
settings.raise_faults = True
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    return request.param


@pytest.fixture
def graphs_only(monkeypatch):
    """For tests of what graphs do with Python's objects, in functions that have no array to keep them there."""
    monkeypatch.setattr("sot.runtime.routing._is_possible", lambda: False)
