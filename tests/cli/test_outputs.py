"""No command loses a file of the user's."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image
from support.cli import refusal, succeeds

import snugnet
from snugnet.errors import InputError


def save_model(name, weight=1, notes=""):
    text = '<ir_version: 9, opset_import: ["" : 17]> g (float[1,4,4] x) => (float[1,4,4] y) { y = MatMul(x, w) }'
    model = onnx.parser.parse_model(text)
    model.doc_string = notes
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight * np.eye(4, dtype="f4"), "w"))
    onnx.save(model, f"{name}.onnx", save_as_external_data=True, location=f"{name}.h", size_threshold=0)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model("model")
    Path("in").mkdir()
    np.save("in/x.npy", np.ones((1, 4, 4), "f4"))
    Image.new("L", (4, 4)).save("in/image.tflite", "PNG")
    Path("target.toml").write_text('name = "mine"\noperators = ["conv"]')
    Path("labels.npy").write_text("cat")


@pytest.mark.parametrize(
    "line",
    [
        "optimize model.onnx -o model.onnx",
        "unfold model.onnx -o in/../model.h",
        "report model.onnx --html model.h",
        "report model.onnx --target target.toml --html target.toml",
        "optimize model.onnx --target target.toml -o target.toml",
        "run model.onnx --input in -o in/x.npy",
        "run model.onnx --input in --labels labels.npy -o labels.npy",
        "quantize model.onnx --calibration in -o in/image.tflite",
        "export model.onnx --cpu cortex-m4 -o .",
    ],
)
def test_no_output_replaces_an_input(line):
    before = contents()

    assert "is the input file" in refusal(*line.split())
    assert contents() == before


def test_a_page_from_python_replaces_no_input():
    for page in ("model.h", "target.toml"):
        with pytest.raises(InputError, match="is the input file"):
            snugnet.report(snugnet.load("model.onnx"), target="target.toml", html=page)


def test_external_data_goes_round_an_input():
    Path("model.onnx").rename("out.onnx.data")
    before = contents()

    succeeds("optimize", "out.onnx.data", "-o", "out.onnx")

    assert before.items() < contents().items() and Path("out.onnx.1.data").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("optimize absent.onnx -o nowhere/out.onnx", "cannot write nowhere/out.onnx"),
        ("convert absent.onnx -o in", "not a regular file"),
        (f"report absent.onnx --html {'x' * 300}", "too long"),
        ("run absent.onnx -i in -o model.h/out.npy", "cannot write"),
        ("export absent.onnx --cpu host -o model.h/out", "model.h is not a directory"),
        ("demo --save model.h", "model.h is not a directory"),
        ("run model.onnx -i absent.npy -o out.txt", "must end in .npy or .npz"),
        ("optimize model.onnx --target absent -o out.tflite", "names the TFLite format"),
    ],
)
def test_a_bad_output_is_refused_before_the_work(line, cause):
    assert cause in refusal(*line.split())


def test_a_full_disk_keeps_the_old_model_with_its_old_data():
    save_model("new", weight=2, notes="x" * 6000)
    succeeds("optimize", "model.onnx", "-o", "out.onnx")
    before = contents()

    done = subprocess.run(
        [sys.executable, "-B", "-c", "import snugnet; snugnet.save(snugnet.load('new.onnx'), 'out.onnx')"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
    )

    assert b"cannot write out.onnx" in done.stderr
    assert contents() == before
