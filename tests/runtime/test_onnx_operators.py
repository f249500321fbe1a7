"""Quantised ONNX operators in a Session, against ONNX Runtime's exact settings and ONNX's own test suite."""

import numpy as np
import pytest
from support import oracles
from support.onnx_files import backend_cases
from support.onnx_quantised import CASES, EXACT, assert_within_steps, quantised_case

import snugnet
from snugnet.ir.ops import Opaque


def run(data, inputs):
    with snugnet.Session(snugnet.load(data)) as session:
        return session.run(inputs), session.fallbacks


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", CASES)
def test_single_operator_matches_onnx_runtime(name, seed):
    data, inputs = quantised_case(name, seed)
    outputs, fallbacks = run(data, inputs)
    assert_within_steps(outputs, oracles.onnxruntime(data)(inputs), 0 if name in EXACT else 1)
    assert not fallbacks or name == "matmul_integer"


@pytest.mark.parametrize(
    "op_type",
    [
        "QLinearConv",
        "ConvInteger",
        "QLinearMatMul",
        "MatMulInteger",
        "QuantizeLinear",
        "DequantizeLinear",
        "MaxPool",
        "Pad",
    ],
)
def test_quantised_cases_of_the_backend_suite(op_type):
    compared = 0
    for case in backend_cases(op_type):
        data, inputs = case.with_constants(keep=1)
        if any(isinstance(op, Opaque) for op in snugnet.load(data).graph):
            continue
        for found, wanted in zip(run(data, inputs)[0], case.outputs, strict=True):
            np.testing.assert_array_equal(found, wanted, case.name, strict=True)
        compared += 1
    assert compared
