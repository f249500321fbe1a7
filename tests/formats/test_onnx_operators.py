"""Each operator through the reader and the writer, against ONNX's own test suite and ONNX Runtime."""

import numpy as np
import onnx
import pytest
from support import oracles, single_ops
from support.onnx_files import backend_cases, checked, op_types
from support.onnx_quantised import CASES, EXACT, assert_within_steps, quantised_case

from snugnet.errors import UnsupportedError
from snugnet.formats.onnx import read, refusal, write
from snugnet.formats.onnx.decoders.node import DECODERS
from snugnet.ir import Model, ops
from snugnet.reference import evaluate

_MODULES = {
    "And": "and_", "Or": "or_", "Not": "not_", "Range": "rangeop", "BatchNormalization": "batch_normalization",
    "LessOrEqual": "less_or_equal", "GreaterOrEqual": "greater_or_equal",
}  # fmt: skip
# This case counts cells beyond the padding. ONNX Runtime, like snugnet, leaves them out.
_DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def spelled_anew(model):
    """The model's file, with every modelled node written from its operator and not from its record."""
    for op in model.graph:
        if hasattr(op.source, "reading"):
            op.source.reading = None
    return write(model)


def is_modelled(model):
    return not any(isinstance(op, ops.Opaque | ops.Deferred) for op in model.graph)


@pytest.mark.parametrize("op_type", sorted(name for domain, name in DECODERS if not domain))
def test_backend_suite(op_type):
    compared = 0
    for case in backend_cases(op_type, _MODULES.get(op_type)):
        case.model.opset_import[0].version = max(case.model.opset_import[0].version, 7)
        assert onnx.load_from_string(write(read(case.model.SerializeToString()))) == case.model, case.name

        data, _ = case.with_constants(keep=0)
        model = read(data)
        if not is_modelled(model):
            continue
        expected = oracles.onnxruntime(data)([]) if case.name == _DISPUTED else case.outputs
        rewritten = spelled_anew(model)
        checked(rewritten)
        for graph in (model.graph, read(rewritten).graph):
            for found, wanted in zip(evaluate(graph, []), expected, strict=True):
                assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), case.name
                np.testing.assert_allclose(found, wanted, case.rtol, max(case.atol, 1e-7), err_msg=case.name)
        compared += 1
    assert compared


@pytest.mark.parametrize("name", [name for name in CASES if not name.endswith("qdq")])
def test_integer_forms_match_onnx_runtime_and_keep_their_form(name):
    for seed in range(8):
        data, inputs = quantised_case(name, seed)
        model = read(data)
        expected = oracles.onnxruntime(data)(inputs)
        assert_within_steps(evaluate(model.graph, inputs), expected, 0 if name in EXACT else 1, f"seed {seed}")

        rewritten = spelled_anew(model)
        assert op_types(onnx.load_from_string(rewritten).graph) == op_types(onnx.load_from_string(data).graph)
        assert_within_steps(oracles.onnxruntime(rewritten)(inputs), expected, 0, f"seed {seed}")


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith("qdq")])
def test_qdq_forms_stay_as_they_are(name):
    for seed in range(4):
        data, inputs = quantised_case(name, seed)
        model = read(data)
        assert len(model.graph) == len(onnx.load_from_string(data).graph.node)
        expected = oracles.onnxruntime(data, optimize=False)(inputs)
        assert_within_steps(evaluate(model.graph, inputs), expected, 1, f"seed {seed}")
        assert_within_steps(oracles.onnxruntime(spelled_anew(model), optimize=False)(inputs), expected, 0)


@pytest.mark.parametrize("name", single_ops.GENERATORS)
def test_graphs_built_by_hand_are_written_right_or_refused_by_name(name):
    for seed in range(4):
        graph, inputs = single_ops.make(name, seed, ops.Rounding.FLOAT)
        model = Model(graph, "onnx")
        if refused := [op for op in graph if refusal(op)]:
            with pytest.raises(UnsupportedError, match=f"cannot write {refused[0].label}"):
                write(model)
            continue
        data = write(model)
        checked(data)
        # On 16 bits the reference follows TFLite's approximations, which the QDQ form does not.
        expected = evaluate(read(data).graph if name.endswith("int16") else graph, inputs)
        for outputs in (evaluate(read(data).graph, inputs), oracles.onnxruntime(data, optimize=False)(inputs)):
            if expected[0].dtype.kind == "f":
                for found, wanted in zip(outputs, expected, strict=True):
                    np.testing.assert_allclose(found, wanted, 1e-3, 1e-3, err_msg=f"seed {seed}", strict=True)
            else:
                assert_within_steps(outputs, expected, 1 if graph.outputs[0].quant else 0, f"seed {seed}")
