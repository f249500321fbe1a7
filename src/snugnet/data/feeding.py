"""One sample as the input of each of several models, which may differ in type, scale and layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from snugnet.data.arrays import StrayFileError, fits, long_sizes
from snugnet.data.image_files import Encoded, Warn, eight_bit, is_image, read_picture
from snugnet.data.images import Frame, ImageLayout, Preprocessing, image_layout, prepare_image
from snugnet.data.sounds import is_sound_file, read_sound
from snugnet.errors import InputError
from snugnet.ir import Array, Value, is_quantized
from snugnet.ir.ops import Rounding
from snugnet.ir.types import shape_text
from snugnet.reference.quantization import dequantize, quantize

if TYPE_CHECKING:
    from PIL.Image import Image

_CHANNELS = (1, 3, 4)


def feed(
    part: Any, name: str, values: Sequence[Value], preprocessing: Preprocessing, warn: Warn
) -> tuple[list[Array], Frame | None]:
    """An array for each of `values`, all with the same real values, and where an image was cut.

    Raises StrayFileError if this sample is at fault, and InputError if the options are.
    """
    if isinstance(part, Encoded) and is_sound_file(part):
        return [_from_sound(part, value, preprocessing.sample_rate) for value in values], None
    if isinstance(part, Encoded):
        return _from_picture(read_picture(part, warn), name, values, preprocessing, warn)
    if is_image(part):
        white = 65535 if part.mode.startswith("I;16") else None
        return _from_picture(eight_bit(part, white, name, warn), name, values, preprocessing, warn)
    try:
        array = np.asarray(part)
    except ValueError as error:
        raise StrayFileError(f"{name} is not an array: {error}") from None
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    owner = next((v for v in values if v.dtype == array.dtype and _shaped(array, v) is not None), None)
    if (owner is None or preprocessing.is_stated) and (picture := _as_picture(array, values[0])):
        return _from_picture(picture, name, values, preprocessing, warn)
    if preprocessing.is_stated:
        warn("mean, std, resize and crop apply to images and uint8 pixels only; other arrays are taken as they are")
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise StrayFileError(f"{name} holds NaN")
    return [_converted(array, owner, value, name) for value in values], None


def layout_of(value: Value) -> ImageLayout | None:
    try:
        return image_layout(value)
    except InputError:
        return None


def turnings(array: Array) -> list[Array]:
    """The array with its channels moved from first to last, and from last to first."""
    return [np.moveaxis(array, 1, -1), np.moveaxis(array, -1, 1)] if array.ndim > 2 else []


def _from_sound(file: Encoded, value: Value, rate: int | None) -> Array:
    try:
        first, *rest = read_sound(file, value, rate)
    except InputError as error:
        raise StrayFileError(str(error)) from None
    if rest:
        raise StrayFileError(f"{file} is {len(rest) + 1} times as long as input {value.name!r} takes; cut it")
    return np.ascontiguousarray(first)


def _from_picture(
    picture: Image, name: str, values: Sequence[Value], preprocessing: Preprocessing, warn: Warn
) -> tuple[list[Array], Frame]:
    layouts = [image_layout(value) for value in values]
    frame = preprocessing.frame(picture.size, layouts[0], name)
    # An 8-bit input takes the pixels themselves unless told otherwise, so its scale says what they stand for.
    owner = next((value for value in values if value.dtype.itemsize == 1 and is_quantized(value)), None)
    is_alike = len({(each.height, each.width, each.channels) for each in layouts}) == 1
    if owner is None or preprocessing.normalises or not is_alike:
        return [prepare_image(picture, name, value, preprocessing, warn) for value in values], frame
    array = prepare_image(picture, name, owner, preprocessing, warn)
    return [_converted(array, owner, value, name) for value in values], frame


def _as_picture(array: Array, value: Value) -> Image | None:
    from PIL.Image import fromarray

    if array.dtype != np.uint8 or not array.size or not (layout := layout_of(value)):
        return None
    pixels = array[0] if array.ndim == 4 and len(array) == 1 else array
    if pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] in _CHANNELS:
        return fromarray(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
    return fromarray(pixels) if pixels.ndim == 2 and layout.channels == 1 else None


def _converted(array: Array, owner: Value | None, value: Value, name: str) -> Array:
    """`owner` is the input whose stored values the array holds, if there is one."""
    shaped = _shaped(array, value)
    if shaped is None and (owner or (value.type.rank == 4 and layout_of(value))):
        batched = array[np.newaxis] if array.ndim + 1 == value.type.rank else array
        shaped = next((each for each in turnings(batched) if fits(each.shape, value)), None)
    if shaped is None:
        wanted = shape_text(value.type.open_shape)
        raise StrayFileError(f"{name} has shape {shape_text(array.shape)}, but input {value.name!r} takes {wanted}")
    if owner and is_quantized(owner) and (owner.dtype, owner.quant) != (value.dtype, value.quant):
        shaped = dequantize(owner, shaped)
    if shaped.dtype.kind == "f" and is_quantized(value):
        shaped = quantize(value, shaped.astype(np.float32), Rounding.INTEGER)
    kinds = shaped.dtype.kind + value.dtype.kind
    if shaped.dtype != value.dtype and kinds != "ff":
        is_count = {*kinds} <= {*"iub"} and value.quant is None and (shaped.astype(value.dtype) == shaped).all()
        if not is_count:
            raise StrayFileError(f"{name} holds {array.dtype}, but input {value.name!r} takes {value.dtype}")
    return np.asarray(shaped, value.dtype, order="C")


def _shaped(array: Array, value: Value) -> Array | None:
    """With the axes of length 1 that the input has."""
    for candidate in (array, array[np.newaxis], array[0, ...] if array.shape[:1] == (1,) else array):
        if fits(candidate.shape, value):
            return candidate
    if value.shape:
        sizes = (value.shape[0] if isinstance(value.shape[0], int) else 1, *value.shape[1:])
        if long_sizes(sizes) == long_sizes(array.shape):
            return array.reshape([size for size in sizes if isinstance(size, int)])
    return None
