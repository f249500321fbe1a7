"""A damaged ONNX file gives one line that names the cause."""

import contextlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.onnx_files import normal, onnx_bytes, onnx_model
from support.onnx_mutations import mutated
from support.onnx_quantised import CASES, quantised_case

import snugnet
from snugnet.errors import ModelError, SnugnetError, UnsupportedError
from snugnet.formats.onnx import read, write

CONSTANTS = {"w": normal(8, 4, 3, 3), "ints": np.array([1, 2, 3]), "scale": np.float32(0.5), "zero": np.int8(1)}


def network(body, given="float[1,4,6,6]"):
    return onnx_model(f"net ({given} x) => (float[?,?,?,?] y) {{ {body} }}", **CONSTANTS)


def assert_refused(model, cause):
    with pytest.raises(ModelError, match=cause) as caught:
        snugnet.load(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add (x, y)  y = Relu (a)", "cycle: Add 'a'"),
        ("y = Relu (y)", "cycle"),
        ("y = Relu (ghost)", "'ghost' but nothing defines it"),
        ("a = Relu (x)", "output reads tensor 'y'"),
        ("y = Relu (x)  y = Neg (x)", "'y' is defined twice"),
        ("y = Relu (x, x)", "cannot take 2 inputs"),
        ("y = Add (x, ints)", "'ints' is int64 where float32"),
        ("y = Add (x, w)", "do not broadcast"),
        ("y = Conv <group = 2> (x, w)", "channels disagree"),
        ("y = Conv <group = 0> (x, w)", "0 groups"),
        ("y = Conv <strides = [0, 1]> (x, w)", "must be positive"),
        ("y = Conv <strides = [1]> (x, w)", "strides and dilations"),
        ("y = Conv <pads = [1, 1, 1]> (x, w)", "3 pads for 2 axes"),
        ("y = Conv <pads = [-1, 0, 0, 0]> (x, w)", "must not be negative"),
        ("y = Conv <kernel_shape = [5, 5]> (x, w)", "contradicts its weights"),
        ("y = Conv <dilations = [9, 9]> (x, w)", "does not fit"),
        ("y = Conv <strides = 2> (x, w)", "'strides' must be of type INTS, not INT"),
        ('y = Conv <group = "one"> (x, w)', "'group' must be of type INT, not STRING"),
        ("y = Conv <pads = [0, 0, 4000000000, 4000000000]> (x, w)", "beyond the limit"),
        ("y = MaxPool (x)", "no attribute 'kernel_shape'"),
        ("y = Pad (x, ints)", "3 pads"),
        ("y = Pad (x, scale)", "'scale' of float32"),
        ("y = Reshape (x, ints)", "cannot reshape"),
        ("y = Transpose <perm = [0, 1, 1, 2]> (x)", "not an order"),
        ("y = Concat <axis = -9> (x, x)", "do not suit"),
        ("y, z = Split <axis = 1> (x, ints)", "3 parts and 2 outputs"),
        ("y = Constant <value = 3> ()", "exactly one value"),
        ("y = QuantizeLinear (x, scale, zero)", "'y' is declared float32 but is int8"),
    ],
)
def test_contradictions(body, cause):
    assert_refused(network(body), cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tensor: setattr(tensor, "raw_data", tensor.raw_data[:-4]), "'w' does not hold the data"),
        (lambda tensor: setattr(tensor, "raw_data", tensor.raw_data[:7]), "'w' does not hold the data"),
        (lambda tensor: tensor.ClearField("raw_data"), "'w' does not hold the data"),
        (lambda tensor: tensor.dims.append(2**40), "'w' of shape .* is beyond the limit"),
        (lambda tensor: tensor.dims.append(-1), "'w' has a negative size"),
        (lambda tensor: tensor.dims.extend([1] * 100), "'w' has 104 axes"),
        (lambda tensor: setattr(tensor, "data_type", 999), "'w' has the unknown element type"),
    ],
)
def test_damaged_weights(change, cause):
    model = network("y = Conv (x, w)")
    change(model.graph.initializer[0])
    assert_refused(model, cause)


def test_huge_input():
    assert_refused(network("y = Relu (x)", given="float[100000,100000,100000,3]"), "'x' .* is beyond the limit")


@pytest.mark.parametrize(("cells", "shape", "cause"), [([9], [4], "indices"), ([0], [2**14, 2**14], "limit")])
def test_damaged_sparse_tensor(cells, shape, cause):
    model = network("y = Relu (x)")
    parts = numpy_helper.from_array(normal(1), "thin"), numpy_helper.from_array(np.array(cells))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, shape))
    assert_refused(model, cause)


def test_every_truncation():
    data = network("y = Conv (x, w)").SerializeToString()
    for length in range(1, len(data)):
        assert_refused(data[:length], ".")


def test_name_that_is_not_utf8():
    assert_refused(
        network("abcd = Relu (x)  y = Neg (abcd)").SerializeToString().replace(b"abcd", b"\xff\xfe.."), "UTF-8"
    )


@pytest.mark.parametrize("depth", [40, 2000])
def test_deep_nesting(depth):
    def field(number, content):
        length = bytes([len(content) & 127 | 128, len(content) >> 7 & 127 | 128, len(content) >> 14])
        return bytes([number << 3 | 2]) + length + content

    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    assert_refused(b"\x08\x08" + field(7, graph), "nested")


@pytest.mark.parametrize(("last", "cause"), [("local.F0", "'F0' calls itself"), ("Relu", "nested")])
def test_functions_without_end(last, cause):
    count = 2 if last == "local.F0" else 50
    callees = [*(f"local.F{n}" for n in range(1, count)), last]
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    functions = "\n".join(f"{header} F{n} (a) => (b) {{ b = {callee} (a) }}" for n, callee in enumerate(callees))
    text = f"net (float[1] x) => (float[1] y) {{ y = local.F0 (x) }}\n{functions}"
    assert_refused(onnx_bytes(text, domains=["local"]), cause)


def test_an_opset_that_is_too_old():
    with pytest.raises(UnsupportedError, match="opset 6"):
        read(onnx_bytes("net (float[1] x) => (float[1] y) { y = Relu (x) }", opset=6))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "gone.bin"}, "'gone.bin' of tensor 'w' is missing"),
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": "{root}/outside.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "."}, "missing"),
        ({}, "no valid file name"),
        ({"location": "inside.bin", "offset": "8", "length": "1152"}, "truncated"),
        ({"location": "inside.bin", "offset": "-1"}, "truncated"),
        ({"location": "inside.bin", "length": "many"}, "not a number"),
        ({"location": "inside.bin", "length": "16"}, "does not hold the data"),
    ],
)
def test_external_data(tmp_path, entries, cause):
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (tmp_path / "outside.bin", folder / "inside.bin"):
        path.write_bytes(CONSTANTS["w"].tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    model = network("y = Conv (x, w)")
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=value.format(root=tmp_path))
    (folder / "net.onnx").write_bytes(model.SerializeToString())

    assert_refused(folder / "net.onnx", cause)
    assert_refused(model, "load the model by its path")


def test_external_data_linked_as_in_the_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main"
    for folder in (blobs, snapshot):
        folder.mkdir(parents=True)
    (blobs / "2").write_bytes(CONSTANTS["w"].tobytes())
    (snapshot / "net.onnx").symlink_to("../../blobs/1")
    (snapshot / "net.bin").symlink_to("../../blobs/2")
    model = network("y = Conv (x, w)")
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    location = weights.external_data.add(key="location", value="net.bin")

    (blobs / "1").write_bytes(model.SerializeToString())
    np.testing.assert_array_equal(snugnet.load(snapshot / "net.onnx").graph.ops[0].weights.data, CONSTANTS["w"])
    location.value = "../../blobs/2"
    (blobs / "1").write_bytes(model.SerializeToString())
    assert_refused(snapshot / "net.onnx", "outside the model's folder")


@pytest.mark.parametrize("name", CASES)
def test_mutated_models_are_refused_or_written_back(name):
    survivors = 0
    for seed in range(30):
        data, model = mutated(quantised_case(name, seed)[0], np.random.default_rng(seed)), None
        with contextlib.suppress(SnugnetError):
            model = read(data)
        if model is not None:
            assert len(read(write(model)).graph) == len(model.graph)
            survivors += 1
    assert 0 < survivors < 30
