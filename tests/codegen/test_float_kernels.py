"""The float kernels against the reference, on every back end, in a session and between guard pages."""

import itertools
import zlib

import numpy as np
import pytest
from support import variants
from support.float_graphs import add_tail, block, network
from support.guard_pages import run_guarded
from support.native import ARM_TILES, BACK_ENDS, assert_close, checked_session, name_of, noise, open_session, seeds
from support.single_ops import Draw, make

from snugnet import reference
from snugnet.ir import ops
from snugnet.ir.text import parse
from snugnet.plan.layers.floats import winograd

SHAPES = list({(isa.lanes, isa.registers, isa.vector_floats): isa for isa in [*ARM_TILES, *BACK_ENDS[::-1]]}.values())
"""One back end for each kind of float tile."""
KERNELS = {
    "conv": "conv any_conv",
    "first conv": "first_conv any_first_conv",
    "grouped conv": "grouped_conv any_grouped_conv",
    "pointwise": "pointwise any_pointwise",
    "depthwise": "depthwise any_depthwise",
    "transposed conv": "conv_transpose any_conv_transpose",
    "fully connected": "fully_connected any_fully_connected",
    "matmul": "matmul",
    "pool": "max_pool any_max_pool average_pool any_average_pool",
    "resize": "resize_linear",
    "softmax": "softmax any_softmax log_softmax",
    "norm": "norm l2_norm",
    "reduce": "reduce_mean reduce_sum reduce_max reduce_min reduce_prod",
    "binary": "sub minimum maximum squared_difference floor_div prelu compare select batch_norm",
}
WEIGHTED = [kernel for kernel in KERNELS if kernel.endswith(("conv", "wise", "connected"))]


def pairs(kernels, every):
    """Kernels with back ends: every so many, in turn, unless more seeds were asked for."""
    return [
        pytest.param(kernel, isa, id=f"{kernel}-{name_of(isa)}")
        for (row, kernel), (column, isa) in itertools.product(enumerate(kernels), enumerate(SHAPES))
        if (row + column) % every == 0 or seeds(0)
    ]


def cases(kernel, isa, salt=""):
    for seed in seeds(1):
        seed += zlib.crc32(f"{kernel} {name_of(isa)} {salt}".encode())
        rng = np.random.default_rng(seed)
        name = f"{rng.choice(KERNELS[kernel].split())}_float32"
        print(f"make({name!r}, {seed})")
        yield *make(name, seed), rng


def check(graph, isa, threads=1, inputs=None):
    inputs = inputs or noise(open_session(graph, isa))
    with checked_session(graph, inputs, isa, threads) as session:
        assert not session.fallbacks
        for outputs in run_guarded(graph, inputs, isa, threads):
            assert_close(outputs, session.run(inputs))
        return [layer.kernel for layer in session.profile(inputs, 0)]


@pytest.mark.parametrize(("kernel", "isa"), pairs(KERNELS, every=2))
def test_small_sizes(kernel, isa):
    for graph, inputs, _ in cases(kernel, isa):
        check(graph, isa, inputs=inputs)


@pytest.mark.parametrize(("kernel", "isa"), pairs([*WEIGHTED, "pool", "resize", "softmax", "reduce"], every=3))
def test_sizes_for_several_strips_and_threads(kernel, isa):
    for graph, small, rng in cases(kernel, isa, "large"):
        shapes, is_open = variants.grown_shapes(graph, rng, 60_000), rng.random() < 0.5
        (variants.open_sizes if is_open else variants.set_shapes)(graph, shapes)
        if graph.ops[0].kind != "reduce_prod":
            check(graph, isa, rng.integers(1, 6).item(), noise(open_session(graph, isa), *shapes))
        if is_open:
            assert_close(open_session(graph, isa).run(small), reference.evaluate(graph, small))


@pytest.mark.parametrize(("kernel", "isa"), pairs(WEIGHTED, every=3))
def test_fused_tails_and_spaced_pixels(kernel, isa):
    for graph, _, rng in cases(kernel, isa, "tail"):
        draw = Draw(rng, np.dtype("f4"))
        draw.graph = graph
        if is_spaced := draw.chance(0.3):
            variants.space_out(graph, rng)
        if not is_spaced or draw.chance():
            graph.outputs = [add_tail(draw, graph.outputs[0])]
        check(graph, isa, draw.between(1, 3))


@pytest.mark.parametrize("isa", SHAPES, ids=name_of)
def test_blocks_run_as_one_kernel(isa):
    for seed in seeds(1):
        rng = np.random.default_rng([seed, *name_of(isa).encode()])
        graph, threads = block(rng), rng.integers(1, 4).item()
        inputs = noise(open_session(graph, isa))
        if rng.random() < 0.5:
            variants.set_shapes(graph, [(None, None, None, value.shape[-1]) for value in graph.inputs])
        kernels = check(graph, isa, threads, inputs)
        assert "depthwise" in kernels[0] or graph.ops[0].output.shape[-1] < 5


@pytest.mark.parametrize("isa", [isa for isa in SHAPES if not isa.scarce_memory], ids=name_of)
@pytest.mark.parametrize("kind", [ops.Conv, ops.ConvTranspose])
def test_winograd_with_every_tile_and_window(kind, isa, monkeypatch):
    monkeypatch.setattr(winograd, "_WORTH_ITS_WEIGHTS", np.inf)
    for seed in seeds(1):
        draw = Draw(np.random.default_rng([seed, *f"{name_of(isa)} {kind}".encode()]), np.dtype("f4"))
        monkeypatch.setattr(winograd, "_SIDES", [draw.pick(2, 3, 4, 4)])
        rank, channels, filters = draw.pick(1, 2, 2, 2), draw.between(8, 40), draw.between(5, 40)
        windows = [(3, 1, 1), (3, 2, 1), (4, 2, 1), (2, 1, 1), (5, 2, 1), *[(5, 1, 1), (3, 1, 2)] * (kind is ops.Conv)]
        kernel, strides, gaps = zip(*(draw.pick(*windows) for _ in range(rank)), strict=True)
        x = draw.input((draw.batch(), *draw.sizes(rank, 5, 23), channels))
        weights = draw.graph.constant("w", draw.rng.normal(0, 0.05, (filters, *kernel, channels)).astype("f4"))
        padding = tuple(draw.sizes(2, 0, 2) for _ in range(rank))
        conv = kind([x, weights, draw.constant((filters,))], strides=strides, dilations=gaps, padding=padding)
        draw.graph.outputs = [add_tail(draw, draw.emit(conv))]
        inputs = noise(open_session(draw.graph, isa))
        if draw.chance():
            variants.set_shapes(draw.graph, [(*[None] * (rank + 1), value.shape[-1]) for value in draw.graph.inputs])
        assert check(draw.graph, isa, draw.between(1, 3), inputs)[0] == "float_winograd"


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("side", "joined"), [(1, "b a"), (3, "a b"), (3, "b a b"), (1, "a")])
def test_enlarged_channels_are_multiplied_while_small(mode, side, joined):
    graph = parse(f"""
        x = input : f32[1,{side},{side},20]
        b = input : f32[1,7,7,5]
        w = const random(seed=1) : f32[9,1,1,{20 + 5 * joined.count("b")}]
        bias = const random(seed=2) : f32[9]
        a = resize x mode={mode} sizes=(7,7)
        j = concat {joined} axis=3
        y = conv j w bias activation=relu
        return y
    """)
    session = checked_session(graph)
    assert sum(layer.macs for layer in session.profile(noise(session), 0)) < graph.ops[-1].macs() * 0.6


@pytest.mark.parametrize(("axes", "kernels"), [("3,", 1), ("1,2", 2), ("1,3", None)])
def test_a_spelled_norm_becomes_one_kernel_with_its_scale_and_offset(axes, kernels):
    graph = parse(f"""
        x = input : f32[2,5,6,37]
        epsilon = const 0.001 : f32[]
        scale = const random(seed=1) : f32[37]
        offset = const random(seed=2) : f32[37]
        centre = mean x axes=({axes}) keep_dims=true
        centred = sub x centre
        squares = square centred
        variance = mean squares axes=({axes}) keep_dims=true
        raised = add variance epsilon
        root = sqrt raised
        unit = div centred root
        scaled = mul unit scale
        y = add scaled offset
        return y
    """)
    found = check(graph, BACK_ENDS[0])
    assert kernels is None or (found[0], len(found)) == ("float_norm", kernels)


@pytest.mark.parametrize("isa", SHAPES, ids=name_of)
def test_attention_is_one_kernel(isa):
    for seed in seeds(1):
        draw = Draw(np.random.default_rng([seed, *name_of(isa).encode()]), np.dtype("f4"))
        (heads, rows, keys, depth, columns), turned = (draw.between(1, 3), *draw.sizes(4, 1, 70)), draw.chance()
        selects = draw.chance()
        mask = draw.pick([rows, keys], [2, 1, 1, keys], [heads, rows, keys])
        graph = parse(f"""
            q = input : f32[2,{heads},{rows},{depth}]
            k = input : f32{[2, draw.pick(1, heads), *[depth, keys][:: -1 if turned else 1]]}
            v = input : f32[2,{heads},{keys},{columns}]
            mask = input : f32{mask}
            scale = const 0.3 : f32[]
            lowest = const -10000.0 : f32[]
            hidden = less mask scale : bool
            scores = mat_mul q k transpose_right={str(turned).lower()}
            scaled = mul scores scale
            masked = {"select hidden lowest scaled : f32" if selects else "add scaled mask"}
            weights = softmax masked axis=3
            y = mat_mul weights v
            return y
        """)
        assert check(graph, isa, draw.between(1, 3))[selects:] == ["float_attention"]


@pytest.mark.parametrize("seed", seeds(4))
def test_fusion_keeps_the_values_of_a_tangled_network(seed):
    rng = np.random.default_rng(seed)
    graph = network(rng)
    inputs = noise(open_session(graph))
    if seed % 3 == 2:
        variants.set_shapes(graph, [(None, None, None, value.shape[-1]) for value in graph.inputs])
    assert not checked_session(graph, inputs, threads=1 + seed % 2).fallbacks


_SPECIAL = [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, 2.5, 88.7, 88.8, -87, -103, 3e38, -3e38, 1e-40, 1e-30, 2**23]
_FUNCTIONS = (
    "exp log sigmoid silu tanh erf gelu gelu_tanh softplus elu sin cos floor ceil round sign rsqrt hard_swish relu6"
)


@pytest.mark.parametrize("function", _FUNCTIONS.split())
@pytest.mark.parametrize("isa", [BACK_ENDS[0], ARM_TILES[-1]], ids=name_of)
def test_functions_are_right_over_all_floats(function, isa):
    rng = np.random.default_rng(0)
    every = rng.integers(0, 2**32, 3000, np.uint32).view("f4")
    x = np.concatenate([np.array(_SPECIAL, "f4"), every, rng.normal(0, 4, 3000).astype("f4")])
    graph = parse(f"x = input : f32[{len(x)}]\ny = {function} x{' alpha=1.0' * (function == 'elu')}\nreturn y")
    session = open_session(graph, isa)
    assert not session.fallbacks
    # The reference itself loses digits where these subtract.
    slack = 6e-7 if function in ("gelu", "gelu_tanh", "elu", "hard_swish") else 2e-36 * (function != "exp") + 2e-45
    (got,), (wanted,) = session.run([x]), reference.evaluate(graph, [x])
    usable = ~(np.isinf(wanted) & np.isfinite(x)) if function == "hard_swish" else slice(None)
    np.testing.assert_allclose(
        got[usable], wanted[usable], rtol=1e-6 if function in ("exp", "log", "tanh", "erf") else 6e-6, atol=slack
    )


def test_powers_have_the_special_cases_of_c():
    cases = np.array([0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 7.3, np.inf, -np.inf, np.nan], "f4")
    graph = parse("x = input : f32[14,1]\ne = input : f32[14]\ny = pow x e\nreturn y")
    inputs = [cases[:, None].copy(), cases]
    np.testing.assert_allclose(open_session(graph).run(inputs)[0], reference.evaluate(graph, inputs)[0], rtol=3e-6)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "max_pool", "reduce_max", "minimum", "depthwise"])
def test_infinities_and_nan_go_where_the_reference_puts_them(name):
    graph, inputs = make(f"{name}_float32", 1)
    rng = np.random.default_rng(0)
    inputs[0].flat[rng.integers(inputs[0].size, size=6)] = [np.nan, np.inf, -np.inf, -np.inf, -np.inf, -1e30]
    (got,), (wanted,) = open_session(graph).run(inputs), reference.evaluate(graph, inputs)
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_keeps_its_digits(axis):
    shape = [3, 3]
    shape[axis] = 400_000
    graph = parse(f"x = input : f32[{shape[0]},{shape[1]}]\ny = mean x axes=({axis},)\nreturn y")
    np.testing.assert_allclose(open_session(graph).run([np.full(shape, 0.7, "f4")])[0], 0.7, rtol=5e-5)
