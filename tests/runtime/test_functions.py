"""ONNX models whose nodes call the model's own functions."""

import pytest
from support import oracles
from support.native import assert_same, noise
from support.onnx_files import onnx_bytes

import snugnet

HEADER = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'


def test_calls_are_inlined_with_their_attributes_and_run_natively():
    text = f"""
        net (uint8[N,4,6,6] x) => (uint8[N,4,?,?] y) {{
            a = local.Block <window = [2, 3]> (x)
            b = local.Twice (a)
            y = local.Block (b)
        }}
        {HEADER} Block <window: ints = [2, 1]> (given) => (made) {{
            made = MaxPool <kernel_shape: ints = @window> (given)
        }}
        {HEADER} Twice (given) => (made) {{
            half = local.Block <window = [1, 2]> (given)
            made = local.Block <window = [2, 2]> (half)
        }}"""
    data = onnx_bytes(text, domains=["local"], ir_version=9)
    session = snugnet.Session(data)
    inputs = noise(session, (2, 4, 6, 6))
    assert_same(session.run(inputs), oracles.onnxruntime(data)(inputs))
    assert session.fallbacks == []


def test_functions_that_expand_without_measure_are_refused():
    text = f"net (int8[4] x) => (int8[4] y) {{ y = local.F25 (x) }} {HEADER} F0 (a) => (c) {{ c = Neg (a) }}"
    for n in range(25):
        text += f"{HEADER} F{n + 1} (a) => (c) {{ b = local.F{n} (a) \n c = local.F{n} (b) }}"
    with pytest.raises(snugnet.SnugnetError, match="functions expand to"):
        snugnet.Session(onnx_bytes(text, domains=["local"]))
