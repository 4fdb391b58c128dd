"""The project's programs on the device, and their PTX before NVIDIA's assembler."""

import math
import runpy
import subprocess
from random import Random

import numpy as np
import pytest

import sot
from sot.backends.cuda import ptx
from tests.backends.cuda.on_device import IN_FULL, count
from tests.conformance.test_cases import CASES, assert_alike
from tests.generated.check import check, check_chain

pytestmark = pytest.mark.filterwarnings("ignore")
PTXAS = ptx.toolkit_file("bin/ptxas")


@pytest.fixture
def assembled(monkeypatch, tmp_path):
    """Has `ptxas` assemble all that the test compiles, for each capability."""
    texts, assemble = [], ptx.assemble

    def checked(code, capability=ptx.NEWEST):
        for each in (ptx.OLDEST, ptx.NEWEST):
            texts.append(assemble(code, each))
            (tmp_path / "k.ptx").write_text(texts[-1])
            command = [PTXAS, f"-arch=sm_{each}", "k.ptx", "-o", "k.cubin"]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert not done.returncode, done.stderr
        return assemble(code, capability)

    monkeypatch.setattr(ptx, "assemble", checked)
    return texts


@pytest.fixture(autouse=True)
def assembled_in_full(request):
    if IN_FULL and PTXAS:
        request.getfixturevalue("assembled")


@pytest.mark.skipif(not PTXAS, reason="needs nvidia-cuda-nvcc-cu12")
def test_ptxas_accepts_each_kind_of_kernel(assembled):
    def kinds(m, k):
        m[1:] = np.exp(m[:-1]) % 3
        for i in range(len(k)):
            m[0, i] = math.sin(i) ** k[i]
        return m[m > 1], m.argmax(axis=1), m.sum(), m.cumsum(axis=0)[k // k], abs(m * 1j).astype(np.int32)

    sot.jit(kinds, device="cuda")(np.ones((20, 20), np.float32), np.ones(20, np.int8))
    assert len(assembled) == 2 and ".extern" not in assembled[0] and ".target sm_80" in assembled[0]


def test_conformance_cases(placed):
    for path, name in CASES[:: 1 if IN_FULL else 16]:
        want = runpy.run_path(str(path))[name](lambda function: function)
        assert_alike(want, runpy.run_path(str(path))[name](sot.jit(device="cuda")), name)
    assert count(placed, "kernel") >= 10


@pytest.mark.parametrize("chains", [False, True])
def test_generated_programs(chains, placed):
    seeds = range(60) if IN_FULL else range(41, 44)
    for seed in seeds:
        check_chain(Random(seed), "cuda") if chains else check(Random(seed), "cuda", depth=2)
    assert count(placed, "kernel") >= len(seeds) / 2
