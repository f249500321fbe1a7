"""Winograd's patches give the reference's bits, up to the limits that allow them."""

import numpy as np
import pytest
from support import variants
from support.guard_pages import run_guarded
from support.native import assert_same, checked_session, model_of, noise, open_session, seeds
from support.planned import WIDE, kernels_of

from snugnet.codegen.kernels import winograd


def convolution(shape, filters, weights="random(seed=1)", kind="i8", zero=0, scale=3.0, padding="same_upper"):
    return model_of(f"""
        x = input : {kind}{list(shape)} q(0.1, 7)
        w = const {weights} : {kind}[{filters},3,3,{shape[-1]}] q(0.01, {zero})
        y = conv x w padding={padding} : q({scale}, 100)
        return y
    """)


@pytest.fixture
def only_side(monkeypatch, side):
    monkeypatch.setattr("snugnet.plan.layers.winograd._SIDES", [side])
    monkeypatch.setattr("snugnet.plan.layers.winograd._LEAST_GAIN", 1e-3)
    monkeypatch.setattr("snugnet.plan.layers.winograd._FETCHING_PATCHES", (0, 0))


@pytest.mark.usefixtures("only_side")
@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("name", WIDE)
def test_any_size_and_tail(name, side):
    for seed in seeds(1 if "emulated" in WIDE[name].name else 4):
        rng, isa = np.random.default_rng([seed, side, len(name)]), WIDE[name]
        shape = (rng.integers(1, 3).item(), *rng.integers(9, 50, 2).tolist(), rng.integers(16, 40).item())
        pads = tuple(map(tuple, rng.integers(0, 3, (2, 2)).tolist()))
        kind, zero = [("i8", 0), ("u8", 120)][seed % 2]
        model = convolution(shape, rng.integers(16, 40), kind=kind, zero=zero, padding=pads)
        assert kernels_of(model, isa)[-1].window.strides[1] == side
        rng.choice([variants.add_tail, variants.space_out])(model.graph, rng)
        inputs, threads = noise(open_session(model.graph, isa)), rng.integers(1, 4).item()
        with checked_session(model.graph, inputs, isa, threads) as session:
            for outputs in run_guarded(model.graph, inputs, isa, threads):
                assert_same(outputs, session.run(inputs))


@pytest.mark.usefixtures("only_side")
@pytest.mark.parametrize("side", [4])
@pytest.mark.parametrize(("depth", "is_exact"), [(113, True), (114, False)])
def test_the_largest_sums_are_exact_or_take_another_kernel(depth, is_exact):
    model = convolution((1, 8, 8, depth), 16, weights=0, kind="u8", zero=128, scale=400.0)
    assert isinstance(kernels_of(model)[-1], winograd.Winograd) == is_exact
    checked_session(model.graph, [np.full((1, 8, 8, depth), 255, np.uint8)])


def test_weights_whose_transform_overflows_are_refused():
    assert winograd.is_exact(np.full((1, 3, 3, 1), 227), 4)
    assert np.abs(winograd.transform_filters(np.full((1, 3, 3, 1), 227), 4)).max() == 144 * 227
    assert not winograd.is_exact(np.full((1, 3, 3, 1), -228), 4)
