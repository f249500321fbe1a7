"""Detector tails and hybrid layers as firmware."""

import numpy as np
import pytest
from support import bare
from support.native import assert_close, model_of
from support.shared import model_path
from support.single_ops import make, random_inputs

import snugnet
from snugnet.reference import evaluate

NAMES = "detection_uint8 detection_float32 any_top_k_int8 fourier_float32 log_softmax_int8 div_int8 comparison_int8"


@pytest.mark.parametrize("cpu", ["cortex-m55", "cortex-m0plus"])
def test_they_give_the_references_results_on_a_core(cpu, tmp_path):
    bare.require_for(cpu)
    models = {name: model_of(make(name, len(cpu))[0]) for name in NAMES.split()}
    models["hybrid"] = snugnet.load(model_path("field/tum_catdog_hybrid.tflite"))
    cases = []
    for name, model in models.items():
        inputs = random_inputs(model.graph, np.random.default_rng(0))
        cases.append(bare.Case(snugnet.export(model, cpu=cpu, name=name), inputs, evaluate(model.graph, inputs)))
    for case, result in zip(cases, bare.run(cases, tmp_path), strict=True):
        assert_close(result.outputs, case.outputs, 1e-4)
