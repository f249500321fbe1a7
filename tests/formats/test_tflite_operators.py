"""Each operator is written so that LiteRT computes what the IR means, and is read back with that meaning."""

import numpy as np
import pytest
from support import oracles
from support.tflite_files import operator_names, pack, unpack

import snugnet
from snugnet import reference
from snugnet.errors import UnsupportedError
from snugnet.formats import tflite, to_bytes
from snugnet.ir import Model, ops
from snugnet.ir.text import parse

FLOAT, INT8 = "f32[1,6,8,4]", "i8[1,6,8,4] q(0.05, -3)"
UINT8, INT16 = "u8[1,6,8,4] q(0.05, 120)", "i16[1,6,8,4] q(0.0002, 0)"
WEIGHTS = "w = const random(seed=1) : i8[2,3,3,4] q([0.01,0.02], 0, axis=0);"

COPIES = [
    "pad x widths=((0,0),(1,0),(0,2),(0,1)) fill=7",
    "pad x widths=((0,0),(1,2),(2,0),(0,0)) mode=reflect",
    "pad x widths=((0,0),(1,2),(2,0),(0,0)) mode=symmetric",
    "transpose x order=(0,3,1,2)",
    "reshape x shape=(0,-1,4) copy_zeros=true",
    "flatten x axis=2",
    "squeeze x axes=(0)",
    "unsqueeze x axes=(2)",
    "identity x",
    "concat x x axis=2",
    "stack x x axis=1",
    "a, y = split x axis=2 parts=2",
    "a, b, y = split x axis=2 parts=3",
    "a, b, c, y = split x axis=3 parts=4 squeeze=true",
    "slice x ranges=((none,none,1),(1,99,2),(-2,none,-1),(-1,none,1)) squeeze=(3)",
    "slice x ranges=((0,1,1),(none,none,-2),(1,3,1),(0,4,1)) squeeze=(0) unsqueeze=(1)",
    "i = const [2,-1,0] : i32[3]; y = gather x i axis=2",
    "i = const [0,1,0,5] : i32[2,2]; y = gather_nd x i",
    "expand x shape=(2,1,1,1)",
    "space_to_batch x blocks=(2,2) padding=((1,1),(0,2))",
    "max_pool x window=(3,2) strides=(2,1) padding=((0,1),(0,1))",
    "max_pool x window=(3,3) strides=(2,2) ceil_mode=true",
    "average_pool x window=(2,3) strides=(2,3) count_pads=true padding=((0,1),(0,0))",
    "resize x mode=nearest scales=(2.0,1.5) coordinates=half_pixel",
    "mean x axes=(1,2) keep_dims=true",
    "reduce_max x axes=(3)",
    "add x x activation=relu",
    "sub x x",
    "mul x x",
    "maximum x x",
    "relu x",
    "leaky_relu x alpha=0.25",
]
CASES = [
    *((kind, text) for kind in (FLOAT, INT8, INT16) for text in COPIES),
    *((FLOAT, f"{function} x") for function in ("abs", "ceil", "cos", "exp", "floor", "gelu", "gelu_tanh", "neg")),
    *((FLOAT, f"{function} x") for function in ("hard_swish", "round", "sigmoid", "sign", "sin", "square", "tanh")),
    *((FLOAT, f"{function} x x : bool") for function in ("equal", "less", "greater_equal")),
    (FLOAT, "elu x alpha=1.0"),
    (FLOAT, "clip x alpha=0.0 beta=6.0"),
    (FLOAT, "softmax x axis=3 log=true"),
    (FLOAT, "mat_mul x x transpose_left=true"),
    (FLOAT, "s = const random(seed=1) : f32[4]; y = prelu x s"),
    (FLOAT, "c = const 0.5 : f32[1]; m = less x c : bool; y = select m x c : f32"),
    (FLOAT, "f = fill shape=(8,4) value=2.5 : f32; y = add x f"),
    (FLOAT, "f = fill shape=(4) value=5 step=-2 : i32; g = cast f : f32; y = add x g"),
    (FLOAT, "quantize x : i8 q(0.1, 4)"),
    (FLOAT, "w = const random(seed=1) : f32[6,2,3,2]; y = conv x w groups=2 weight_layout=OIK padding=same_upper"),
    ("f32[1,4,5,6,2]", "w = const random(seed=1) : f32[3,2,3,1,2]; y = conv x w strides=(1,2,3) dilations=(2,1,1)"),
    (INT8, "tile x repeats=(1,2,1,2)"),
    (INT8, "depth_to_space x block=2"),
    (INT8, "space_to_depth x block=2"),
    (INT8, "resize x mode=linear sizes=(9,5) coordinates=align_corners"),
    (INT8, "arg_max x axis=3 : i32"),
    (INT8, "shape_of x : i32"),
    (INT8, "dequantize x : f32"),
    (INT8, "softmax x axis=3 beta=0.5 : q(0.00390625, -128)"),
    ("i8[4,3,3,2] q(0.1, 0)", "batch_to_space x blocks=(2,2) crops=((0,1),(1,0))"),
    (UINT8, "z = quantize x : q(0.1, 3); y = concat x z axis=3"),
    (INT8, WEIGHTS + "y = conv x w padding=((1,1),(1,1)) activation=relu6 : q(0.2, 1)"),
    (INT16, WEIGHTS + "y = conv x w strides=(2,1) dilations=(1,2) : q(0.002, 0)"),
    (INT8, WEIGHTS + "b = const [70,-900] : i32[2]; y = conv x w b strides=(2,2) padding=((0,2),(0,1)) : q(0.2, 1)"),
    (INT8, WEIGHTS + "y = conv_transpose x w strides=(2,2) padding=((0,1),(0,1)) : q(0.2, 1)"),
    (INT8, WEIGHTS + "y = conv_transpose x w strides=(2,3) output_padding=(1,0) activation=relu : q(0.2, 1)"),
    (INT8, "w = const random(seed=1) : i8[8,1,3,3] q([1,2,3,4,5,6,7,8], 0, axis=0);"
           "y = conv x w groups=4 weight_layout=OIK : q(40.0, 1)"),
    (INT8, "w = const random(seed=1) : i8[4,5] q(0.007, 0);"
           "y = fully_connected x w transposed=true keep_dims=true : q(0.9, 1)"),
]  # fmt: skip


def model_of(kind, text):
    lines = text.replace(";", "\n") if "y =" in text else f"y = {text}"
    return Model(parse(f"x = input : {kind}\n{lines}\nreturn y"), "tflite")


def sample(value):
    rng = np.random.default_rng(0)
    if value.dtype.kind == "f":
        return rng.normal(0, 2, value.sizes).astype(value.dtype)
    return rng.integers(np.iinfo(value.dtype).min, np.iinfo(value.dtype).max, value.sizes, value.dtype)


def assert_same(got, wanted):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    tolerance = 1e-4 if got.dtype.kind == "f" else 0
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("kind", "text"), CASES)
def test_litert_computes_what_the_operator_means(kind, text):
    model = model_of(kind, text)
    data, inputs = to_bytes(model), [sample(model.graph.inputs[0])]
    (wanted,) = oracles.litert(data)(inputs)
    again = snugnet.load(data).graph

    assert not any(isinstance(op, ops.Opaque | ops.Deferred) for op in again)
    assert_same(reference.evaluate(model.graph, inputs)[0], wanted)
    assert_same(reference.evaluate(again, inputs)[0], wanted)


@pytest.mark.parametrize(
    "text",
    [
        WEIGHTS + "y = conv x w : q(0.2, 1)",
        WEIGHTS + "y = conv_transpose x w : q(0.2, 1)",
        "w = const random(seed=1) : i8[1,3,3,4] q(0.01, 0); y = conv x w groups=4 weight_layout=IKO : q(0.2, 1)",
    ],
)
def test_micro_runs_a_convolution_that_had_no_bias(text):
    model = model_of(INT8, text)
    inputs = [sample(model.graph.inputs[0])]
    (got,) = oracles.isolated(oracles.micro, to_bytes(model))(inputs)
    assert_same(got, reference.evaluate(model.graph, inputs)[0])


@pytest.mark.parametrize("seed", range(40))
def test_strided_slice_masks_are_read_as_litert_reads_them(seed):
    rng = np.random.default_rng(seed)
    file = unpack(to_bytes(model_of(FLOAT, "slice x ranges=((0,1,1),(0,1,1),(0,1,1),(0,1,1))")))
    graph, count = file.subgraphs[0], 3
    op = graph.operators[0]
    kinds = rng.choice(["range", "range", "shrinkAxis", "newAxis"], count).tolist()
    kinds[0] = rng.choice(["ellipsis", "range"])
    steps = [rng.choice([1, 2, -1]) if kind == "range" else 1 for kind in kinds]
    for index, numbers in zip(
        op.inputs[1:], (rng.integers(-3, 3, count), rng.integers(-9, 9, count), steps), strict=True
    ):
        graph.tensors[index].shape = [count]
        file.buffers[graph.tensors[index].buffer].data = np.array(numbers, np.int32).view(np.uint8)
    for name in ("ellipsis", "shrinkAxis", "newAxis"):
        setattr(op.builtinOptions, f"{name}Mask", sum(1 << at for at, kind in enumerate(kinds) if kind == name))
    op.builtinOptions.beginMask, op.builtinOptions.endMask = rng.integers(0, 8, 2).tolist()
    graph.tensors[op.outputs[0]].shape, graph.tensors[op.outputs[0]].hasRank = [], False
    if kinds.count("newAxis") > 1:
        op.builtinOptions.newAxisMask = 2  # LiteRT stops at five axes.

    model = snugnet.load(pack(file))
    inputs = [sample(model.graph.inputs[0])]
    assert_same(reference.evaluate(model.graph, inputs)[0], oracles.litert(pack(file))(inputs)[0])


@pytest.mark.parametrize(
    ("kind", "text", "reason"),
    [
        (INT8, WEIGHTS + "y = conv x w strides=(2,2) padding=((1,1),(1,1))", "neither SAME nor VALID"),
        ("i8[1,6?,8,4] q(0.1, 0)", WEIGHTS + "y = conv x w strides=(2,2) padding=((0,1),(0,1))", "neither SAME"),
        (INT8, WEIGHTS + "y = conv_transpose x w strides=(2,2) padding=((1,0),(1,0))", "neither SAME nor VALID"),
        (INT8, "w = const 1 : i8[2,3,3,4] q(0.1, 5); y = conv x w", "no zero point"),
        (UINT8, WEIGHTS + "y = conv x w", "no uint8 × int8"),
        (INT8, "average_pool x window=(3,3) padding=same_upper count_pads=true", "leave their padding out"),
        (INT8, "max_pool x window=(2,2) channels_last=false", "channels last"),
        (INT8, "pad x widths=((0,0),(1,1),(0,0),(0,0)) mode=edge", "no edge padding"),
        (INT8, "concat x x axis=1 : q(0.3, 0)", "does not rescale"),
        (FLOAT, "softmax x axis=1", "last axis"),
        (FLOAT, "erf x", "no such operator"),
        (FLOAT, "opaque x type_name=Einsum : f32[2]", "no such operator"),
    ],
)
def test_what_tflite_cannot_say_is_refused_by_name(kind, text, reason):
    model = model_of(kind, text)
    assert reason in tflite.refusal(model.graph.ops[-1])
    with pytest.raises(UnsupportedError, match=f"cannot write .* 'y' .*{reason}"):
        to_bytes(model)


def test_a_pad_is_plain_only_when_it_fills_with_the_zero_point():
    for fill, name in ((-3, "PAD"), (0, "PADV2")):
        assert operator_names(to_bytes(model_of(INT8, f"pad x widths=((0,0),(1,0),(0,0),(0,0)) fill={fill}"))) == [name]
