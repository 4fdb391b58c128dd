import copy
import json
import os
import pathlib
import sys

import numpy as np
import pytest

from sot import nn
from tests.nn import declarations

safetensors = pytest.importorskip("safetensors.numpy")


def tied():
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(3, 4), nn.Linear(4, 3))
    model[1].weight, model[2].weight = model[0].weight, model[0].weight.T
    model.scale = np.array(np.random.rand())
    return model


def contents(model):
    return {name: array.tolist() for name, array in model.state_dict().items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_shared_parameters_stay_shared(path):
    saved, loaded = tied(), tied()
    saved.save(path)
    loaded.load(path)
    assert contents(loaded) == contents(saved)
    assert {name: array.tolist() for name, array in safetensors.load_file(path).items()} == contents(saved)
    assert loaded[1].weight is loaded[0].weight is loaded[2].weight.base


def test_a_shared_parameter_needs_only_one_name():
    source, model = tied(), tied()
    model.load_state_dict({name: array for name, array in source.state_dict().items() if name != "0.weight"})
    assert contents(model) == contents(source)


def test_parameters_can_be_swapped():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    before = contents(model)
    model.load_state_dict({"0.weight": model[1].weight, "1.weight": model[0].weight}, strict=False)
    assert (model[0].weight.tolist(), model[1].weight.tolist()) == (before["1.weight"], before["0.weight"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"2.bias": None}, "'2.bias' is missing"),
        ({"other": np.ones(1)}, "'other' is not a parameter"),
        ({"2.bias": np.ones(1)}, r"'2.bias' has shape \(1,\) instead of \(3,\)"),
        ({"2.bias": np.ones(3, complex)}, "dtype complex128"),
        ({"2.bias": np.full(3, 1e300)}, "do not fit float32"),
        ({"1.weight": np.ones((3, 4))}, "'0.weight' and '1.weight' are shared"),
        ({"2.weight": np.ones((4, 3))}, "'2.weight' are shared"),
    ],
)
def test_a_bad_state_changes_nothing(change, message):
    model = tied()
    before = contents(model)
    with pytest.raises(ValueError, match=message):
        model.load_state_dict({name: x for name, x in (tied().state_dict() | change).items() if x is not None})
    assert contents(model) == before


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-5], lambda b: b"text" * 50, lambda b: b[:-1] + bytes([b[-1] ^ 1])]
)
def test_a_damaged_file_changes_nothing(damage, path):
    tied().save(path)
    path.write_bytes(damage(path.read_bytes()))
    model = tied()
    before = contents(model)
    with pytest.raises(ValueError, match=r"model\.safetensors' is damaged"):
        model.load(path)
    assert contents(model) == before


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    tied().save(path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        tied().save(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def test_missing_paths_are_named(tmp_path):
    for method in (tied().save, tied().load):
        with pytest.raises(FileNotFoundError, match="nowhere"):
            method(tmp_path / "nowhere" / "model.safetensors")


#: These files were written in format 1, by a `sot` that found fewer parameters and untied the views of a copy.
FORMAT_1 = pathlib.Path(__file__).parent / "format1"


@pytest.mark.parametrize("in_training", [False, True])
def test_a_file_of_format_1_loads_whole(in_training, caplog):
    ways = {way: make() for way, (make, _) in declarations.DECLARATIONS.items()}
    model = nn.LayerDict(ways | {"tied": declarations.tied("reshaped", "transpose")})
    if in_training:
        model.parameters()
    before, stored = contents(model), safetensors.load_file(FORMAT_1 / "declarations.safetensors")
    model.load(FORMAT_1 / "declarations.safetensors")
    assert contents(model) == before | {name: array.tolist() for name, array in stored.items()}
    assert "jit.part.0.weight" in caplog.text and len(model["tied"].parameters()) == 1
    model.extra = np.ones(2)
    with pytest.raises(ValueError, match=r"LayerDict: 'extra' is missing$"):
        model.load(FORMAT_1 / "declarations.safetensors")


def test_a_file_of_format_1_from_a_copy_that_had_lost_its_ties():
    model = copy.deepcopy(declarations.tied("new", "transpose"))
    model.load(FORMAT_1 / "untied.safetensors")
    np.testing.assert_array_equal(model.second.weight, model.first.T + 1)


def test_a_new_file_must_have_every_parameter(path):
    nn.Layer().save(path)
    for way in ("jit", "scalars in tuples"):
        with pytest.raises(ValueError, match="is missing"):
            declarations.DECLARATIONS[way][0]().load(path)


def test_a_read_only_array_loads_only_its_own_values():
    model = nn.LayerNorm(2)
    model.bias.flags.writeable = False
    model.load_state_dict({"weight": [2, 2], "bias": [0, 0]})
    with pytest.raises(ValueError, match="'bias' is a read-only array"):
        model.load_state_dict({"weight": [3, 3], "bias": [0, 1]})
    assert model.weight.tolist() == [2, 2]


def write_bits(path, code, weight, scale):
    data = weight.tobytes() + scale.tobytes()
    header = {
        "weight": {"dtype": code, "shape": [1, 3], "data_offsets": [0, weight.nbytes]},
        "scale": {"dtype": code, "shape": [], "data_offsets": [weight.nbytes, len(data)]},
    }
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    model = nn.Embedding(1, 3)
    model.scale = np.float32(0)
    return model


def test_bfloat16_loads_with_no_other_package(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    model = write_bits(path, "BF16", np.array([0x3FC0, 0xC000, 0x7F80], "<u2"), np.array(0x3E80, "<u2"))
    model.load(path)
    assert contents(model) == {"weight": [[1.5, -2, np.inf]], "scale": 0.25}


def test_float8_names_the_package_that_it_needs(path, monkeypatch):
    model = write_bits(path, "F8_E4M3", np.array([0x38, 0xC0, 0x3C], "u1"), np.array(0x30, "u1"))
    with monkeypatch.context() as patch, pytest.raises(ImportError, match="pip install ml_dtypes"):
        patch.setitem(sys.modules, "ml_dtypes", None)
        model.load(path)
    pytest.importorskip("ml_dtypes")
    model.load(path)
    assert contents(model) == {"weight": [[1, -2, 1.5]], "scale": 0.5}


def test_bfloat16_parameters_are_saved(path):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    saved, narrow, half = (nn.Embedding(2, 2, dtype=np.float16) for _ in range(3))
    saved.weight, narrow.weight = np.array([[1.5, -2], [0, 96]], bfloat16), np.zeros((2, 2), bfloat16)
    saved.save(path)
    narrow.load(path)
    half.load_state_dict(saved.state_dict())
    assert contents(narrow) == contents(half) == contents(saved) and len(saved.parameters()) == 1
