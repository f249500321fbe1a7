"""Real files come back with the same content, and operators that are encoded afresh compute the same."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from support import oracles
from support.shared import model_names, model_path
from support.tflite_files import content, schema, unpack

import snugnet
from snugnet.formats import to_bytes
from snugnet.ir import ops


@pytest.mark.parametrize("name", model_names(".tflite"))
def test_a_file_keeps_its_content(name):
    original = model_path(name).read_bytes()
    assert content(to_bytes(snugnet.load(original))) == content(original)


@pytest.mark.parametrize(
    "name",
    [
        "dilated_conv_f32",
        "mp_face_detection_full_range_sparse_f16",
        "tflm_dtln_lstm_int8",
        "tflm_person_detect_vela",
        "keras_mobilenet_v1_025_128_int8",
    ],
)
def test_pickling_copying_and_saving_again_change_nothing(name):
    model = snugnet.load(model_path(f"{name}.tflite"))
    written = to_bytes(model)
    assert to_bytes(model.copy()) == written
    assert to_bytes(snugnet.load(written)) == written
    assert content(to_bytes(pickle.loads(pickle.dumps(model)))) == content(written)


def test_constants_are_views_of_the_file():
    data = model_path("mlperf_kws_int8.tflite").read_bytes()
    constants = [value.data for value in snugnet.load(data).graph.values() if value.data is not None]
    assert constants and all(np.shares_memory(array, np.frombuffer(data, np.uint8)) for array in constants)


def test_buffers_are_aligned():
    written = to_bytes(snugnet.load(model_path("tflm_person_detect_int8.tflite")))
    model, start = schema().Model.GetRootAs(written), np.frombuffer(written, np.uint8).ctypes.data
    offsets = [model.Buffers(index).DataAsNumpy().ctypes.data - start for index in range(1, model.BuffersLength())]
    assert {offset % 16 for offset in offsets} == {0}


@pytest.mark.parametrize("name", ["mobilenet_v1_025_128_uint8", "dilated_conv_f32"])
def test_appended_files_stay_where_the_archive_says(name):
    original = model_path(f"{name}.tflite").read_bytes()
    written = to_bytes(snugnet.load(original))
    before, after = (zipfile.ZipFile(io.BytesIO(data)) for data in (original, written))
    assert {n: after.read(n) for n in after.namelist()} == {n: before.read(n) for n in before.namelist()}
    # Python's reader forgives offsets that are out by a constant, and TFLite's own does not.
    assert int.from_bytes(written[-6:-2], "little") == after.start_dir


def without_records(model):
    for op in model.graph:
        if not isinstance(op, ops.Opaque | ops.Deferred):
            op.source = None
    for value in model.graph.values():
        value.source = None
    return model


@pytest.mark.parametrize(
    "name",
    [
        "basic_pitch_f32",
        "ds_cnn_small_int16x8",
        "mlperf_kws_hybrid",
        "mlperf_resnet8_int8",
        "mobilenet_v1_025_128_uint8",
        "mp_face_detection_full_range_sparse_f16",
        "nxp_fastestdet_int8",
        "tflm_micro_speech_int8",
        "yolo_fastest_192_face_int8",
    ],
)
def test_a_model_encoded_afresh_computes_the_same(name):
    original = model_path(f"{name}.tflite").read_bytes()
    model = without_records(snugnet.load(original))
    rng = np.random.default_rng(0)
    inputs = [rng.integers(0, 100, value.sizes).astype(value.dtype) for value in model.graph.inputs]
    for got, wanted in zip(oracles.litert(to_bytes(model))(inputs), oracles.litert(original)(inputs), strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("name", ["keras_mobilenet_v1_025_128_int8", "nxp_fastestdet_int8", "nxp_yolo_face_int8"])
def test_versions_are_those_that_the_converter_gives(name):
    def versions(data):
        return {code.builtinCode: code.version for code in unpack(data).operatorCodes}

    original = model_path(f"{name}.tflite").read_bytes()
    assert versions(to_bytes(without_records(snugnet.load(original)))) == versions(original)
