import math
import os

import pytest

from sot.backends import cgroups, thread_limits


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, 4),
        ({"SOT_NUM_THREADS": "7", "OMP_NUM_THREADS": "1"}, 7),
        ({"OMP_NUM_THREADS": "2,1"}, 2),
        ({"OMP_NUM_THREADS": "64"}, 4),
        ({"SOT_NUM_THREADS": "many", "OMP_NUM_THREADS": "3"}, 3),
        ({"SOT_NUM_THREADS": "0"}, 4),
    ],
)
def test_settings(environment, expected, monkeypatch, caplog):
    monkeypatch.setattr(thread_limits, "usable_cpus", lambda: 4)
    for name in ("SOT_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, environment.get(name, ""))
    assert thread_limits.configured_threads() == expected
    assert ("SOT_NUM_THREADS" in caplog.text) == (environment.get("SOT_NUM_THREADS") in ("many", "0"))


@pytest.mark.parametrize(("quota", "expected"), [(math.inf, 6), (2.5, 3), (9, 6), (0.01, 1)])
def test_affinity_and_container_quota(quota, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: quota)
    assert thread_limits.usable_cpus() == expected
