import numpy as np
import pytest
from support import oracles
from support.oracles import assert_agree
from support.shared import model_path
from support.single_ops import random_inputs

import snugnet
from snugnet.errors import UnsupportedError
from snugnet.reference import evaluate, evaluate_all


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("mlperf_resnet8_int8", oracles.micro),
        ("mlperf_resnet8_f32", oracles.micro),
        ("mlperf_kws_int8", oracles.micro),
        ("mlperf_ad01_int8", oracles.micro),
        ("keras_mobilenet_v1_025_128_int8", oracles.micro),
        ("tflm_person_detect_int8", oracles.micro),
        ("ds_cnn_small_int16x8", oracles.micro),
        ("nxp_fastestdet_int8", oracles.micro),
        ("yolo_fastest_192_face_int8", oracles.micro),
        ("mobilenet_v1_025_128_uint8", oracles.litert),
        ("movenet_lightning_int8", oracles.litert),
        ("mp_face_landmark_f16", oracles.litert),
    ],
)
def test_every_tensor_of_a_real_model_is_the_oracles(name, oracle):
    data = model_path(f"{name}.tflite").read_bytes()
    graph = snugnet.load(data).graph
    inputs = random_inputs(graph, np.random.default_rng(0))
    tapped, names = oracles.with_inner_outputs(data)

    computed = {value.name: array for value, array in evaluate_all(graph, inputs).items()}
    assert_agree([computed[name] for name in names], oracle(tapped)(inputs))


@pytest.mark.parametrize("name", ["fastestdet", "ultraface_rfb_320", "espdl_tcn_1d"])
def test_a_real_onnx_model_gives_onnx_runtimes_outputs(name):
    data = model_path(f"{name}.onnx").read_bytes()
    graph = snugnet.load(data).graph
    inputs = [array / 6 for array in random_inputs(graph, np.random.default_rng(0))]
    assert_agree(evaluate(graph, inputs), oracles.onnxruntime(data)(inputs))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("tflm_audio_preprocessor", "SignalWindow"),
        ("tflm_dtln_lstm_int8", "LSTM"),
        ("tflm_person_detect_vela", "ethos-u"),
    ],
)
def test_what_cannot_run_is_named(name, cause):
    graph = snugnet.load(model_path(f"{name}.tflite")).graph
    with pytest.raises(UnsupportedError, match=cause):
        evaluate(graph, random_inputs(graph, np.random.default_rng(0)))
