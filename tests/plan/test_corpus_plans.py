"""Real models, whole."""

import pytest
from support import oracles
from support.native import assert_same, noise
from support.shared import model_path

import snugnet

MODELS = [
    *(f"mlperf_{task}_int8" for task in ("resnet8", "vww", "kws", "ad01", "streaming_ww")),
    "tflm_person_detect_int8",
    "keras_mobilenet_v1_025_128_int8",
    "mcunet_vww_int8",
    "mobilenet_v2_224_int8",
    "mobilenet_v2_pytorch_int8",
]


@pytest.mark.parametrize("name", MODELS)
def test_every_layer_is_native_and_the_bits_are_tflite_micros(name):
    data = model_path(f"{name}.tflite").read_bytes()
    micro = oracles.micro(data)
    with snugnet.Session(data) as alone, snugnet.Session(data, threads=3) as shared:
        assert alone.fallbacks == []
        for inputs in (noise(alone, seed=seed) for seed in range(2)):
            expected = micro(inputs)
            assert_same(alone.run(inputs), expected)
            assert_same(shared.run(inputs), expected)


def test_the_pads_of_a_pytorch_export_take_neither_time_nor_memory():
    model = snugnet.load(model_path("mobilenet_v2_pytorch_int8.tflite"))
    padded = {op.output.name for op in model.graph if op.kind == "pad"}
    session = snugnet.Session(model)
    layers = session.profile(noise(session), seconds=0)
    assert len(padded) == 18
    assert not [layer for layer in layers if layer.label.startswith("pad") or padded & set(layer.tensors)]
    assert session.stats.arena_bytes <= 1470 * 1024 * 1.1


def test_float_arithmetic_gives_xnnpacks_bits_on_fully_connected_layers():
    data = model_path("mlperf_ad01_int8.tflite").read_bytes()
    session = snugnet.Session(data, arithmetic="float")
    inputs = noise(session)
    assert_same(session.run(inputs), oracles.litert(data, xnnpack=True)(inputs))
    assert (session.run(inputs)[0] != snugnet.Session(data).run(inputs)[0]).any()
