"""A file that is no sound model gets one line that names the cause."""

import gzip
import io
import os
import pickle
import tarfile
import zipfile

import flatbuffers
import numpy as np
import pytest
from support.tflite_files import pack, schema, unpack

import snugnet
from snugnet.errors import InputError, ModelError
from snugnet.formats import to_bytes
from snugnet.formats.tflite.tables import decode
from snugnet.ir import Model, limits
from snugnet.ir.text import parse

MODEL = Model(
    parse("""
        x = input : i8[1,6,6,2] q(0.5, -3)
        w = const random(seed=1) : i8[4,3,3,2] q([0.01,0.02,0.01,0.02], 0, axis=0)
        b = const 0 : i32[4] q(0.005, 0)
        c = conv x w b : q(8.0, 2)
        y = relu c
        return y
    """),
    "tflite",
)
GOOD = to_bytes(MODEL)


def zipped():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("nets/model.tflite", GOOD)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html><html><title>Sign in</title>", "web page"),
        (b"\xef\xbb\xbf<html>", "web page"),
        (b"404: Not Found", "text file"),
        (zipped(), "zip archive; unpack it and give 'nets/model.tflite'"),
        (zipped()[:-30], "damaged zip"),
        (gzip.compress(GOOD), "gzip archive"),
        (tarfile.TarInfo("model.tflite").tobuf() + GOOD, "tar archive"),
        (pickle.dumps({}), "pickle"),
        (bytes(1000), "not a TFLite, ONNX or PyTorch model"),
        (GOOD[: len(GOOD) // 2], "truncated"),
        (GOOD + zipped().replace(b"PK\x01\x02", b"PK\x00\x00"), "appended to the model is damaged"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_what_is_no_model_is_named(tmp_path, data, cause):
    path = tmp_path / "model.tflite"
    path.write_bytes(data)
    with pytest.raises(ModelError, match=cause) as caught:
        snugnet.load(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert "\n" not in str(caught.value)


def test_every_truncation_is_noticed():
    for length in range(len(GOOD) - 16):
        with pytest.raises(ModelError):
            snugnet.load(GOOD[:length])


def change(path, value):
    """The good file with one field set. Its tensors are x, w, b, c and y."""
    file = item = unpack(GOOD)
    *steps, last = path.replace("graph.", "subgraphs.0.").split(".")
    for step in steps:
        item = item[int(step)] if step.isdigit() else getattr(item, step)
    setattr(item, last, value)
    return pack(file)


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("subgraphs", [], "no graph"),
        ("graph.outputs", [9], "tensor 9"),
        ("graph.inputs", [], "'x' but nothing defines it"),
        ("graph.operators.1.inputs", [4], "cycle"),
        ("graph.operators.1.inputs", [-2], "tensor -2"),
        ("graph.operators.0.inputs", [0, -1, 2], "lacks one that it needs"),
        ("graph.operators.1.outputs", [3], "defined twice"),
        ("graph.operators.1.opcodeIndex", 7, "operator code 7"),
        ("graph.operators.0.builtinOptions.strideW", 0, "must be positive"),
        ("graph.operators.0.builtinOptions.padding", 5, "neither SAME nor VALID"),
        ("graph.tensors.0.shape", [1, -6, 6, 2], "negative size"),
        ("graph.tensors.0.shape", [1] * 40, "40 axes"),
        ("graph.tensors.0.shape", [2**31 - 1] * 4, "limit of 2 GiB"),
        ("graph.tensors.0.shape", [1, 6, 6, 3], "channels disagree"),
        ("graph.tensors.3.shape", [1, 5, 4, 4], r"declared \[1,5,4,4\] but is \[1,4,4,4\]"),
        ("graph.tensors.1.shape", [4, 3, 3, 3], "needs 108 bytes but has 72"),
        ("graph.tensors.1.buffer", 99, "buffer 99"),
        ("graph.tensors.2.type", 0, "must hold integers"),
        ("graph.tensors.0.quantization", None, "'x' has no scale"),
        ("graph.tensors.0.quantization.zeroPoint", [300], "zero point outside"),
        ("graph.tensors.3.quantization.scale", [0.0], "zero or infinite"),
        ("graph.tensors.3.quantization.scale", [np.nan], "not a number"),
        ("graph.tensors.1.quantization.quantizedDimension", 1, "4 scales on axis 1"),
    ],
)
def test_a_contradiction_is_named(path, value, cause):
    with pytest.raises(ModelError, match=cause):
        snugnet.load(change(path, value))


def test_tables_that_share_one_long_vector_are_refused():
    fb, builder = schema(), flatbuffers.Builder(0)

    def vector(entries):
        builder.StartVector(4, len(entries), 4)
        for entry in entries:
            builder.PrependUOffsetTRelative(entry)
        return builder.EndVector()

    tensors = vector([fb.TensorT(shape=[1] * 2000).Pack(builder)] * 2000)
    fb.SubGraphStart(builder)
    fb.SubGraphAddTensors(builder, tensors)
    builder.Finish(fb.SubGraphEnd(builder))
    with pytest.raises(ModelError, match="unfold to more than a model can hold"):
        decode(bytes(builder.Output()), "SubGraph")


def test_limits_are_enforced(monkeypatch, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(GOOD)
    monkeypatch.setattr(limits, "MAX_OPERATORS", 1)
    with pytest.raises(ModelError, match="2 operators; the limit is 1"):
        snugnet.load(path)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    with pytest.raises(ModelError, match=f"has {len(GOOD):,} bytes; the limit"):
        snugnet.load(path)


def test_only_regular_files_are_read(tmp_path):
    for path, cause in ((tmp_path / "absent", "No such file"), (tmp_path, "a folder"), (os.devnull, "not a regular")):
        with pytest.raises(InputError, match=cause):
            snugnet.load(path)


@pytest.mark.parametrize("name", ["MODEL.TFLITE", "m.lite", "mon modèle", "m.bin"])
def test_any_name_will_do(tmp_path, name):
    snugnet.save(MODEL, tmp_path / name)
    assert to_bytes(snugnet.load(str(tmp_path / name))) == GOOD


def test_the_content_decides_when_loading_and_the_extension_must_agree_when_saving(tmp_path):
    (tmp_path / "wrong.onnx").write_bytes(GOOD)
    model = snugnet.load(tmp_path / "wrong.onnx")
    with pytest.raises(InputError, match="use convert"):
        snugnet.save(model, tmp_path / "out.ONNX")
    assert [path.name for path in tmp_path.iterdir()] == ["wrong.onnx"]
