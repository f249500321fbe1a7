"""From an image file to the array that a model's input takes."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from snugnet.data.arrays import StrayFileError
from snugnet.errors import InputError
from snugnet.files import note_read
from snugnet.ir import Array, Value
from snugnet.ir.types import shape_text, value_range

if TYPE_CHECKING:
    from PIL.Image import Image

PerChannel = float | Sequence[float] | None

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Pillow would hand some other formats, such as PostScript, to an outside program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "TGA")
_BITS_PER_SAMPLE = 258
_OVERSHOOT = 0.1
"""Resampling leaves floats a little beyond black and white."""


@dataclass(frozen=True)
class Normalisation:
    """An input's real values are (pixel − mean) / std, with pixels from 0 to 255.

    If no mean is above 1 and every std is below 1, pixels run from 0 to 1 instead, as in torchvision. With neither
    given, an 8-bit input takes the pixels themselves (less 128 for int8), and any other takes pixel / 127.5 − 1.
    """

    mean: PerChannel = None
    std: PerChannel = None

    @property
    def is_stated(self) -> bool:
        return self.mean is not None or self.std is not None

    def apply(self, pixels: Array, value: Value) -> Array:
        """Channels-last pixels as the stored values of this input."""
        low, high = value_range(value.dtype)
        if not self.is_stated and value.dtype.itemsize == 1:
            stored = pixels + low
        else:
            stored = self._real(pixels)
            if value.quant is not None and value.dtype.kind != "f":
                stored = stored / value.quant.scale + value.quant.zero_point
        return np.asarray(stored if value.dtype.kind == "f" else np.clip(np.rint(stored), low, high), value.dtype)

    def _real(self, pixels: Array) -> Array:
        if not self.is_stated:
            return pixels / 127.5 - 1
        mean = _per_channel("mean", 0 if self.mean is None else self.mean, pixels.shape[-1])
        std = _per_channel("std", 1 if self.std is None else self.std, pixels.shape[-1])
        if std.min() <= 0:
            raise InputError(f"std must be positive, not {std.min():g}")
        full_scale = 255 if np.abs(mean).max() <= 1 and std.max() < 1 else 1
        return np.asarray((pixels / full_scale - mean) / std)


def _per_channel(name: str, given: float | Sequence[float], channels: int) -> Array:
    try:
        numbers = np.asarray(given, np.float64).reshape(-1)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, not {given!r}") from None
    if numbers.size not in (1, channels) or not np.isfinite(numbers).all():
        raise InputError(f"{name} must be one finite number, or one for each of {channels} channels, not {given!r}")
    return numbers


@dataclass(frozen=True)
class _Layout:
    """A size of None is open, and takes the image's own."""

    height: int | None
    width: int | None
    channels: int
    channels_last: bool


def _layout(value: Value) -> _Layout:
    sizes = [size if isinstance(size, int) else None for size in value.shape or ()]
    if len(sizes) == 3 and sizes[0] in (1, None) and sizes[2] not in _MODES:
        return _Layout(sizes[1], sizes[2], 1, channels_last=False)
    if len(sizes) == 3 or (len(sizes) == 4 and sizes[0] in (1, None)):
        first, middle, last = sizes[-3:]
        if last is not None and last in _MODES:
            return _Layout(first, middle, last, channels_last=True)
        if first is not None and first in _MODES:
            return _Layout(middle, last, first, channels_last=False)
    raise InputError(f"input {value.name!r} has shape {shape_text(value.shape)}, which is not one image; give an array")


def read_image(path: Path, value: Value, normalisation: Normalisation) -> Array:
    """The whole image, upright, resized bilinearly, normalised and quantised, in the input's layout."""
    from PIL.Image import Resampling

    image = _decoded(path)
    layout = _layout(value)
    size = (layout.width or image.width, layout.height or image.height)
    if image.mode == "RGBA" and layout.channels != 4 and _is_drawn_in_alpha(image):
        warnings.warn(f"{path} is one colour without its transparency, which the model does not take", stacklevel=1)
    # Band by band, since Pillow would multiply the colours by alpha, which wipes them out where it is faint.
    bands = [band.resize(size, Resampling.BILINEAR) for band in image.convert(_MODES[layout.channels]).split()]
    stored = normalisation.apply(np.dstack([np.asarray(band, np.float64) for band in bands]), value)
    planes = stored if layout.channels_last else stored.transpose(2, 0, 1)
    return np.ascontiguousarray(planes[np.newaxis] if value.type.rank == 4 else planes)


def _is_drawn_in_alpha(image: Image) -> bool:
    varies = [low != high for low, high in (band.getextrema() for band in image.split())]
    return varies == [False, False, False, True]


def _decoded(path: Path) -> Image:
    from PIL import Image, ImageOps, UnidentifiedImageError

    Image.init()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as opened:
                note_read(path)
                white = _stated_white(opened)
                has_pages = opened.format == "TIFF" and getattr(opened, "is_animated", False)
                image = ImageOps.exif_transpose(opened)
        assert image is not None
        if has_pages:
            warnings.warn(f"{path} has several pages; only the first is read", stacklevel=1)
        return _eight_bit(image, white, path)
    except UnidentifiedImageError:
        raise StrayFileError(f"{path} is neither an image nor a .npy or .npz file") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise StrayFileError(f"cannot read the image {path}: {error}") from None


def _stated_white(image: Image) -> int | None:
    """None for floats, and for a TIFF's signed or 32-bit integers, whose range says nothing of the picture's."""
    if image.format != "TIFF":
        return None if image.mode == "F" else 65535
    return 2 ** int(np.max(image.getexif().get(_BITS_PER_SAMPLE, 16))) - 1 if image.mode.startswith("I;16") else None


def _eight_bit(image: Image, white: int | None, path: Path) -> Image:
    """Pillow's own conversion would clip deeper images instead of scaling them."""
    from PIL.Image import fromarray

    if not image.mode.startswith(("I", "F")):
        return image.convert("RGBA" if image.has_transparency_data else "RGB")
    levels = np.nan_to_num(np.asarray(image, np.float64))
    white = white or _likely_white(levels, image.mode == "F", path)
    return fromarray(np.clip(np.rint(levels * 255 / white), 0, 255).astype(np.uint8))


def _likely_white(levels: Array, is_float: bool, path: Path) -> int:
    low, high = levels.min(), levels.max()
    problem = f"{path} holds levels from {low:.6g} to {high:.6g}, and does not say which is white"
    whites, slack = ((1, 255, 65535), _OVERSHOOT) if is_float else ((255, 65535), 0)
    for white in whites:
        if high <= (1 + slack) * white:
            if low < -slack * white:
                break
            if white != 1:
                warnings.warn(f"{problem}; {white} is taken", stacklevel=1)
            return white
    raise StrayFileError(f"{problem}; save it with 8 or 16 bits, or give an array")
