"""What is recorded of TFLite Micro is what it does, and the writers steer round that and round CMSIS-NN."""

import json

import numpy as np
import pytest
from support import oracles
from support.cli import succeeds
from support.equivalence import kinds, noise_for
from support.shared import model_path

import snugnet
from snugnet import consumers
from snugnet.errors import ModelError
from snugnet.formats import to_bytes
from snugnet.ir import Model, ops
from snugnet.ir.text import parse
from snugnet.passes.spelling.tflite import TO_TFLITE
from snugnet.reference import evaluate

QUANT = {"f32": "", "i8": "q(0.05, 0)", "u8": "q(0.05, 128)", "i16": "q(0.0005, 0)", "i32": ""}


def model_of(lines, dtype="i8", shape="4,4,4,4", quant=None):
    text = f"x = input : {dtype}[{shape}] {QUANT[dtype] if quant is None else quant}\n{lines}\nreturn y"
    return snugnet.load(to_bytes(Model(parse(text.replace("; ", "\n")), "tflite")))


def in_micro(model, inputs):
    return oracles.isolated(oracles.micro, to_bytes(model))(inputs)


def micro_runs(model, inputs):
    try:
        in_micro(model, inputs)
    except oracles.OracleError:
        return False
    return True


FORMS = [
    *(f"y = {name} x" for name in ("abs", "exp", "hard_swish", "neg", "relu6", "relu_0_to_1", "gelu", "sqrt")),
    *(f"y = {name} x x" for name in ("add", "maximum", "pow", "prelu", "floor_div")),
    *(f"y = {name} x x : bool" for name in ("less", "greater", "equal")),
    *(f"y = {name} x axes=(1)" for name in ("mean", "reduce_max", "reduce_prod")),
    *(f"y = arg_max x axis=3 : {dtype}" for dtype in ("i32", "i64")),
    *(f"i = const [1,0] : {dtype}[2]; y = gather x i axis=1" for dtype in ("i32", "i64")),
    *(f"y = pad x widths=((0,0),(1,1),(1,1),(0,0)) {how}" for how in ("fill=1", "mode=reflect")),
    *(f"y = resize x mode={mode} sizes=(8,8)" for mode in ("nearest", "linear")),
    "y = transpose x order=(0,3,1,2)",
    "y = unsqueeze x axes=(0)",
    "y = tile x repeats=(1,2,1,1)",
    "y = depth_to_space x block=2",
    "y = space_to_batch x blocks=(2,2) padding=((0,0),(0,0))",
    "y = max_pool x window=(2,2)",
    "y, rest = split x axis=1 parts=2",
    "y = quantize x : u8 q(0.05, 128)",
]


@pytest.mark.parametrize("dtype", QUANT)
def test_micro_lacks_just_the_kernels_that_are_recorded(dtype):
    for lines in FORMS:
        try:
            model = model_of(lines, dtype)
        except ModelError:
            assert dtype == "i32", "only plain integers lack some of the operators"
            continue
        ones = [np.ones(value.sizes, value.dtype) for value in model.graph.inputs]

        assert consumers.runs_in_micro(model.graph) == micro_runs(model, ones), lines


FIVE, SIX = "2,3,2,3,2", "2,3,2,3,2,2"
TRANSPOSED = "w = const random(seed=1) : i8[4,2,2,4] q(0.001, 0); y = conv_transpose x w activation={} : q(0.05, {})"
STEERED = [
    ("y = transpose x order=(0,1,3,4,2)", "i8", FIVE, "CMSIS-NN skips an int8 TRANSPOSE"),
    ("y = transpose x order=(4,3,2,1,0)", "i8", FIVE, "CMSIS-NN skips an int8 TRANSPOSE"),
    ("y = transpose x order=(5,3,1,4,2,0)", "f32", SIX, "no TRANSPOSE of more than 5 axes"),
    ("y = slice x ranges=((0,1,1),(2,-9,-1),(0,2,1),(0,3,2),(1,2,1))", "f32", FIVE, "no STRIDED_SLICE of more than 4"),
    ("y = pad x widths=((1,0),(0,0),(0,2),(0,0),(1,1)) fill=7", "i8", FIVE, "CMSIS-NN writes only the last 4 axes"),
    ("c = const [1,-9] : i8[2] q(0.05, 0); y = maximum x c", "i8", FIVE, "CMSIS-NN has no int8 MAXIMUM"),
    ("c = const [0.1,0.2] : f32[2]; y = prelu x c", "f32", FIVE, "no PRELU of more than 4 axes"),
    (f"y = concat {'x ' * 23}axis=1", "i8", "2,3", "no CONCATENATION of more than 10 inputs"),
    ("y = tile x repeats=(2,13)", "i16", "2,3", "has no TILE"),
    ("y = unsqueeze x axes=(1)", "i32", "2,3", "no EXPAND_DIMS for int32"),
    ("y = relu_n1_to_1 x", "i8", "4,9", "has no RELU_N1_TO_1"),
    ("y = relu_0_to_1 x", "f32", "4,9", "has no RELU_0_TO_1"),
    ("i = const [2,0] : i32[2]; y = gather x i axis=1", "i16", "2,3", "no GATHER for int16"),
    ("i = const [2,0] : i64[2]; y = gather x i axis=1", "f32", "2,3", "no GATHER with int64 indices"),
    ("y = pad x widths=((0,0),(2,1)) mode=reflect", "i16", "2,3", "no MIRROR_PAD for int16"),
    ("y = depth_to_space x block=2", "i16", "1,2,3,8", "no DEPTH_TO_SPACE for int16"),
    ("y = space_to_batch x blocks=(2,2) padding=((1,1),(0,0))", "i16", "2,4,4,3", "no SPACE_TO_BATCH_ND for int16"),
    (TRANSPOSED.format("relu", 3), "i8", "1,4,4,4", "CMSIS-NN ignores the activation"),
    (TRANSPOSED.format("relu_n1_to_1", 3), "i8", "1,4,4,4", "CMSIS-NN ignores the activation"),
    ("w = const random(seed=1) : i8[4,1,1,2] q(0.001, 0); y = conv x w groups=2", "i16", "1,4,4,4", "the groups"),
]


@pytest.mark.parametrize("job", [snugnet.optimize, snugnet.unfold])
@pytest.mark.parametrize(("lines", "dtype", "shape", "warning"), STEERED)
def test_a_writer_gives_an_equal_form_that_every_runtime_has(job, lines, dtype, shape, warning):
    model = model_of(lines, dtype, shape)
    result, inputs = job(model), noise_for(model.graph)

    assert warning in " ".join(snugnet.report(model).warnings)
    assert result.report.warnings == ()
    np.testing.assert_array_equal(in_micro(result.model, inputs), evaluate(model.graph, inputs))


def test_an_activation_that_clamps_nothing_stays_fused():
    model = model_of(TRANSPOSED.format("relu", -128), shape="1,4,4,4")

    assert kinds(snugnet.optimize(model).model.graph) == ["conv_transpose"]


def test_an_open_size_is_not_fixed_for_the_sake_of_a_runtime():
    result = snugnet.optimize(model_of("y = transpose x order=(0,1,3,4,2)", shape="1?,3,2,3,2"))

    assert kinds(result.model.graph) == ["transpose"] and "CMSIS-NN skips" in result.report.warnings[0]


@pytest.mark.parametrize("command", ["optimize", "unfold"])
def test_what_has_no_equal_form_is_named_once_in_the_summary(command, tmp_path):
    snugnet.save(model_of("a = gelu x; y = gelu a", "f32"), tmp_path / "in.tflite")
    arguments = (command, tmp_path / "in.tflite", "-o", tmp_path / "out.tflite")
    line = "gelu 'a' and 1 more: TFLite Micro has no GELU"

    assert f"Warning: {line}" in succeeds(*arguments)
    assert json.loads(succeeds(*arguments, "--json"))["warnings"] == [line]


def test_what_the_npu_takes_is_no_matter_for_micro():
    model = model_of("y = gelu x")

    assert snugnet.report(model).warnings and not snugnet.report(model, target="ethos-u55-128").warnings


SHUFFLE = "a = reshape x shape=(16,2,4); b = transpose a order=(0,2,1); y = reshape b shape=(1,4,4,8)"


@pytest.mark.parametrize("target", ["cpu", "neutron-c", "ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize(
    "lines",
    [
        SHUFFLE,
        "y = slice x ranges=((0,1,1),(3,-9,-1),(0,4,1),(0,8,3))",
        "a = transpose x order=(0,3,1,2); b = cast a : i32; c = add b b; y = reshape c shape=(128)",
    ],
)
def test_no_rewrite_loses_micro(lines, target):
    model = model_of(lines, "i16", "1,4,4,8")
    inputs = noise_for(model.graph)

    np.testing.assert_array_equal(
        in_micro(snugnet.optimize(model, target=target).model, inputs), in_micro(model, inputs)
    )


def test_an_int16_dilation_is_not_unfolded():
    model = model_of("w = const random(seed=1) : i8[4,2,2,4] q(0.001, 0); y = conv x w dilations=(2,2)", "i16")
    result = snugnet.unfold(model, dilation=True)

    assert kinds(result.model.graph) == ["conv"] and "TFLite Micro has no space-to-batch" in str(result.report)


@pytest.mark.parametrize(("length", "scale"), [(511, 0.05), (512, 0.05), (8, 1e-8), (8, 2e-8)])
def test_the_softmaxes_that_abort_are_warned_of(length, scale):
    model = model_of("y = softmax x axis=1 : q(0.00390625, -128)", shape=f"1,{length}", quant=f"q({scale}, 0)")

    assert bool(consumers.warnings(model)) != micro_runs(model, [np.zeros((1, length), np.int8)])


@pytest.mark.parametrize("scale", [1e-8, 1e-6])
def test_the_sums_that_abort_are_warned_of(scale):
    model = model_of(f"y = add x x : q({scale}, 0)")

    assert bool(consumers.warnings(model)) != micro_runs(model, noise_for(model.graph))


@pytest.mark.parametrize("function", ["sigmoid", "tanh"])
@pytest.mark.parametrize("scale", [5.3, 5.4])
def test_the_int16_curves_that_wrap_are_warned_of_and_converted_to_float(function, scale):
    model = model_of(f"y = {function} x : q({2**-15}, 0)", "i16", "1", f"q({scale}, 0)")
    greatest = [np.array([32767], np.int16)]

    assert bool(consumers.warnings(model)) == (in_micro(model, greatest)[0] < 32000)
    model.graph.ops[0].rounding = ops.Rounding.FLOAT
    TO_TFLITE.run(model.graph)
    assert in_micro(model, greatest)[0] > 32000 and not consumers.warnings(model)


@pytest.mark.parametrize(("gain", "is_wide"), [(0.02, True), (2, False)])
def test_quantize_gives_a_long_and_even_softmax_16_bits(gain, is_wide):
    weights = f"w = const random(seed=1, low={-gain}, high={gain}) : f32[1000,16]"
    model = model_of(f"{weights}; z = fully_connected x w; y = softmax z axis=1", "f32", "1,16")
    samples = np.random.default_rng(0).standard_normal((8, 16), np.float32)
    result = snugnet.quantize(model, samples)

    [softmax] = (op for op in result.model.graph if op.kind == "softmax")
    assert softmax.input.dtype == (np.int16 if is_wide else np.int8)
    assert ("TFLite Micro aborts on a row" in str(result.report)) != is_wide
    assert all(micro_runs(result.model, [sample[None]]) for sample in samples)


def test_micros_own_signal_operators_get_no_warning():
    assert consumers.warnings(snugnet.load(model_path("tflm_audio_preprocessor.tflite"))) == ()
