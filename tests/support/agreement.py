"""Checks of a model from `random_graphs` against TFLite Micro or ONNX Runtime."""

from functools import partial

import numpy as np

import snugnet
from snugnet import reference
from snugnet.formats import to_bytes
from snugnet.formats.detection import detect
from support import oracles


def _outside(data, inputs):
    return (oracles.micro(data) if detect(data) == "tflite" else oracles.onnxruntime(data, optimize=False))(inputs)


def _check(compute, data, inputs):
    for index, (got, wanted) in enumerate(zip(compute(data, inputs), _outside(data, inputs), strict=True)):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        steps = 1 if index and detect(data) == "onnx" else 0
        assert np.abs(got.astype(np.int64) - wanted).max() <= steps, f"output {index} differs"


def _reference(data, inputs):
    return reference.evaluate(snugnet.load(data).graph, inputs)


def _optimised(data, inputs, **options):
    return _outside(to_bytes(snugnet.optimize(snugnet.load(data), **options).model), inputs)


def _optimised_for_npu(data, inputs):
    return _optimised(data, inputs, target="ethos-u55-128" if detect(data) == "tflite" else "cpu")


def _unfolded(data, inputs):
    return _outside(to_bytes(snugnet.unfold(snugnet.load(data)).model), inputs)


def _session(data, inputs):
    with snugnet.Session(snugnet.load(data)) as session:
        return session.run(inputs)


CHECKS = {
    "reference": partial(_check, _reference),
    "optimize": partial(_check, _optimised),
    "optimize for memory": partial(_check, partial(_optimised, prefer="memory")),
    "optimize for an NPU": partial(_check, _optimised_for_npu),
    "unfold": partial(_check, _unfolded),
    "Session": partial(_check, _session),
}
