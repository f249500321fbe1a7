import numpy as np
import pytest
from support import oracles
from support.shared import model_path
from support.tflite_builder import File

import snugnet
from snugnet.formats import running_form, to_bytes
from snugnet.ir.state import variables_of


def test_the_summary_gives_the_first_state_of_an_onnx_file():
    model = snugnet.load(model_path("field/esphome_vad_v2_int8.tflite"))
    result, session = snugnet.convert(model, format="onnx"), snugnet.Session(model)
    frame, *states = snugnet.Session(result.model).inputs
    starts = [end.starts_at for end in result.report.ends if end.role == "input"]
    x = np.random.default_rng(0).integers(-128, 128, frame.shape).astype(frame.dtype)

    first = [np.full(info.shape, start, info.dtype) for info, start in zip(states, starts[1:], strict=True)]
    got = oracles.onnxruntime(to_bytes(result.model))([x, *first])[0]

    assert starts[0] is None and "a state: start it at -128" in str(result.report)
    assert np.abs(got.astype(int) - session.run([x])[0]).max() <= 1


def test_variable_tensors_keep_their_names_as_inputs_of_an_onnx_file():
    model = snugnet.load(model_path("field/tflm_mnist_lstm_f32.tflite"))
    names = [variable.name for variable in variables_of(running_form(model).graph)]

    graph = snugnet.convert(model, format="onnx").model.graph

    assert len(names) == 2 and set(names) <= {value.name for value in model.graph.values()}
    assert [value.name for value in graph.inputs[1:]] == names
    assert [value.name for value in graph.outputs[1:]] == [f"{name}/next" for name in names]


@pytest.mark.parametrize(("holder", "expected"), [("handle", "total"), ("sum", "total"), ("input", "total_1")])
def test_only_the_models_own_ends_keep_a_variables_name_from_it(holder, expected):
    file = File()
    main = file.graph()
    tensors = {"handle": main.handle("total"), "input": main.input([1, 4])}
    tensors["sum"] = main.binary("ADD", main.read(tensors["handle"], [1, 4]), tensors["input"])
    main.assign(tensors["handle"], tensors["sum"])
    main.returns(main.binary("MUL", tensors["sum"], tensors["input"]))
    main.table.tensors[tensors[holder]].name = b"total"

    session = snugnet.Session(snugnet.convert(snugnet.load(bytes(file)), format="onnx").model)

    assert (session.inputs[1].name, session.outputs[1].name) == (expected, "total/next")
    assert [y.max() for y in session.run([np.full((1, 4), n, np.float32) for n in (2, 3)])] == [10, 5]
