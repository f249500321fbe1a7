"""What optimize, convert and quantize write loads and agrees, here and in the outside runtimes, or was warned of.

SNUGNET_TEST_SEEDS sets how many seeds run.
"""

import numpy as np
import pytest
from support import oracles
from support.native import seeds
from support.open_batches import exported_model

import snugnet
from snugnet import reference
from snugnet.formats import to_bytes
from snugnet.formats.onnx.opsets import set_opset

SEEDS = seeds(6)
JOBS = [(job, format, False) for job in ("optimize", "convert", "quantize", "both") for format in ("tflite", "onnx")]
JOBS += [(job, format, True) for job in ("optimize", "convert") for format in ("tflite", "onnx")]
ROUNDING_STEPS = 6
"""Runtimes round a layer's result differently by a step, and later layers amplify that."""


def rewritten(job, model, samples, seed):
    other = "onnx" if model.format == "tflite" else "tflite"
    format = model.format if job in ("optimize", "quantize") else other
    options = {"format": format, "keep_io_layout": True}
    if format == "onnx" and job != "quantize":
        options["opset"] = (None, 13, 21)[seed % 3]
    if job == "optimize":
        return snugnet.optimize(model)
    return snugnet.convert(model, **options) if job == "convert" else snugnet.quantize(model, samples, **options)


def runtimes(format):
    """Each with the words by which a warning names it."""
    if format == "tflite":
        return [("LiteRT", oracles.litert), ("TFLite Micro", oracles.micro)]
    return [("ONNX Runtime", oracles.plain_onnxruntime), ("ONNX Runtime", oracles.precise_onnxruntime)]


def original_output(data, inputs):
    model = snugnet.load(data)
    if model.format == "tflite":
        return oracles.litert(data)(inputs)[0]
    # Before this opset, ONNX Runtime refuses some pools in ceil mode.
    set_opset(model, 22)
    return oracles.onnxruntime(to_bytes(model), optimize=False)(inputs)[0]


def real(value, array):
    return (array.astype(np.float32) - value.q.zero_point) * value.q.scale if value.quant else array


def assert_near(got, want, step):
    """But for the few values at which a flipped rounding meets a steep layer."""
    assert got.shape == want.shape
    assert np.quantile(np.abs(got - want), 0.9) <= ROUNDING_STEPS * step + 1e-3 * np.abs(want).max()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("job", "format", "quantised"), JOBS)
def test_written_file_agrees_or_was_warned_of(job, format, quantised, seed):
    data, shape, is_open = exported_model(seed, format, quantised)
    model, rng = snugnet.load(data), np.random.default_rng(seed)
    samples = rng.standard_normal((4, *shape[1:]), np.float32)
    if quantised:
        samples = rng.integers(0, 256, samples.shape).astype(model.graph.inputs[0].dtype)
    result = rewritten(job, model, samples, seed)
    file = to_bytes(result.model)
    written = snugnet.load(file)
    [output], [x] = written.graph.outputs, written.graph.inputs
    last = output.producer.input if output.producer.kind == "dequantize" else output
    step = last.q.scale if last.quant else 0

    inputs = [samples[:1]]
    want = real(model.graph.outputs[0], original_output(data, inputs))
    ours = real(output, reference.evaluate(written.graph, inputs)[0])
    if job in ("quantize", "both"):
        assert ours.shape == want.shape and np.linalg.norm(ours - want) <= 0.3 * np.linalg.norm(want)
    else:
        assert_near(ours, want, step)
    for name, runtime in runtimes(written.format):
        if not any(name in warning for warning in result.report.warnings):
            assert_near(real(output, oracles.isolated(runtime, file)(inputs)[0]), ours, step)

    # Compiling takes most of a case's time.
    if seed % 6 == 0:
        with snugnet.Session(file) as session:
            assert_near(real(output, session.run(inputs)[0]), ours, step)

    if is_open and written.format == format:
        assert x.type.open_shape[0] != 1, "the batch is no longer open"
        batch = reference.evaluate(written.graph, [samples[:2]])[0]
        assert_near(real(output, batch[:1]), ours, step)
