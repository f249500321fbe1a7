"""Ending a model early with `outputs`."""

import numpy as np
import pytest
from support import oracles
from support.cli import refusal, succeeds
from support.native import assert_close, assert_same, noise
from support.onnx_files import checked, normal, onnx_bytes, op_types
from support.shared import model_path
from support.tflite_files import operator_names, unpack

import snugnet
from snugnet.errors import InputError
from snugnet.formats import to_bytes

WITH_A_FOREIGN_TAIL = onnx_bytes(
    """g (float[1,4] x, float[1,4] z) => (float[1,4] y) {
        a = Relu(x)
        [second] b = Exp(a)
        y = custom.Mystery(b, z)
    }""",
    domains=["custom"],
)


def test_the_tail_and_its_inputs_go_and_the_model_stays_as_it_is():
    model, x = snugnet.load(WITH_A_FOREIGN_TAIL), normal(1, 4)
    data = to_bytes(snugnet.optimize(model, outputs=["second", "a"]).model)
    assert op_types(checked(data).graph) == ["Relu", "Exp"] and len(model.graph) == 3
    expected = [np.exp(np.maximum(x, 0)), np.maximum(x, 0)]
    assert_close(oracles.plain_onnxruntime(data)([x]), expected)
    assert_close(oracles.litert(to_bytes(snugnet.convert(model, outputs="b").model))([x]), expected[:1])


@pytest.mark.parametrize(
    ("command", "name", "more"),
    [("optimize", "m.onnx", ()), ("convert", "m.tflite", ()), ("export", "c", ("--cpu", "host"))],
)
def test_each_command_takes_several_names(command, name, more, tmp_path):
    (source := tmp_path / "model.onnx").write_bytes(WITH_A_FOREIGN_TAIL)
    succeeds(command, source, "--outputs", "a", "b", "-o", tmp_path / name, *more)
    if command == "export":
        assert "MODEL_OUTPUT1" in (tmp_path / name / "model.h").read_text()
    else:
        assert [value.name for value in snugnet.load(tmp_path / name).graph.outputs] == ["a", "b"]
    assert "did you mean 'second'" in refusal(command, source, "-o", tmp_path / name, *more, "--outputs", "secnod")


@pytest.mark.parametrize(("outputs", "cause"), [("x", "an input or a constant"), ([], "one or more"), (3, "names")])
def test_what_cannot_be_an_output_is_refused(outputs, cause):
    with pytest.raises(InputError, match=cause):
        snugnet.optimize(snugnet.load(WITH_A_FOREIGN_TAIL), outputs=outputs)


def test_a_streaming_model_keeps_the_state_that_its_new_output_needs():
    model = snugnet.load(model_path("field/esphome_vad_v2_int8.tflite"))
    middle = [op.output for op in model.graph if op.kind == "depthwise_conv"][1]
    data = to_bytes(snugnet.optimize(model, outputs=middle.name).model)
    assert 0 < operator_names(data).count("READ_VARIABLE") < sum(op.kind == "READ_VARIABLE" for op in model.graph)
    [signature] = unpack(data).signatureDefs
    assert [entry.tensorIndex for entry in signature.outputs] == list(unpack(data).subgraphs[0].outputs)
    model.graph.outputs.append(middle)
    whole, part = snugnet.Session(model), oracles.litert(data)
    for seed in range(12):
        inputs = noise(whole, seed=seed)
        assert_same(part(inputs), whole.run(inputs)[1:])
