"""A warm session plans nothing, and a cached plan is never taken for another model's."""

import pickle
from unittest import mock

import numpy as np
import onnx
import onnx.parser
import pytest
from support.native import assert_same, model_of, noise
from support.processes import output_of, start_python
from support.shared import model_path

import snugnet
from snugnet.codegen import cache
from snugnet.runtime import python_api


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Images of its own. Kernels that this process has linked already are not looked for again."""
    monkeypatch.setenv("SNUGNET_CACHE", str(tmp_path / "cache"))
    return cache.directory()


def without_planning():
    return mock.patch("snugnet.plan.planner.kernel_form", side_effect=AssertionError("it planned"))


def scaled(factor, rows="1"):
    """With a layer that the reference runs."""
    body = (
        "a = Mul(x, w)  d = Cast<to = 11>(a)  e = Cast<to = 11>(w)  p = Pow(d, e)  b = Cast<to = 1>(p)  y = Add(a, b)"
    )
    text = f"(float[{rows},300] x) => (float[{rows},300] y) {{ {body} }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> g {text}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(300, factor, "f4"), "w"))
    return model


def answer(source, rows=1):
    return snugnet.Session(source).run([np.ones((rows, 300), "f4")])[0][0, 0]


@pytest.mark.parametrize("name", ["mlperf_kws_int8.tflite", "tinymaix_mnist_resnet_int8.tflite", "espdl_tcn_1d.onnx"])
def test_a_warm_session_is_the_cold_one(name):
    cold = snugnet.Session(model_path(name))
    inputs = noise(cold)
    with without_planning():
        warm = snugnet.Session(model_path(name))
        assert_same(warm.run(inputs), cold.run(inputs))
    assert (warm.inputs, warm.outputs, warm.fallbacks) == (cold.inputs, cold.outputs, cold.fallbacks)
    assert [(t.label, t.kernel, t.macs) for t in warm.profile(inputs, 0)] == [
        (t.label, t.kernel, t.macs) for t in cold.profile(inputs, 0)
    ]


def test_a_warm_process_imports_no_graph(tmp_path):
    code = """
        import sys, snugnet
        snugnet.Session(sys.argv[1])
        print("snugnet.ir" in sys.modules)
    """
    snugnet.save(model_of("x = input : i8[5] q(0.1, 0)\ny = add x x\nreturn y"), path := tmp_path / "m.tflite")
    assert [output_of(start_python(code, path)) for _ in range(2)] == ["True\n", "False\n"]
    cache.KERNELS.trim(0)
    assert output_of(start_python(code, path)) == "True\n"


def test_open_sizes_are_planned_from_the_cached_program():
    content = scaled(2, rows="n").SerializeToString()
    assert answer(content, 3) == 6
    with without_planning():
        assert answer(content, 5) == 6


def test_the_content_and_the_options_choose_the_entry(tmp_path):
    for factor, expected in ((2, 6), (3, 30), (2, 6)):
        onnx.save(scaled(factor), tmp_path / "m.onnx")
        assert answer(tmp_path / "m.onnx") == expected
    path = model_path("mlperf_ad01_int8.tflite")
    exact, rounded = snugnet.Session(path), snugnet.Session(path, arithmetic="float")
    assert (exact.run(noise(exact))[0] != rounded.run(noise(exact))[0]).any()


def test_external_data_is_part_of_the_content(tmp_path, monkeypatch):
    monkeypatch.setattr("snugnet.runtime.origin._FEWEST_CACHED_OPERATORS", 0)
    onnx.save(scaled(2), path := tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert answer(path) == 6
    with without_planning():
        assert answer(path) == 6
    stored = pickle.dumps(snugnet.Session(path))
    np.full(300, 3, "f4").tofile(tmp_path / "w.bin")
    assert answer(path) == 30
    assert pickle.loads(stored).run([np.ones((1, 300), "f4")])[0][0, 0] == 6


def test_an_edited_graph_is_another_model():
    model = snugnet.load(model_path("mlperf_resnet8_int8.tflite"))
    first = snugnet.Session(model)
    with without_planning():
        snugnet.Session(model)
    model.graph.outputs = [model.graph.outputs[0].producer.input]
    assert snugnet.Session(model).outputs != first.outputs


def test_a_damaged_image_is_made_again(folder):
    content = scaled(2).SerializeToString()
    answer(content)
    for path in folder.glob("*.image"):
        path.write_bytes(path.read_bytes().replace(np.float32(2).tobytes(), np.float32(5).tobytes()))
    assert answer(content) == 6


@pytest.mark.parametrize("load", [str, snugnet.load])
@pytest.mark.parametrize("name", ["mlperf_kws_int8.tflite", "espdl_tcn_1d.onnx"])
def test_a_session_pickles_as_its_models_bytes(name, load):
    session = snugnet.Session(load(model_path(name)), threads=2)
    stored, inputs = pickle.dumps(session), noise(session)
    assert stored.count(b"snugnet.") == 1
    assert_same(pickle.loads(stored).run(inputs), session.run(inputs))


def test_an_unknown_layout_of_arrays_is_refused(monkeypatch):
    monkeypatch.setattr(python_api, "OBJECT_HEADER", python_api.OBJECT_HEADER - 8)
    with pytest.raises(snugnet.SnugnetError, match="lays its arrays out"):
        python_api.check_array_layout.__wrapped__()
