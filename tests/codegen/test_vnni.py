"""The VNNI back ends' own instructions, in Bochs. SNUGNET_TEST_BOCHS takes the other sweeps there too."""

import zlib
from dataclasses import dataclass

import numpy as np
import pytest
from support import bochs
from support.blocks import random_block
from support.float_graphs import network
from support.guard_pages import guarded, run_guarded
from support.native import assert_close, assert_same, checked_session, name_of, noise, open_session, seeds
from support.shared import model_path
from support.single_ops import make

import snugnet
from snugnet import reference
from snugnet.codegen.kernel import Kernel, Routine
from snugnet.codegen.language import U8
from snugnet.ir.ops import Rounding, Softmax

pytestmark = pytest.mark.ports
VBMI, AVX512, AVX_VNNI, AVX2 = bochs.BACK_ENDS.values()
OPERATORS = """
    any_conv_int8 any_conv_int16 first_conv_uint8 grouped_conv_uint8 pointwise_int8 any_depthwise_int8 depthwise_uint8
    depthwise_int16 conv_transpose_int8 boundary_fully_connected_int8 matmul_int8 matmul_int16 average_pool_int8
    resize_linear_int8 resize_linear_uint8 add_int8 mul_uint8 sigmoid_int8 tanh_int16 softmax_int8 reduce_mean_int8
    to_int8_float32 transpose_int8 any_conv_float32 any_depthwise_float32 matmul_float32 softmax_float32 gelu_float32
"""


@pytest.fixture
def small_layers_take_the_forms_of_large_ones(monkeypatch):
    monkeypatch.setattr("snugnet.plan.layers.sums._FEWEST_FLOORED_CELLS", 0)
    monkeypatch.setattr("snugnet.plan.layers.separable._FEWEST_PROJECTED_PIXELS", 0)


def check(graph, inputs, isa, threads=1):
    session = checked_session(graph, inputs, isa, threads)
    for outputs in [] if session.fallbacks else run_guarded(graph, inputs, isa, threads):
        assert_close(outputs, session.run(inputs))


@pytest.mark.usefixtures("small_layers_take_the_forms_of_large_ones")
@pytest.mark.parametrize("isa", [VBMI, AVX512, AVX_VNNI], ids=name_of)
@pytest.mark.parametrize("name", OPERATORS.split())
def test_single_operators(name, isa):
    for seed in seeds(1):
        print("seed", seed := seed + zlib.crc32(f"{name} {isa.name}".encode()))
        check(*make(name, seed, list(Rounding)[seed % 2]), isa)


@pytest.mark.usefixtures("small_layers_take_the_forms_of_large_ones")
@pytest.mark.parametrize("isa", [VBMI, AVX512, AVX_VNNI], ids=name_of)
def test_blocks_and_networks(isa):
    for seed in seeds(3):
        print("seed", seed := seed + zlib.crc32(isa.name.encode()))
        for graph in (random_block(seed), *[network(np.random.default_rng(seed))] * (seed % 3 == 0)):
            check(graph, noise(open_session(graph, isa)), isa, threads=1 + seed % 3)


@pytest.mark.parametrize(
    ("name", "isa"),
    [
        ("mlperf_vww_int8", VBMI),
        ("mlperf_resnet8_int8", AVX_VNNI),
        ("mlperf_kws_int8", AVX2),
        ("mobilenet_v1_025_128_uint8", AVX512),
        ("ds_cnn_small_int16x8", AVX512),
        ("mlperf_resnet8_f32", VBMI),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_real_models(name, isa):
    graph = snugnet.load(model_path(f"{name}.tflite")).graph
    # The scores, since a softmax makes most of them 0.
    graph.outputs = [op.input for op in graph if isinstance(op, Softmax)]
    session = open_session(graph, isa, threads=2)
    inputs = noise(session)
    assert graph.outputs and not session.fallbacks
    assert_close(session.run(inputs), reference.evaluate(graph, inputs))


@dataclass(frozen=True)
class Copy(Kernel):
    rounds_down: bool = False

    def emit(self, k):
        if self.rounds_down:
            k.isa.round_down(k)
        k.pointer("output").store(k.pointer("input").load(U8.times(64)))


def copy(source, target, kernel=None):
    routine = Routine(kernel or Copy(), ("input", "output"), ())
    bochs.run([bochs.Share(routine, [0, 0, 1, 0], [source, target], 0, 1, guarded(0, True))], AVX512)


def test_a_kernel_that_misbehaves_is_caught():
    source, target = guarded(64, True, np.arange(64, dtype=np.uint8)), guarded(64, True)
    for wrong in [(guarded(63, True), target), (source, guarded(63, True)), (target, source)]:
        with pytest.raises(AssertionError, match="Bochs has stopped"):
            copy(*wrong)
    with pytest.raises(AssertionError, match="rounding mode"):
        copy(source, guarded(64, True), Copy(rounds_down=True))
    copy(source, target)
    assert_same([target], [source])
