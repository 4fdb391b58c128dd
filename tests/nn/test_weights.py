import os

import numpy as np
import pytest

from sot import nn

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
