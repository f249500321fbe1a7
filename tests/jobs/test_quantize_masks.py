"""Large negative numbers before a softmax that are no mask."""

import pytest
from support.quantising import built, decibels, noise, quantised

from snugnet.ir import ops


@pytest.mark.parametrize("is_given", [True, False])
def test_scores_that_are_scaled_down_afterwards_are_not_bounded(is_given):
    def classify(b, x):
        scores = b.binary("add", b.linear(x, 16), x if is_given else b.random(16, spread=1e4))
        return b.emit(ops.Softmax([b.scaled(scores, 1e-4)], axis=1))

    model = built(classify, 16)
    samples = noise(model) * 1e4
    assert decibels(model, quantised(model, samples), samples) > 30


def test_what_a_bound_costs_is_reported():
    model = built(lambda b, x: b.emit(ops.Softmax([b.binary("add", x, b.linear(x, 16, gains=1e-5))], axis=1)), 16)
    with pytest.warns(UserWarning, match="the quantised model is poor"):
        quantised(model, noise(model) * 3 - 3000)
