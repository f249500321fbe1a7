"""ONNX operators that simpler ones stand in for, against ONNX Runtime."""

import pickle

import numpy as np
import onnx
import pytest
from support import oracles
from support.onnx_files import backend_cases, checked, normal, onnx_bytes, op_types
from support.onnx_networks import network, quantised, samples

import snugnet
from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats import to_bytes
from snugnet.ir.ops import Composite
from snugnet.ir.text import parse, show
from snugnet.reference import evaluate

SHAPE = (2, 3, 6, 5)
STEM = "p = Pad(x, [0,0,1,1,0,0,1,1]); a = Conv(p, <6,3,3,3>, <6>); "
BODIES = {
    "instance norm": "y = InstanceNormalization<epsilon=0.01>(a, <6>, <6>)",
    "layer norm": "t = Transpose<perm=[0,2,3,1]>(a); y = LayerNormalization(t, <6>, <6>)",
    "layer norm of images": "y = LayerNormalization<axis=1>(a, <6,6,5>)",
    "batch statistics": "b, m, v = BatchNormalization<training_mode=1, momentum=0.6>(a, <6>, <6>, <6>, <6>); "
    "t = Transpose<perm=[0,2,3,1]>(b); y = Sum(t, m, v)",
    "folded patches": "f = Reshape(a, [2,18,10]); y = Col2Im<pads=[1,0,0,1], strides=[2,1]>(f, [4,5], [3,2])",
    "LRN": "y = LRN<size=5, alpha=0.5, bias=2.0>(a)",
    "embedding": "f = Flatten(a); y = LpNormalization<axis=1>(f)",
    "norms": "b = ReduceL2<axes=[1]>(a); c = ReduceL1<axes=[-1]>(a); d = ReduceSumSquare(a); y = Sum(b, c, d)",
    "mean and extremes": "b = Mean(a, a, <6,1,1>); c = Max(a, b, 0.5); y = Min(c, b, a)",
    "activations": "b = Selu(a); c = Celu<alpha=2.0>(b); y = Softsign(c)",
    "mish": "y = Mish(a)",
    "scaled gemm": "f = Flatten(a); y = Gemm<alpha=0.5, beta=2.0, transB=1>(f, <4,180>, <4>)",
    "gemm with one bias": "f = Flatten(a); y = Gemm<beta=1.0>(f, <180,4>, <1>)",
    "old softmax": "y = Softmax<axis=1>(a)",
}
OPSETS = {"mish": 18, "folded patches": 18, "old softmax": 11}


def model_bytes(name, shape=SHAPE):
    return network(shape, STEM + BODIES[name], OPSETS.get(name, 17)).SerializeToString()


def assert_close(got, want):
    np.testing.assert_allclose(got[0], want[0], rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", BODIES)
def test_it_runs_converts_and_stays_in_its_own_file(name):
    data, inputs = model_bytes(name), samples(SHAPE)
    model, want = snugnet.load(data), oracles.onnxruntime(data)(inputs)

    assert_close(snugnet.Session(pickle.loads(pickle.dumps(model))).run(inputs), want)
    assert_close(oracles.litert(to_bytes(snugnet.convert(model, keep_io_layout=True).model))(inputs), want)
    optimised = snugnet.optimize(model)
    assert op_types(checked(to_bytes(optimised.model)).graph) == op_types(onnx.load_from_string(data).graph)[1:]
    assert "the whole model on" in optimised.report.verification.checked
    assert show(parse(show(model.graph))) == show(model.graph)


@pytest.mark.parametrize("name", ["instance norm", "LRN", "old softmax"])
def test_open_sizes(name):
    data = model_bytes(name, ("N", 3, "H", "W"))
    session = snugnet.Session(snugnet.load(data))
    for shape in (SHAPE, (1, 3, 4, 9)):
        assert_close(session.run(samples(shape)), oracles.onnxruntime(data)(samples(shape)))


@pytest.mark.parametrize("name", ["instance norm", "scaled gemm", "mish"])
@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_it_quantises(name, format):
    data, inputs = model_bytes(name), samples(SHAPE)
    result = snugnet.quantize(snugnet.load(data), samples(SHAPE, 4), format=format, keep_io_layout=True).model
    run = oracles.onnxruntime if format == "onnx" else oracles.litert
    (got,), (want,) = run(to_bytes(result))(inputs), oracles.onnxruntime(data)(inputs)
    assert np.linalg.norm(got - want) < 0.1 * np.linalg.norm(want)


@pytest.mark.parametrize(
    "op_type, module",
    [("InstanceNormalization", "instance_normalization"), ("LRN", None), ("ReduceL2", "reducel2"), ("Gemm", None)],
)
def test_cases_of_the_backend_suite(op_type, module):
    compared = 0
    for case in backend_cases(op_type, module):
        data, inputs = case.with_constants(keep=1)
        graph = snugnet.load(data).graph
        if isinstance(graph.ops[0], Composite):
            np.testing.assert_allclose(evaluate(graph, inputs)[0], case.outputs[0], case.rtol, 1e-6, err_msg=case.name)
            compared += 1
    assert compared


@pytest.mark.parametrize("batch", [2, "N"])
def test_bilinear_resize_in_the_qoperator_form_runs_natively(batch, tmp_path):
    body = """a = Conv(x, <4,3,3,3>, <4>); s = Shape<end=2>(a); t = Concat<axis=0>(s, [9,7]);
        y = Resize<mode="linear">(a, , , t)"""
    data, inputs = quantised(network((batch, *SHAPE[1:]), body), SHAPE, tmp_path, operators=True), samples(SHAPE)
    model, (want,) = snugnet.load(data), oracles.onnxruntime(data)(inputs)
    session, step = snugnet.Session(model), model.graph.outputs[0].producer.input.q.scale

    assert np.abs(session.run(inputs)[0] - want).max() < 1.5 * step and not session.fallbacks
    converted = snugnet.convert(model, keep_io_layout=True, input_shape=SHAPE).model
    assert np.abs(oracles.micro(to_bytes(converted))(inputs)[0] - want).max() < 3.5 * step
    assert np.array_equal(oracles.onnxruntime(to_bytes(snugnet.optimize(model).model))(inputs)[0], want)


def test_half_precision_does_not_overflow_on_the_way():
    data = onnx_bytes("g (float16[1,4] x) => (float16[1,1] y) { y = ReduceL2<axes=[1]>(x) }")
    assert snugnet.Session(snugnet.load(data)).run([np.full((1, 4), 300, np.float16)])[0].item() == 600


@pytest.mark.parametrize(
    "node",
    [
        "InstanceNormalization(x, c, c)",
        "LayerNormalization(x, c)",
        "LayerNormalization(x, batch)",
        "Sum(x, x, c)",
        "Add(x, c)",
        "LpNormalization<axis=4>(x)",
    ],
)
def test_operands_that_contradict_each_other_are_refused_by_name(node):
    text = f"g (float[1,3,4,4] x) => (float[1,3,4,4] y) {{ y = {node} }}"
    with pytest.raises(ModelError, match=rf"(?i)^{node[:3]}\w* 'y': "):
        snugnet.load(onnx_bytes(text, c=normal(5), batch=normal(2, 1, 1, 4)))


GUARDED_SQUEEZE = """g (float[N,C,L] x) => (float[N,?] y) {
    s = Shape(x)
    last = Gather(s, two)
    is_one = Equal(last, one)
    z = If(is_one) <
        then_branch = t () => (float[N,C] a) { a = Squeeze(x, two) },
        else_branch = e () => (float[N,C,L] b) { b = Relu(x) }
    >
    y = Flatten(z)
}"""


@pytest.mark.parametrize("shape", [(2, 3, 1), (2, 3, 4)])
def test_a_branch_on_a_size_is_chosen_once_sizes_are_known(shape):
    data, inputs = onnx_bytes(GUARDED_SQUEEZE, one=[1], two=[2]), samples(shape)
    want = oracles.onnxruntime(data)(inputs)
    assert_close(snugnet.Session(snugnet.load(data)).run(inputs), want)
    assert_close(oracles.litert(to_bytes(snugnet.convert(snugnet.load(data), input_shape=shape).model))(inputs), want)


def test_a_branch_on_an_input_does_not_convert():
    text = """g (bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] a) { a = Neg(x) }, else_branch = e () => (float[2] b) { b = Abs(x) }>
    }"""
    with pytest.raises(UnsupportedError, match="if 'y': its branch is chosen as the model runs"):
        snugnet.convert(snugnet.load(onnx_bytes(text)))


def test_a_model_with_functions_converts_quantises_and_verifies():
    text = """g (float[1,3,6,6] x) => (float[1,4,6,6] y) { y = local.Block(x, w) }
        <domain: "local", opset_import: ["" : 17]>
        Block (a, k) => (r) {
            widths = Constant<value_ints=[0,0,1,1,0,0,1,1]>()
            p = Pad(a, widths)
            r = Conv(p, k)
        }"""
    data, inputs = onnx_bytes(text, domains=["local"], w=normal(4, 3, 3, 3)), samples((1, 3, 6, 6))
    model, want = snugnet.load(data), oracles.onnxruntime(data)(inputs)

    assert_close(oracles.litert(to_bytes(snugnet.convert(model, keep_io_layout=True).model))(inputs), want)
    assert snugnet.verify(model, snugnet.optimize(model).model)
    (got,) = oracles.onnxruntime(to_bytes(snugnet.quantize(model, inputs).model))(inputs)
    assert np.linalg.norm(got - want[0]) < 0.05 * np.linalg.norm(want[0])
