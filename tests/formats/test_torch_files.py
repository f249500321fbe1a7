"""What the PyTorch reader refuses, and that it runs nothing from a file."""

import inspect
import io
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support.pytorch import Calling, exported_file, randn, saved, scripted_file, torch, traced_file

import snugnet
from snugnet import SnugnetError

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore")
X = randn(1, 3, 6, 6)


@pytest.fixture(scope="module")
def files():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2)).eval()
    return {"exported": exported_file(module, X), "traced": traced_file(module, X)}


def edited(data, suffix, change):
    """The archive with `change` applied to the members whose names end so."""
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(stream := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, change(source.read(name)) if name.endswith(suffix) else source.read(name))
    return stream.getvalue()


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 1)

    def forward(self, x):
        return torch.cumprod(self.conv(x), 1)


@pytest.mark.parametrize("make_file", [exported_file, traced_file, lambda module, x: scripted_file(module)])
def test_an_unsupported_operator_is_named_with_its_source_line(make_file):
    line = inspect.getsourcelines(Odd.forward)[1] + 1
    with pytest.raises(SnugnetError, match=rf"aten\.cumprod at .*test_torch_files\.py:{line}\b"):
        snugnet.load(make_file(Odd(), X))


@pytest.mark.parametrize("layer", [nn.BatchNorm2d(3), nn.Dropout()])
def test_a_layer_in_training_mode_is_refused(layer):
    with pytest.raises(SnugnetError, match=r"\.eval\(\)"):
        snugnet.from_torch(layer, X)


def test_a_write_that_cannot_be_followed_is_refused():
    def through_a_transpose(x):
        y = x + 1
        y.transpose(1, 2).relu_()
        return y * 2

    with pytest.raises(SnugnetError, match="changed in place through a view"):
        snugnet.from_torch(Calling(through_a_transpose), X)


def test_inputs_and_outputs_keep_their_names_and_order():
    class Two(nn.Module):
        def forward(self, image, mask):
            with torch.no_grad():
                total = image + mask
            return {"total": total, "same": image}

    graph = snugnet.from_torch(Two(), (X.numpy(), X.numpy())).graph
    assert [value.name for value in (*graph.inputs, *graph.outputs)] == ["image", "mask", "total", "same"]


def test_a_state_dict_is_explained():
    with pytest.raises(SnugnetError, match=r"state dict.*from_torch"):
        snugnet.load(saved(torch.save, nn.Linear(2, 2).state_dict()))


def test_no_pickle_or_code_in_a_file_is_run(files, tmp_path):
    class Marks:
        def __reduce__(self):
            return open, (str(tmp_path / "mark"), "w")

    def marks(_):
        return pickle.dumps(Marks(), protocol=2)

    def saves(code):
        return code.replace(b"    return", f"    torch.save(1, {str(tmp_path / 'mark')!r})\n    return".encode())

    snugnet.load(edited(files["exported"], "sample_inputs/model.pt", marks))
    with pytest.raises(SnugnetError, match="is a pickled object"):
        snugnet.load(edited(files["exported"], "config.json", lambda text: text.replace(b"false", b"true")))
    with pytest.raises(SnugnetError, match=r"pickled \w+\.open"):
        snugnet.load(edited(files["traced"], "/data.pkl", marks))
    with pytest.raises(SnugnetError, match=r"cannot import aten\.save"):
        snugnet.load(edited(files["traced"], ".py", saves))
    assert not (tmp_path / "mark").exists()


def test_code_that_never_ends_is_stopped(files, monkeypatch):
    monkeypatch.setattr("snugnet.ir.limits.MAX_OPERATORS", 1000)
    endless = edited(files["traced"], ".py", lambda code: code.replace(b"    return", b"    while 1: pass\n    return"))
    with pytest.raises(SnugnetError, match="limit of 1,000 steps"):
        snugnet.load(endless)


def test_a_short_tensor_is_named(files):
    with pytest.raises(SnugnetError, match="weight_0' is cut short"):
        snugnet.load(edited(files["exported"], "weight_0", lambda content: content[:-1]))


@pytest.mark.parametrize(("kind", "suffix"), [("exported", ".json"), ("traced", "data.pkl"), ("traced", ".py")])
def test_damage_gives_one_line(files, kind, suffix):
    rng = np.random.default_rng(0)

    def damage(content):
        places = [n for n, byte in enumerate(content) if suffix == "data.pkl" or chr(byte).isdigit()] or [0]
        place = rng.choice(places)
        return content[:place] + rng.choice([b"0", b"-1", b"7", b"99999999999", b'"', b""]) + content[place + 1 :]

    refusals = []
    for _ in range(60):
        try:
            snugnet.load(edited(files[kind], suffix, damage))
        except SnugnetError as error:
            refusals.append(str(error))
    assert refusals and not any("\n" in message for message in refusals)


def test_files_load_without_pytorch_and_from_torch_names_the_extra(files, tmp_path):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    script = """
import sys
sys.modules["torch"] = None
import snugnet
print(snugnet.load("exported"), snugnet.load("traced"))
snugnet.from_torch(None, ())
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)

    assert run.stdout.count("<snugnet.Model: torch, 5 operators>") == 2
    assert "pip install 'snugnet[torch]'" in run.stderr
