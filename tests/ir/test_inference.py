import numpy as np
import pytest

from snugnet.errors import ModelError
from snugnet.ir import Quant, ops
from snugnet.ir.ops import Same, WeightLayout, same_pads
from snugnet.ir.text import parse


def output_of(shape, line, constant="1"):
    return parse(f"x = input : f32[{shape}]\nc = const 1 : f32[{constant}]\ny = {line}\nreturn y").outputs[0]


@pytest.mark.parametrize(
    ("shape", "line", "constant", "wanted"),
    [
        ("1,9,8,3", "conv x c strides=(2,2) padding=same_upper", "4,3,3,3", (1, 5, 4, 4)),
        ("1,9,8,3", "conv x c dilations=(2,1) padding=((1,0),(0,2))", "4,3,3,3", (1, 6, 8, 4)),
        ("N,H,W,3", "conv x c padding=((1,1),(0,1))", "4,3,3,3", ("N", "H", None, 4)),
        ("N,H,W,3", "conv x c strides=(1,2) padding=same_lower", "4,3,3,3", ("N", "H", None, 4)),
        ("2,6,10", "conv x c strides=(3) groups=2 weight_layout=OIK channels_last=false", "8,3,4", (2, 8, 3)),
        ("1,4,3", "conv_transpose x c strides=(2) padding=((1,1)) output_padding=(1)", "5,3,3", (1, 8, 5)),
        ("1,6,1", "max_pool x window=(3) strides=(2) ceil_mode=true", "1", (1, 3, 1)),
        ("1,4,1", "max_pool x window=(2) strides=(2) padding=((0,1)) ceil_mode=true", "1", (1, 2, 1)),
        ("2,3,4", "fully_connected x c", "5,6", (4, 5)),
        ("N,2,3", "fully_connected x c", "5,6", ("N", 5)),
        ("N,T,6", "fully_connected x c keep_dims=true transposed=true", "6,5", ("N", "T", 5)),
        ("N,1,4,6", "mat_mul x c transpose_right=true", "3,5,6", ("N", 3, 4, 5)),
        ("6", "mat_mul x c", "6,2", (2,)),
        ("N,1,C", "add x c", "5,7", ("N", 5, 7)),
        ("N,4,6", "reshape x shape=(-1,24)", "1", ("N", 24)),
        ("N,4,6", "reshape x shape=(-1,6)", "1", (None, 6)),
        ("N,4,6", "reshape x shape=(0,-1) copy_zeros=true", "1", ("N", 24)),
        ("N,1,6", "flatten x axis=2", "1", ("N", 6)),
        ("N,1", "squeeze x", "1", None),
        ("N,3", "unsqueeze x axes=(0,2)", "1", (1, "N", 1, 3)),
        ("N,H,5", "pad x widths=((0,0),(1,1),(-2,1))", "1", ("N", None, 4)),
        ("N,2", "concat x c axis=1", "4,3", (4, 5)),
        ("N,7,3", "slice x ranges=((none,none,1),(-1,1,-2),(1,2,1)) squeeze=(2)", "1", ("N", 3)),
        ("N,5,7,C", "mean x axes=(1,2) keep_dims=true", "1", ("N", 1, 1, "C")),
        ("1,5,W,2", "resize x mode=linear scales=(1.5,2.0)", "1", (1, 7, None, 2)),
        ("2,5,4,3", "space_to_batch x blocks=(2,3) padding=((0,1),(1,1))", "1", (12, 3, 2, 3)),
        ("...", "relu x", "1", None),
    ],
)
def test_shapes(shape, line, constant, wanted):
    assert output_of(shape, line, constant).shape == wanted


@pytest.mark.parametrize(
    ("shape", "line", "constant", "cause"),
    [
        ("1,9,8,2", "conv x c", "4,3,3,3", "channels disagree: 2 and 3"),
        ("1,2,8,3", "conv x c", "4,3,3,3", "does not fit"),
        ("1,9,8,3", "conv x c strides=(0,1)", "4,3,3,3", "must be positive"),
        ("1,9,8,3", "conv x c padding=((-1,0),(0,0))", "4,3,3,3", "must not be negative"),
        ("1,9,8,6", "conv x c groups=2", "5,3,3,3", "do not divide into 2 groups"),
        ("9,8,3", "max_pool x window=(2,2)", "1", "needs an input of rank 4"),
        ("1,7", "fully_connected x c", "5,6", "do not divide into rows of 6"),
        ("2,3", "add x c", "4", "do not broadcast"),
        ("2,3", "add x", "1", "cannot take 1 inputs"),
        ("2,3", "reshape x shape=(4,-1)", "1", "cannot reshape"),
        ("2,3", "transpose x order=(1,1)", "1", "not an order"),
        ("2,3", "softmax x axis=2", "1", "do not suit a tensor of rank 2"),
        ("2,3", "concat x c axis=0", "2,4", "disagree: 3 and 4"),
        ("1,3,4,1", "space_to_depth x block=2", "1", "does not divide by 2"),
        ("2,3", "relu x : f32[2,4]", "1", r"declared \[2,4\] but is \[2,3\]"),
    ],
)
def test_contradictions_are_named(shape, line, constant, cause):
    with pytest.raises(ModelError, match=cause):
        output_of(shape, line, constant)


def test_a_declared_shape_and_an_inferred_one_complete_each_other():
    assert output_of("?,3", "relu x : f32[8,?]").shape == (8, 3)


def test_resizable_axes_reach_only_the_sizes_that_depend_on_them():
    graph = parse("x = input : f32[1?,8?,6,3]\nreturn x")
    pooled = graph.emit(ops.MaxPool(graph.inputs[:], window=(2, 2), strides=(2, 2)))
    mean = graph.emit(ops.Reduce([pooled], function="mean", axes=(1, 2)))

    assert (pooled.shape, pooled.type.open_shape) == ((1, 4, 3, 3), (None, None, 3, 3))
    assert mean.type.open_shape == (None, 3)


def test_a_transpose_carries_the_axis_of_the_scales():
    graph = parse("x = input : i8[2,3] q([1.0,2.0], 0, axis=0)\nreturn x")
    assert graph.emit(ops.Transpose(graph.inputs[:], order=(1, 0))).quant == Quant.of([1, 2], 0, axis=1)


def test_same_pads_are_the_fewest_that_give_a_window_for_each_stride():
    for size, span, stride in np.ndindex(9, 6, 4):
        size, span, stride = size + 1, span + 1, stride + 1
        before, after = same_pads(size, span, stride)
        wanted = next(n for n in range(99) if (size + n - span) // stride + 1 >= -(-size // stride))
        assert before + after == wanted
        assert after - before in (0, 1)
        assert same_pads(size, span, stride, Same.LOWER) == (after, before)


@pytest.mark.parametrize("layout", WeightLayout)
def test_every_weight_layout_gives_filters_as_output_kernel_input(layout):
    sizes = {"O": "4", "K": "3,5", "I": "2"}
    line = f"conv x c weight_layout={layout}"
    op = output_of("1,9,9,2", line, ",".join(sizes[letter] for letter in layout)).producer
    assert op.filter_shape == op.filters().shape == (4, 3, 5, 2)
    assert op.macs() == 7 * 5 * 4 * 3 * 5 * 2
