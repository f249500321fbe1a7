"""optimize and unfold, as functions and as commands."""

import gc
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from support import oracles
from support.cli import refusal, succeeds
from support.equivalence import kinds, noise_for
from support.shared import model_path, shared

import snugnet
from snugnet.errors import InputError
from snugnet.formats import to_bytes
from snugnet.ir import Model
from snugnet.ir.text import parse
from snugnet.passes.pads import absorb
from snugnet.verification.rewrites import verify_rewrite

NETWORK = """
    x = input : i8[1,16,16,2] q(0.5, -3)
    w = const random(seed=1) : i8[2,3,3,2] q(0.01, 0)
    same = pad x widths=((0,0),(1,1),(1,1),(0,0)) fill=-3
    a = conv same w : q(2.0, 2)
    strided = pad a widths=((0,0),(1,1),(1,1),(0,0)) fill=2
    b = conv strided w strides=(2,2) : q(8.0, 0)
    other = pad b widths=((0,0),(1,1),(1,1),(0,0)) fill=40
    y = conv other w : q(32.0, 0)
    return y
"""


@pytest.fixture
def source(tmp_path):
    snugnet.save(Model(parse(NETWORK), "tflite"), tmp_path / "in.tflite")
    return tmp_path / "in.tflite"


def test_summary_keeps_the_two_counts_apart_and_the_model_stays(source):
    model = snugnet.load(source)
    report = snugnet.optimize(model).report

    assert to_bytes(model) == source.read_bytes()
    assert (report.before.pads, report.after.pads, report.after.operators) == (3, 2, 5)
    assert [(kept.name, "Session" in kept.absorbed_by) for kept in report.kept] == [("strided", True), ("other", False)]
    assert "reads its cells as 40, not as the zero point 0" in str(report)
    assert "Verified: the whole model" in str(report)


def test_prefer_memory_states_its_price(source):
    trade = snugnet.optimize(snugnet.load(source), prefer="memory").report.trade
    assert (trade.pads_removed, trade.macs_paid) == (1, 8 * 8 * 2 * 2 * (16 - 9))
    assert trade.bytes_saved == (18 * 18 - 16 * 16) * 2


def test_commands(source, tmp_path):
    lean, explicit = tmp_path / "lean.tflite", tmp_path / "explicit.tflite"
    assert json.loads(succeeds("optimize", source, "-o", lean, "--prefer", "memory", "--json"))["after"]["pads"] == 1
    assert "peak activations" in succeeds("unfold", lean, "-o", explicit)
    assert kinds(snugnet.load(explicit).graph) == ["pad", "conv"] * 3
    assert "is the input file" in refusal("optimize", source, "-o", source)


def test_nothing_is_written_if_a_rule_is_wrong(source, tmp_path, monkeypatch):
    monkeypatch.setattr(absorb, "_require_zero", lambda border, op: None)
    assert "tensor 'y' differs" in refusal("optimize", source, "-o", tmp_path / "out.tflite", status=1)
    assert not (tmp_path / "out.tflite").exists()


def test_bad_arguments(source):
    with pytest.raises(InputError, match=r"snugnet\.load"):
        snugnet.optimize(source)
    with pytest.raises(InputError, match="'speed' or 'memory'"):
        snugnet.optimize(snugnet.load(source), prefer="size")


def test_published_onnx_cases(tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "tool.py").write_text(
        "import snugnet\ndef run(a, b): snugnet.save(snugnet.optimize(snugnet.load(a)).model, b)"
    )
    subprocess.run([sys.executable, shared("cases/make_pad_cases.py"), tmp_path, "--seed", "11"], check=True)
    command = [sys.executable, shared("cases/score_pads.py"), tmp_path, "--function", "tool:run"]
    score = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "folded 44/44, traps safe 24/24" in score.stdout, score.stdout + score.stderr


@pytest.mark.parametrize("name", ["mcunet_vww_int8", "yolo_fastest_192_face_int8", "emza_ssd_slim_int8"])
def test_real_models_lose_every_pad_and_keep_every_bit(name):
    path = model_path(f"{name}.tflite")
    result = snugnet.optimize(snugnet.load(path), prefer="memory")
    inputs = noise_for(result.model.graph)

    assert result.report.after.pads == 0 and result.report.after.peak_bytes <= result.report.before.peak_bytes
    for want, got in zip(
        *(oracles.micro(data)(inputs) for data in (path.read_bytes(), to_bytes(result.model))), strict=True
    ):
        assert want.tobytes() == got.tobytes()


def test_unfolded_deeplab_folds_back():
    original = snugnet.load(model_path("deeplabv3_mnv2_257_f32.tflite"))
    unfolded = snugnet.load(to_bytes(snugnet.unfold(original, dilation=True).model))
    refolded = snugnet.optimize(unfolded).model

    assert {"pad", "space_to_batch"} <= set(kinds(unfolded.graph))
    assert kinds(refolded.graph) == kinds(original.graph)
    assert snugnet.verify(original, refolded, runs=1, runtime="litert")


def test_an_old_files_quantised_axes_are_mended_for_litert():
    path = model_path("tflm_person_detect_int8.tflite")
    result = snugnet.optimize(snugnet.load(path))
    inputs = noise_for(result.model.graph)

    assert "14 tensors" in str(result.report)
    assert np.array_equal(oracles.litert(to_bytes(result.model))(inputs), oracles.micro(path.read_bytes())(inputs))


@pytest.mark.parametrize(
    ("format", "shape", "layout"),
    [("tflite", "256,3,3,256", ""), ("onnx", "256,256,3,3", "channels_last=false weight_layout=OIK")],
)
def test_reading_the_result_back_takes_one_copy_of_the_weights_and_keeps_none(format, shape, layout):
    layers = (f"w{n} = const random(seed={n}) : f32[{shape}]\ny{n} = conv x w{n} {layout}" for n in range(4))
    text = "\n".join([f"x = input : f32[1,{shape.partition(',')[2]}]", *layers, "return y0, y1, y2, y3"])
    model = Model(parse(text), format)
    size = len(to_bytes(model))
    verify_rewrite(model, copy := model.copy())

    gc.disable()
    tracemalloc.start()
    try:
        verify_rewrite(model, copy)
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert left < 0.1 * size and peak < 1.5 * size
