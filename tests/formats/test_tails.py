"""Detector tails and audio fronts from ONNX and TFLite: in a session, and converted, against the runtimes."""

import struct

import numpy as np
import pytest
from support import oracles
from support.native import assert_close
from support.onnx_files import normal, onnx_bytes
from support.shared import model_path
from support.single_ops import make
from support.tflite_files import operator_names
from support.tflite_operators import one_operator

import snugnet
from snugnet.formats import to_bytes
from snugnet.reference import evaluate


def ints(*numbers):
    return np.array(numbers, np.int64)


def places(*ranges):
    return np.stack(np.meshgrid(*ranges, indexing="ij"), axis=-1).astype(np.int64)


RESIZE = "y = Resize <{}> (x, {}, , sizes)"
GRID = 'g = Reshape(w, shape)\n y = GridSample <mode = "{}", padding_mode = "{}", align_corners = {}> (x, g)'
# Of x [2,3,6,8] and w [2,3,8,4].
ONNX_CASES = {
    "top-k": ("y, i = TopK(x, k)", {"k": ints(3)}),
    "least k, inner": (
        "v, i = TopK <axis = 2, largest = 0> (x, k)\n y = GatherElements <axis = 2> (x, i)",
        {"k": ints(2)},
    ),
    "class and box of the best": (
        "v, i = TopK(x, k)\n q = Div(i, d)\n r = Mod(i, d)\n s = Sub(q, r)\n y = Cast <to = 1> (s)",
        {"k": ints(4), "d": np.array(3)},
    ),
    "slice assignment": (
        "u = Slice(x, a, b, c)\n e = Exp(u)\n y = ScatterND(x, p, e)",
        {"a": ints(1, 2), "b": ints(3, 5), "c": ints(2, 3), "p": places(range(2), range(3), range(1, 3), range(2, 5))},
    ),
    "scattered rows": (
        'u = Gather(x, c)\n y = ScatterND <reduction = "add"> (x, p, u)',
        {"c": np.array(0), "p": ints(1, 2, 0, -1, 1, 0).reshape(3, 2)},
    ),
    "computed scatter": ("v, i = TopK(x, k)\n n = Neg(v)\n y = ScatterElements <axis = 3> (x, i, n)", {"k": ints(2)}),
    "one-hot": (
        "i = ArgMax <axis = 1, keepdims = 0> (x)\n y = OneHot <axis = 1> (i, d, v)",
        {"d": np.array(3), "v": np.float32([-1, 2])},
    ),
    "cumulative sum": ("y = CumSum <exclusive = 1, reverse = 1> (x, a)", {"a": np.array(-2)}),
    "attention sum": ('y = Einsum <equation = "bhqd,bhdk->bhkq"> (x, w)', {}),
    "three operands": ('y = Einsum <equation = "...ij,...jk,bcjk"> (x, w, w)', {}),
    "triangle": ("y = Trilu <upper = 0> (x, k)", {"k": np.array(-1)}),
    "size": ("n = Size(x)\n f = Cast <to = 1> (n)\n y = Div(x, f)", {}),
    "integer power": ("y = Pow(x, e)", {"e": np.array(3)}),
    "short-time transform": (
        "s = Reshape(x, shape)\n y = STFT(s, step, window)",
        {"shape": ints(2, -1, 1), "step": np.array(5), "window": np.hanning(12).astype("f4")},
    ),
    "transform": ("s = Reshape(x, shape)\n y = DFT <inverse = 1> (s)", {"shape": ints(2, 12, 6, 2)}),
    "cubic": (RESIZE.format('mode = "cubic"', ""), {"sizes": ints(2, 3, 9, 5)}),
    "antialiased": (RESIZE.format('mode = "linear", antialias = 1', ""), {"sizes": ints(2, 3, 2, 3)}),
    "cropped": (
        RESIZE.format('mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize"', "region"),
        {"sizes": ints(2, 3, 4, 4), "region": np.float32([0, 0, 0.1, 0.3, 1, 1, 0.8, 1.4])},
    ),
    "by its schema": ("y = MeanVarianceNormalization(x)", {}),
    **{
        f"grid {mode} {padding}": (GRID.format(mode, padding, number % 2), {"shape": ints(2, 6, 8, 2)})
        for number, (mode, padding) in enumerate(
            [("bilinear", "zeros"), ("bilinear", "reflection"), ("nearest", "border"), ("bicubic", "zeros")]
        )
    },
}


@pytest.mark.parametrize("name", ONNX_CASES)
def test_an_onnx_tail_runs_and_converts(name):
    body, constants = ONNX_CASES[name]
    text = f"g (float[2,3,6,8] x, float[2,3,8,4] w) => (y) {{ {body} }}"
    data, inputs = onnx_bytes(text, opset=18, **constants), [normal(2, 3, 6, 8), normal(2, 3, 8, 4, seed=1)]
    expected, model = oracles.plain_onnxruntime(data)(inputs), snugnet.load(data)
    session = snugnet.Session(model)
    assert_close(session.run(inputs), expected)
    assert bool(session.fallbacks) == (name in ("computed scatter", "transform"))
    converted = to_bytes(snugnet.convert(model, keep_io_layout=True).model)
    assert_close(oracles.litert(converted)(inputs), expected)
    if name == "slice assignment":
        assert "SCATTER_ND" not in operator_names(converted)


def test_suppression_gives_as_many_rows_as_it_keeps_for_any_batch():
    text = """g (float[n,40,4] b, float[n,2,40] s) => (y) {
        e = Exp(s)
        y = NonMaxSuppression <center_point_box = 1> (b, e, m, o)
    }"""
    data = onnx_bytes(text, m=ints(30), o=np.float32([0.2]))
    session = snugnet.Session(data)
    assert [label.split()[0] for label in session.fallbacks] == ["non_max_suppression"]
    for batch in (1, 2):
        inputs = [np.abs(normal(batch, 40, 4)), normal(batch, 2, 40, seed=1)]
        assert_close(session.run(inputs), oracles.plain_onnxruntime(data)(inputs))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('y = Einsum <equation = "ab,bc"> (x)', "does not suit operands"),
        ("y, i = TopK(x, k)", "cannot take 9 cells"),
        ("y = GridSample(x, x)", "does not suit an input"),
        ("y = GatherElements(x, k)", "do not suit data"),
    ],
)
def test_a_tail_that_contradicts_its_input_is_named(body, cause):
    with pytest.raises(snugnet.SnugnetError, match=cause):
        snugnet.Session(onnx_bytes(f"g (float[2,3,6,8] x) => (y) {{ {body} }}", k=ints(9)))


@pytest.mark.parametrize("name", ["detection_float32", "detection_uint8", "pick_boxes_float32"])
def test_tflites_suppressions_convert_to_onnx(name):
    for graph, inputs in (make(name, seed) for seed in range(6)):
        [op] = graph.ops
        if getattr(op, "sigma", 0) or getattr(op, "classes_per_detection", 1) > 1:
            continue
        converted = to_bytes(snugnet.convert(snugnet.Model(graph, "tflite")).model)
        assert_close(oracles.plain_onnxruntime(converted)(inputs), evaluate(graph, inputs))


TABLE = np.random.default_rng(0).integers(-127, 128, (7, 5), np.int8)
INDICES, MATRIX = (np.int32, (3,)), (np.float32, (3, 5))
TFLITE_CASES = {
    "ONE_HOT": ([INDICES, np.int32(5), np.float32(2), np.float32(-1)], ("OneHotOptions", {"axis": -1})),
    "ADD_N": ([MATRIX] * 3, None),
    "ZEROS_LIKE": ([MATRIX], None),
    "SCATTER_ND": ([np.int32([[2], [0], [2]]), MATRIX, np.int32([3, 5])], None),
    "EMBEDDING_LOOKUP": ([INDICES, normal(7, 5)], None),
    "EMBEDDING_LOOKUP hybrid": ([INDICES, (TABLE, np.linspace(0.1, 0.7, 7))], None),
}


@pytest.mark.parametrize("name", TFLITE_CASES)
def test_a_tflite_composite_runs_converts_and_is_written_back(name):
    operands, options = TFLITE_CASES[name]
    data = one_operator(name.split()[0], operands, [MATRIX], options)
    model = snugnet.load(data)
    inputs = [
        np.int32([6, 0, 3]) if value.dtype == np.int32 else normal(3, 5, seed=seed)
        for seed, value in enumerate(model.graph.inputs)
    ]
    expected = oracles.litert(data)(inputs)
    assert_close(snugnet.Session(model).run(inputs), expected)
    assert_close(oracles.plain_onnxruntime(to_bytes(snugnet.convert(model).model))(inputs), expected)
    assert operator_names(to_bytes(snugnet.optimize(model).model)) == operator_names(data)


def test_mediapipes_transposed_convolution_is_tflites_own_with_a_bias():
    weights, bias, x, shape = normal(3, 2, 4, 5), normal(3), (np.float32, (1, 4, 6, 5)), (1, 8, 14, 3)
    custom = struct.pack("<3i", 2, 2, 2)
    data = one_operator("Convolution2DTransposeBias", [x, weights, bias], [(np.float32, shape)], custom=custom)
    options = "TransposeConvOptions", {"padding": 1, "strideW": 2, "strideH": 2}
    plain = one_operator("TRANSPOSE_CONV", [np.int32(shape), weights, x, bias], [(np.float32, shape)], options)
    inputs = [normal(1, 4, 6, 5, seed=1)]
    assert_close(snugnet.Session(data).run(inputs), oracles.litert(plain)(inputs))


@pytest.mark.parametrize(
    "name", ["mp_selfie_segmentation_f16", "field/google_yamnet_waveform_mixedint8", "field/google_lyra_rvq_mixed"]
)
def test_published_models_with_such_operators_run_on_kernels(name):
    assert not snugnet.Session(model_path(f"{name}.tflite")).fallbacks
