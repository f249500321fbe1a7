"""WAV files as inputs, and the files of other frameworks as models."""

import zipfile

import numpy as np
import pytest
import soundfile
from support.cli import refusal, succeeds
from support.onnx_files import onnx_bytes

import snugnet
from snugnet.data import read_samples
from snugnet.errors import InputError
from snugnet.ir import Quant, TensorType, Value

COUNTS = np.random.default_rng(0).integers(-32768, 32768, 480, np.int16)
REALS = COUNTS / np.float32(32768)


def sound(folder, samples=REALS, rate=16000, **options):
    soundfile.write(path := folder / "sound.WAV", samples, rate, **{"subtype": "FLOAT", "format": "WAV"} | options)
    return path


def read(path, shape, dtype="f4", quant=None):
    return [sample.arrays[0] for sample in read_samples(path, [Value("x", TensorType(np.dtype(dtype), shape, quant))])]


@pytest.mark.parametrize(
    "options",
    [
        {"subtype": "PCM_16"},
        {"subtype": "PCM_24", "format": "WAVEX"},
        {"format": "RF64"},
        {"samples": np.c_[REALS, REALS]},
    ],
)
def test_every_way_to_save_a_sound_gives_the_same_samples(options, tmp_path):
    np.testing.assert_array_equal(read(sound(tmp_path, **options), (1, 480)), [[REALS]])


def test_a_sound_that_was_cut_off_is_warned_of(tmp_path):
    path = sound(tmp_path)
    path.write_bytes(path.read_bytes()[: -4 * 160])

    with pytest.warns(UserWarning, match="shorter than its header says"):
        assert len(read(path, (1, 160))) == 2


def test_samples_take_the_inputs_shape_and_type(tmp_path):
    path = sound(tmp_path)
    np.testing.assert_array_equal(read(path, ("batch", "time")), [[REALS]])
    np.testing.assert_array_equal(read(path, (480,), "i2"), [COUNTS])
    np.testing.assert_array_equal(read(path, (1, 160, 1)), REALS.reshape(3, 1, 160, 1))
    np.testing.assert_array_equal(read(path, (480,), "i1", Quant.of(1 / 64, 3)), [np.rint(REALS * 64) + 3])
    np.testing.assert_array_equal(read(sound(tmp_path, np.c_[REALS, -REALS]), (1, 2, 480)), [[[REALS, -REALS]]])


@pytest.mark.parametrize(
    ("options", "shape", "cause"),
    [
        ({"rate": 44100}, (480,), "44,100 Hz.*16,000 Hz"),
        ({}, (1, 400), "480 samples.*400 at a time"),
        ({"samples": REALS[:0]}, (None,), "0 samples"),
        ({}, (1, 49, 10, 1), "features"),
        ({}, (2, 480), "2 channels"),
    ],
)
def test_a_sound_that_does_not_suit_is_refused(options, shape, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(sound(tmp_path, **options), shape)


def test_the_command_takes_another_rate_and_names_damage(tmp_path):
    (model := tmp_path / "m.onnx").write_bytes(onnx_bytes("g (float[1,480] x) => (float[1,480] y) { y = Neg(x) }"))
    path = sound(tmp_path, rate=22050)
    succeeds("run", model, "--input", path, "--sample-rate", 22050, "-o", tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), [-REALS])
    path.write_bytes(path.read_bytes()[:20])
    assert "damaged WAV" in refusal("run", model, "--input", path)


def test_keras_files_and_saved_models_are_told_how_to_become_tflite(tmp_path):
    with zipfile.ZipFile(keras := tmp_path / "model.keras", "w") as archive:
        for name in ("metadata.json", "config.json", "model.weights.h5"):
            archive.writestr(name, "{}")
    (folder := tmp_path / "saved").mkdir()
    (graph := folder / "saved_model.pb").write_bytes(b"\x08\x01\x12\x9c\x8f\x01\x0a\xb5\x0b" + bytes(99))
    for path, advice in ((keras, "from_keras_model"), (folder, "from_saved_model"), (graph, "from_saved_model")):
        assert advice in refusal("report", path)
        with pytest.raises(snugnet.SnugnetError, match=advice):
            snugnet.Session(path)
