"""WAV files, for models that take the samples of a sound."""

from __future__ import annotations

import io
import re
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np

from snugnet import files
from snugnet.data.arrays import StrayFileError
from snugnet.data.image_files import Encoded
from snugnet.errors import InputError
from snugnet.ir import Array, Value, limits
from snugnet.ir.ops import Rounding
from snugnet.ir.types import shape_text
from snugnet.reference.quantization import quantize

USUAL_RATE = 16_000
_FULL_SCALE = 1 << 15
_MOST_CHANNELS = 2


def _opened(path: Path | Encoded) -> BinaryIO:
    return io.BytesIO(path.content) if isinstance(path, Encoded) else path.open("rb")


def is_sound_file(path: Path | Encoded) -> bool:
    """By content, whatever the name. The file must be readable."""
    with _opened(path) as stream:
        head = stream.read(12)
    return head[:4] in (b"RIFF", b"RIFX", b"RF64") and head[8:] == b"WAVE"


def read_sound(path: Path | Encoded, value: Value, rate: int | None = None) -> Array:
    """Inputs for `value`, stacked on a new axis: several in their order, if the sound is so many times as long."""
    import soundfile

    shape, time_axis, channel_axis = _layout(path, value)
    if isinstance(path, Path):
        files.note_read(path)
    try:
        with _opened(path) as stream, soundfile.SoundFile(stream) as sound:
            # libsndfile reads what there is, and only logs that the header promised more.
            if re.search(r"^data : \d+ \(should be", sound.extra_info, re.M):
                warnings.warn(f"{path} is shorter than its header says; it may have been cut off", stacklevel=2)
            length = shape[time_axis] or sound.frames
            _check_timing(path, value, sound.samplerate, rate or USUAL_RATE, sound.frames, length)
            if sound.frames * sound.channels * 4 > limits.MAX_TENSOR_BYTES:
                raise InputError(f"{path} is beyond the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB of samples")
            samples = sound.read(dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise StrayFileError(f"{path} is a damaged WAV file: {error.error_string}") from None
    if channel_axis is None:
        samples = samples.mean(1, keepdims=True)
    elif samples.shape[1] != shape[channel_axis]:
        raise InputError(
            f"input {value.name!r} takes {shape[channel_axis]} channels, but {path} has {samples.shape[1]}"
        )
    frames = samples.reshape(-1, length, samples.shape[1])
    frames = frames.mT if channel_axis is not None and channel_axis < time_axis else frames
    return _stored(frames.reshape(-1, *(size or length for size in shape)), value)


def _layout(path: Path | Encoded, value: Value) -> tuple[list[int], int, int | None]:
    """The input's sizes, with 0 for a length that is open, and the axes of its samples and its channels."""
    given = value.type.open_shape or ()
    shape = [size if isinstance(size, int) else 1 for size in given]
    wide = sorted((axis for axis, size in enumerate(shape) if size > 1), key=shape.__getitem__)
    unknown = [axis for axis, size in enumerate(given) if not isinstance(size, int)]
    if unknown and all(shape[axis] <= _MOST_CHANNELS for axis in wide):
        wide.append(unknown[-1])
        shape[unknown[-1]] = 0
    is_signal = len(wide) == 1 or (len(wide) == 2 and shape[wide[0]] <= _MOST_CHANNELS)
    has_scale = value.quant is not None and value.quant.per_tensor
    if not is_signal or not (value.dtype.kind == "f" or value.dtype == np.int16 or has_scale):
        raise InputError(
            f"{path} is a sound, but input {value.name!r} is {value.dtype}{shape_text(value.shape)}, which is no "
            "run of samples; if the model takes features such as a spectrogram, give those as a .npy file"
        )
    return shape, wide[-1], wide[0] if len(wide) == 2 else None


def _check_timing(path: Path | Encoded, value: Value, rate: int, wanted: int, count: int, length: int) -> None:
    if rate != wanted:
        raise InputError(
            f"{path} is sampled at {rate:,} Hz, but the model is taken to need {wanted:,} Hz; resample it, or give "
            "the model's rate with --sample-rate"
        )
    if not count or count % length:
        takes = f"{length:,} at a time" if length else "at least one"
        raise InputError(f"{path} has {count:,} samples, but input {value.name!r} takes {takes}; cut or pad it")


def _stored(samples: Array, value: Value) -> Array:
    """Floats run from −1 to 1. An int16 input with no finer scale than 1 takes the counts of 16-bit sound."""
    if value.dtype == np.int16 and (value.quant is None or value.quant.scale >= 1):
        samples = samples * _FULL_SCALE
    return quantize(value, samples, Rounding.FLOAT)
