"""Depthwise layers on bundles, alone and with their pointwise neighbours, against the reference."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from support import variants
from support.blocks import random_block
from support.guard_pages import run_guarded
from support.native import assert_same, checked_session, model_of, noise, open_session, seeds
from support.planned import WIDE

from snugnet.codegen import host
from snugnet.codegen.isa import x86
from snugnet.plan.planner import Planner


@pytest.fixture(autouse=True)
def small_blocks_take_the_forms_of_large_ones(monkeypatch):
    monkeypatch.setattr("snugnet.plan.layers.dense._CROSSING_MARGIN", 0.5)
    monkeypatch.setattr("snugnet.plan.layers.sums._FEWEST_FLOORED_CELLS", 0)
    monkeypatch.setattr("snugnet.plan.layers.separable._FEWEST_PROJECTED_PIXELS", 0)


@pytest.mark.parametrize("name", WIDE)
def test_random_blocks(name):
    """A cache of a few bytes cuts a small image into bands."""
    for seed in seeds(2 if "emulated" in WIDE[name].name else 10):
        print("random_block", seed := seed + zlib.crc32(name.encode()))
        graph, rng = random_block(seed), np.random.default_rng(seed)
        isa, threads = replace(WIDE[name], cache_bytes=rng.choice([1 << 11, 1 << 15]).item()), rng.integers(1, 4).item()
        if len(graph.outputs[0].producer.inputs) != 2 and rng.random() < 0.3:
            variants.space_out(graph, rng)
        if rng.random() < 0.5:
            variants.bury(graph)
        shapes = [value.sizes for value in graph.inputs]
        if len(shapes) == 1 and rng.random() < 0.3:
            variants.open_sizes(graph, [(0, 0, 0, shapes[0][-1])])
        inputs = noise(open_session(graph, isa), *shapes)
        with checked_session(graph, inputs, isa, threads) as session:
            for outputs in run_guarded(graph, inputs, isa, threads):
                assert_same(outputs, session.run(inputs))


@pytest.mark.parametrize("isa", WIDE.values(), ids=WIDE)
def test_an_inverted_residual_block_is_one_call(isa):
    model = model_of("""
        x = input : i8[1,28,28,16] q(0.1, 3)
        w = const random(seed=1) : i8[96,1,1,16] q(0.01, 0)
        wide = conv x w activation=relu : q(0.3, -128)
        d = const random(seed=2) : i8[96,3,3,1] q(0.01, 0)
        filtered = conv wide d groups=96 padding=same_upper activation=relu : q(0.6, -128)
        p = const random(seed=3) : i8[16,1,1,96] q(0.001, 0)
        narrow = conv filtered p : q(0.5, 3)
        y = add narrow x : q(0.7, 1)
        return y
    """)
    planner = Planner.of(model, None, isa)
    [routine] = planner.image(((1, 28, 28, 16),), 1, model.copy).routines
    assert routine.kernel.name == "pointwise_depthwise_pointwise"
    assert not planner.general[0].lifetimes


@pytest.mark.skipif(host.best_isa().lanes < 8, reason="this CPU does not run the separable kernel")
def test_a_dilation_wider_than_an_open_image_takes_one_ring():
    graph = model_of("""
        x = input : i8[1,12,12,320] q(0.1, 3)
        d = const random(seed=1) : i8[320,3,3,1] q(0.001, 0)
        y = conv x d groups=320 dilations=(36,36) padding=same_upper : q(0.02, 0)
        return y
    """).graph
    inputs = noise(open_session(graph))
    variants.open_sizes(graph, [(1, 0, 0, 320)])
    assert checked_session(graph, inputs).stats.arena_bytes < 8 * inputs[0].size


def test_a_long_sound_takes_little_scratch_and_all_threads():
    model = model_of("""
        x = input : i8[1,160000,16] q(0.1, 3)
        w = const random(seed=1) : i8[64,1,16] q(0.01, 0)
        wide = conv x w strides=(1,) activation=relu : q(0.3, -128)
        d = const random(seed=2) : i8[64,5,1] q(0.01, 0)
        y = conv wide d groups=64 strides=(1,) padding=same_upper : q(0.6, 0)
        return y
    """)
    image = Planner.of(model, None, x86.AVX2).image(((1, 160000, 16),), 2, model.copy)
    assert image.arena_bytes < 256 << 10
    assert [call.threads for call in image.calls] == [2]
