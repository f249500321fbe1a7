"""Rewrites and the runtime agree with outside runtimes on random networks. `tests/fuzz.py` runs many more seeds."""

import pytest
from support.agreement import CHECKS
from support.random_graphs import random_model


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("format", ["tflite", "onnx"])
@pytest.mark.parametrize("check", CHECKS)
def test_agreement_with_an_outside_runtime(check, format, seed):
    CHECKS[check](*random_model(seed, format))
