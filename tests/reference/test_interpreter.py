import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support.oracles import assert_agree
from support.single_ops import GENERATORS, make

from snugnet.errors import InputError, ModelError, UnsupportedError
from snugnet.ir import Graph, Quant, TensorType, Value, ops
from snugnet.ir.ops import Rounding
from snugnet.ir.text import parse
from snugnet.reference import evaluate, evaluate_all, evaluate_op, refusal

pytestmark = pytest.mark.filterwarnings("error")


def compute(text, *inputs):
    graph = parse(text.replace(";", "\n") + "\nreturn y")
    arrays = [np.array(x, value.dtype).reshape(value.shape) for x, value in zip(inputs, graph.inputs, strict=True)]
    return evaluate(graph, arrays)[0].reshape(-1).tolist()


def chain(length, cells):
    graph = Graph()
    value = Value("x", TensorType(np.dtype("f4"), (cells,)))
    graph.inputs = [value]
    for _ in range(length):
        value = graph.emit(ops.Unary([value], function="neg"))
    graph.outputs = [value]
    return graph


@pytest.mark.parametrize("rounding", Rounding)
def test_results_have_the_declared_types_and_leave_the_inputs_alone(rounding):
    for name in GENERATORS:
        graph, inputs = make(name, 11, rounding)
        for array in (*inputs, *(value.data for value in graph.values() if value.data is not None)):
            array.flags.writeable = False
        for value, array in zip(graph.outputs, evaluate(graph, inputs), strict=True):
            shape = tuple(
                size if declared is None else declared for size, declared in zip(array.shape, value.shape, strict=True)
            )
            assert (array.dtype, array.shape) == (value.dtype, shape), name
            assert array.flags.c_contiguous and array.flags.owndata, name


@pytest.mark.parametrize("scale", [0.0, 1e-45, 1e-20, 1e20, 3e38, np.inf])
def test_a_wild_scale_gives_a_result_or_a_refusal(scale):
    refused = 0
    for seed, name in enumerate(name for name in GENERATORS if "float32" not in name and "conv" not in name[:-8]):
        graph, inputs = make(name, seed, list(Rounding)[seed % 2])
        scaled = [value for value in graph.values() if value.quant]
        for value in (scaled[:1], scaled[-1:], scaled)[seed % 3]:
            value.type = replace(value.type, quant=Quant.of(scale, value.q.zero_points[0]))
        if refusal(graph.ops[0]):
            refused += 1
        else:
            assert evaluate(graph, inputs)[0].shape == graph.outputs[0].shape
    assert bool(refused) == (scale in (0, np.inf))


@pytest.mark.parametrize("family", ["conv", "conv_transpose", "max_pool", "average_pool", "resize_linear"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_the_layout_changes_no_value(family, dtype):
    for seed in range(6):
        graph, (x,) = make(f"any_{family}_{dtype}", seed)
        op, (wanted,) = graph.ops[0], evaluate(graph, [x])
        axes = (-1, 1) if op.channels_last else (1, -1)
        op.channels_last = not op.channels_last
        arrays = [np.moveaxis(x, *axes), *(value.array for value in op.inputs[1:])]
        assert_agree(evaluate_op(op, arrays), [np.moveaxis(wanted, *axes)])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
@pytest.mark.parametrize("family", ["max_pool", "average_pool"])
def test_pads_that_count_act_as_a_pad_of_real_zero(family, dtype):
    for seed in range(12):
        graph, (x,) = make(f"any_{family}_{dtype}", seed)
        op = graph.ops[0]
        op.count_pads, op.ceil_mode = True, False
        widths = op.join((0, 0), op.pads_for(x.shape), (0, 0))
        unpadded = op.clone(op.inputs, outputs=op.outputs, padding=())
        padded = np.pad(x, widths, constant_values=op.input.real_zero)
        assert_agree(evaluate_op(op, [x]), evaluate_op(unpadded, [padded]))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_float_types_follow_float32(dtype):
    for name in (name for name in GENERATORS if name.endswith("_float32") and not name.startswith(("to_", "floor"))):
        graph, inputs = make(name, 1)
        op = graph.ops[0]
        arrays = [dict(zip(graph.inputs, inputs, strict=True)).get(value, value.data) for value in op.inputs]
        arrays = [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]
        wanted = evaluate_op(op, [array.astype("f4") if array.dtype.kind == "f" else array for array in arrays])
        for value in (value for value in graph.values() if value.dtype.kind == "f"):
            value.type = replace(value.type, dtype=np.dtype(dtype))
        for value, got, expected in zip(op.outputs, evaluate_op(op, arrays), wanted, strict=True):
            assert got.dtype == value.dtype
            held = np.abs(expected) < 6e4
            np.testing.assert_allclose(got[held], expected[held], rtol=2e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("text", "inputs", "wanted"),
    [
        (
            "x = input : f32[5]; y = quantize x : i8 q(1.0, 1)",
            [[np.nan, np.inf, -1e30, 0.5, -2.5]],
            [-128, 127, -128, 2, -2],
        ),
        ("x = input : f32[3]; y = quantize x rounding=float : u8 q(1.0, 9)", [[np.nan, 0.5, 1.5]], [0, 9, 11]),
        ("x = input : i32[2] q([0.5,2.0], 0, axis=0); y = dequantize x : f32", [[3, 3]], [1.5, 6]),
        ("a = input : i32[3]; b = input : i32[3]; y = div a b", [[-7, 7, 1], [2, -2, 0]], [-3, -3, 0]),
        ("a = input : i64[3]; b = input : i64[3]; y = pow a b", [[3, 2, -1], [2, -1, -3]], [9, 0, -1]),
        ("a = input : i64[1]; y = add a a", [2**61 + 1], [2**62 + 2]),
        ("a = input : i64[2]; y = relu a", [[2**61 + 1, -3]], [2**61 + 1, 0]),
        ("a = input : i64[1,2]; b = input : i64[2]; y = mat_mul a b", [[2**60, 1], [2, 1]], [2**61 + 1]),
        ("x = input : i32[4]; y = arg_max x axis=0 last=true : i64", [[7, 1, 7, 2]], [2]),
        ("x = input : i32[4]; y = pad x widths=((-1,2)) mode=reflect", [[1, 2, 3, 4]], [2, 3, 4, 3, 2]),
        ("x = input : i32[2]; y = pad x widths=((-3,2)) fill=9", [[1, 2]], [9]),
        ("x = input : f32[0,3]; y = reduce_sum x axes=(0)", [[]], [0, 0, 0]),
        ("x = input : f32[2,1]; y = expand x shape=(1,2)", [[1, 2]], [1, 1, 2, 2]),
        ("x = input : f32[2]; y = cast x : i32", [[1.9, -1.9]], [1, -1]),
        ("c = input : bool[2]; x = input : f32[2]; n = neg x; y = select c x n : f32", [[1, 0], [3, 4]], [3, -4]),
        ("y = fill shape=(3) value=5 step=-2 : i64", [], [5, 3, 1]),
        ("x = input : f32[]; y = sigmoid x", [-1e4], [0]),
        ("x = input : i8[] q(0.5, 1); y = add x x", [4], [7]),
        ("x = input : i8[2] q(0.5, 1); y = identity x rounding=float : q(2.0, 0)", [[4, 9]], [4, 9]),
        ("x = input : i8[2] q(0.5, 1); y = reshape x shape=(2) rounding=float : q(2.0, 0)", [[4, 9]], [1, 2]),
        ("x = input : f32[1,2,1]; y = max_pool x window=(60000) strides=(1) padding=same_upper", [[1, 2]], [2, 2]),
    ],
)
def test_corner_cases(text, inputs, wanted):
    assert compute(text, *inputs) == wanted


def test_an_all_zero_filter_may_have_an_infinite_scale():
    for rounding in Rounding:
        text = f"""
            x = input : i8[1,1] q(0.5, 0)
            w = const [0,2] : i8[2,1] q([inf,0.5], 0, axis=0)
            y = fully_connected x w rounding={rounding} : q(0.25, 3)
        """
        assert compute(text, [5]) == [3, 13]


@pytest.mark.parametrize("line", ["y = gather x i", "y = gather_nd x i"])
@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_is_named(line, index):
    with pytest.raises(InputError, match=f"'y': index {index} is outside an axis of 3"):
        compute(f"x = input : f32[3]; i = input : i32[1]; {line}", [1, 2, 3], [index])


@pytest.mark.parametrize(
    ("inputs", "error", "cause"),
    [
        ([np.zeros(2, "f4")], InputError, "takes 2 inputs, not 1"),
        ([np.zeros(2, "f4"), np.zeros(2)], InputError, r"'b' must be float32\[M\], not float64\[2\]"),
        ([np.zeros(2, "f4"), np.zeros(3, "f4")], ModelError, "do not broadcast"),
    ],
)
def test_wrong_inputs_are_named(inputs, error, cause):
    with pytest.raises(error, match=cause):
        evaluate(parse("a = input : f32[N]\nb = input : f32[M]\ny = add a b\nreturn y"), inputs)


def test_a_vast_output_is_refused_before_it_is_made():
    graph = parse("x = input : f32[N]\ny = tile x repeats=(1000000)\nreturn y")
    with pytest.raises(ModelError, match="beyond the limit"):
        evaluate(graph, [np.zeros(10**6, "f4")])


def test_scales_along_a_summed_axis_are_refused():
    text = """
        x = input : i8[1,2] q(0.5, 0)
        w = const 1 : i8[3,2] q([0.1,0.2], 0, axis=1)
        y = fully_connected x w
    """
    with pytest.raises(UnsupportedError, match="vary along an axis that it sums"):
        compute(text, [1, 2])


def test_defaults_and_constants_serve_as_inputs_and_outputs():
    graph = parse("x = input : f32[1]\nd = input default 2 : f32[1]\nc = const 7 : f32[1]\ny = mul x d\nreturn y, c")
    tensors = evaluate_all(graph, [np.array([3], "f4")])
    assert {value.name: array.item() for value, array in tensors.items()} == {"x": 3, "d": 2, "y": 6, "c": 7}


def test_a_deep_chain_needs_no_recursion():
    assert evaluate(chain(5001, 1), [np.ones(1, "f4")]) == [-1]


def test_dead_tensors_are_freed():
    graph, x = chain(50, 1 << 18), np.ones(1 << 18, "f4")
    tracemalloc.start()
    evaluate(graph, [x])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes
