"""Every kernel against the reference, on every back end, in a session and between guard pages.

Types, roundings and variants take turns over the back ends and the seeds, so that few kernels need compiling.
"""

import itertools
import zlib

import numpy as np
import pytest
from support import variants
from support.guard_pages import run_guarded
from support.native import BACK_ENDS, assert_same, checked_session, name_of, noise, open_session, seeds
from support.single_ops import GENERATORS, make, random_inputs

from snugnet import reference
from snugnet.ir import ops
from snugnet.ir.ops import Rounding


def named(families, dtypes="int8 uint8 int16"):
    names = [f"{family}_{dtype}" for family in families.split() for dtype in dtypes.split()]
    return [name for name in names if name in GENERATORS]


KERNELS = {
    "conv": named("conv any_conv"),
    "common conv": named("conv any_conv", "int8 uint8"),
    "first conv": named("first_conv any_first_conv"),
    "grouped conv": named("grouped_conv any_grouped_conv"),
    "pointwise": named("pointwise any_pointwise"),
    "depthwise": named("depthwise any_depthwise"),
    "common depthwise": named("depthwise any_depthwise", "int8 uint8"),
    "rounding boundaries": named("boundary_conv boundary_depthwise boundary_fully_connected"),
    "transposed conv": named("conv_transpose any_conv_transpose"),
    "fully connected": named("fully_connected any_fully_connected"),
    "matrix product": named("matmul computed_fully_connected"),
    "max pool": named("max_pool any_max_pool"),
    "average pool": named("average_pool any_average_pool"),
    "nearest resize": named("resize_nearest any_resize_nearest"),
    "linear resize": named("resize_linear any_resize_linear"),
    "add": named("add sub"),
    "multiply": named("mul prelu"),
    "other binary": named("minimum maximum squared_difference div"),
    "plain arithmetic": named("add sub mul div minimum maximum floor_div", "int32") + named("add mul div", "float32"),
    "table": named("relu relu6 leaky_relu sigmoid tanh hard_swish gelu abs rsqrt elu exp clip silu rescaling_concat"),
    "softmax": named("softmax any_softmax softmax_to_int16"),
    "L2 norm": named("l2_norm", "int8"),
    "mean": named("reduce_mean reduce_sum"),
    "extremes": named("reduce_max reduce_min arg_reduce") + named("arg_reduce", "float32"),
    "quantise": named("to_int8 to_uint8 to_int16", "float32"),
    "dequantise": named("to_float32 to_int8 to_uint8 to_int16"),
    "pad": named("pad mirror_pad any_pad", "int8 uint8 int16 float32"),
    "transpose": named("transpose", "int8 uint8 int16 float32"),
    "copy": named("concat split stack strided_slice tile", "int8 uint8 int16 float32"),
    "blocks": named("space_to_batch batch_to_space depth_to_space space_to_depth any_depth_to_space"),
    "top-k": named("top_k any_top_k cumulative_sum", "int8 uint8 int32 float32"),
    "detection": named("detection", "int8 uint8 float32"),
    "dynamic quantise": named("dynamic_quantize", "float32"),
    "comparison": named("comparison select", "int8 uint8 int16 int32"),
    "quotient": named("div"),
    "log-softmax": named("log_softmax", "int8 uint8"),
    "gather": named("gather gather_nd", "int8 uint8 int16 float32"),
}
WEIGHTED = [kernel for kernel in KERNELS if kernel.endswith(("conv", "wise", "connected"))]


@pytest.fixture(autouse=True)
def small_layers_take_the_forms_of_large_ones(monkeypatch):
    monkeypatch.setattr("snugnet.plan.layers.dense._CROSSING_MARGIN", 0.5)
    monkeypatch.setattr("snugnet.plan.layers.sums._FEWEST_FLOORED_CELLS", 0)


def pairs(kernels, every=1):
    """Kernels with back ends: every so many, in turn, unless more seeds were asked for.

    A back end that this CPU has is not emulated too. LLVM is slow on the widest emulated tiles, so `ports` has their
    full sweep.
    """
    repeated = {f"{name_of(isa)}-emulated" for isa in BACK_ENDS}

    def marks(kernel, isa):
        is_slow = name_of(isa) == "avx512vnni-emulated" and kernel in (*WEIGHTED, "rounding boundaries")
        return [pytest.mark.ports] * (is_slow and every == 1 and not seeds(0))

    return [
        pytest.param(kernel, isa, id=f"{kernel}-{name_of(isa)}", marks=marks(kernel, isa))
        for (row, kernel), (column, isa) in itertools.product(enumerate(kernels), enumerate(BACK_ENDS))
        if ((row + column) % every == 0 and name_of(isa) not in repeated) or seeds(0)
    ]


def has_kernel(op):
    if isinstance(op, ops.L2Norm):
        return op.rounding is Rounding.INTEGER
    if isinstance(op, ops.Resize):
        return op.mode == "nearest" or op.input.type.rank < 5
    if isinstance(op, ops.Binary) and op.output.dtype.kind == "f":
        return op.activation is ops.Activation.NONE
    if isinstance(op, ops.Binary) and "div" in op.function:
        return op.function == "div" and op.output.quant is not None
    if isinstance(op, ops.Softmax) and op.log and op.input.quant:
        return op.rounding is Rounding.INTEGER
    return True


def is_common(op):
    """The windows of most real layers, which have fast paths of their own."""
    windows = [((3, 3), (1, 1)), *[((3, 3), (2, 2)), ((5, 5), (1, 1)), ((5, 5), (2, 2))] * op.is_depthwise]
    is_wide = op.filter_shape[0] == op.groups if op.is_depthwise else min(op.filter_shape[::3]) >= 16
    return (op.kernel, op.strides) in windows and op.dilations == (1, 1) and is_wide


def cases(kernel, isa, usual, salt=""):
    """Graphs with a generator for their further choices. Consecutive seeds differ in their rounding."""
    for seed in seeds(usual):
        seed += zlib.crc32(f"{kernel} {name_of(isa)} {salt}".encode())
        rng = np.random.default_rng(seed)
        name, rounding = rng.choice(KERNELS[kernel]).item(), list(Rounding)[seed % 2]
        while kernel.startswith("common") and not is_common(make(name, seed)[0].ops[0]):
            seed += 1 << 32
        print(f"make({name!r}, {seed}, Rounding.{rounding.name})")
        yield *make(name, seed, rounding), rng


def check(graph, inputs, isa, native, threads=1):
    with checked_session(graph, inputs, isa, threads) as session:
        assert not (native and session.fallbacks)
        for outputs in run_guarded(graph, inputs, isa, threads) if native else []:
            assert_same(outputs, session.run(inputs))


@pytest.mark.parametrize(("kernel", "isa"), pairs(KERNELS))
def test_small_sizes(kernel, isa):
    for graph, inputs, rng in cases(kernel, isa, usual=2):
        native = has_kernel(graph.ops[0])
        if rng.random() < 0.5:
            variants.bury(graph)
        check(graph, inputs, isa, native)


@pytest.mark.parametrize(("kernel", "isa"), pairs(KERNELS, every=3))
def test_sizes_for_several_strips_and_threads(kernel, isa):
    """With the sizes in the model, or left open. Then the same kernels must serve the small size too."""
    for graph, small, rng in cases(kernel, isa, usual=1, salt="large"):
        native, shapes, is_open = has_kernel(graph.ops[0]), variants.grown_shapes(graph, rng), rng.random() < 0.5
        if rng.random() < 0.5:
            variants.bury(graph)
        (variants.open_sizes if is_open else variants.set_shapes)(graph, shapes)
        check(graph, noise(open_session(graph, isa), *shapes), isa, native, threads=rng.integers(1, 6).item())
        if is_open:
            assert_same(open_session(graph, isa).run(small), reference.evaluate(graph, small))


@pytest.mark.parametrize(("kernel", "isa"), pairs([*WEIGHTED, "add", "multiply", "mean"], every=3))
def test_mixed_types_and_zero_points(kernel, isa):
    for graph, _, rng in cases(kernel, isa, usual=1, salt="mixed"):
        variants.mix_types(graph, rng)
        check(graph, random_inputs(graph, rng), isa, native=True)


@pytest.mark.parametrize("variant", [variants.add_tail, variants.space_out])
@pytest.mark.parametrize(("kernel", "isa"), pairs(WEIGHTED, every=3))
def test_fused_tails_and_spaced_pixels(kernel, isa, variant):
    for graph, _, rng in cases(kernel, isa, usual=1, salt=variant.__name__):
        variant(graph, rng)
        if rng.random() < 0.5:
            variants.bury(graph)
        check(graph, random_inputs(graph, rng), isa, native=True, threads=rng.integers(1, 4).item())
