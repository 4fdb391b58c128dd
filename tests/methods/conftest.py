import pytest

from sot.methods.running import tier
from sot.runtime import method_calls


@pytest.fixture
def without_retracing(monkeypatch):
    """The first unit meets every case, however many of them take exits."""
    monkeypatch.setattr(method_calls, "STALE", 1 << 60)
    monkeypatch.setattr(tier, "HOT", 1 << 60)
    monkeypatch.setattr(tier, "_EXITS", 1 << 60)
