"""From an image file to the array that a model's input takes."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from snugnet.data.arrays import StrayFileError
from snugnet.data.image_files import Warn, read_picture
from snugnet.errors import InputError
from snugnet.ir import Array, Value
from snugnet.ir.types import shape_text, value_range

if TYPE_CHECKING:
    from PIL.Image import Image

PerChannel = float | Sequence[float] | None

_INTERPOLATIONS = ("bilinear", "bicubic", "nearest")
_LONGEST_SIDE = 1 << 14
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Frame:
    """An image is resized to `scaled`, cut to `cut` and stretched to `size`. Widths come first, as in Pillow."""

    scaled: tuple[int, int]
    cut: tuple[int, int, int, int]
    size: tuple[int, int]


@dataclass(frozen=True)
class Preprocessing:
    """How an image becomes an input.

    Its shorter side is resized to `resize`, and its centre is cut out: a square of side `crop`, or else as much as the
    input takes. With neither, the whole image is stretched to the input.

    The real values are (pixel − mean) / std, with pixels from 0 to 255. If no mean is above 1 and every std is below 1,
    pixels run from 0 to 1 instead, as in torchvision. With neither given, an 8-bit input takes the pixels themselves
    (less 128 for int8), and any other takes pixel / 127.5 − 1.
    """

    mean: PerChannel = None
    std: PerChannel = None
    resize: int | None = None
    crop: int | None = None
    interpolation: str = "bilinear"
    sample_rate: int | None = None
    """What a sound must have, in Hz, where that is not the usual."""

    def __post_init__(self) -> None:
        for name, side in (("resize", self.resize), ("crop", self.crop)):
            if side is not None and not (isinstance(side, int | np.integer) and 1 <= side <= _LONGEST_SIDE):
                raise InputError(f"{name} must be a number of pixels from 1 to {_LONGEST_SIDE:,}, not {side!r}")
        if self.sample_rate is not None and not (
            isinstance(self.sample_rate, int | np.integer) and self.sample_rate > 0
        ):
            raise InputError(f"sample_rate must be a positive number of Hz, not {self.sample_rate!r}")
        if self.resize and self.crop and self.crop > self.resize:
            raise InputError(f"a crop of {self.crop} does not fit an image that is resized to {self.resize}")
        if self.interpolation not in _INTERPOLATIONS:
            raise InputError(f"interpolation must be one of {', '.join(_INTERPOLATIONS)}, not {self.interpolation!r}")

    @property
    def normalises(self) -> bool:
        return self.mean is not None or self.std is not None

    @property
    def is_stated(self) -> bool:
        return self.normalises or (self.resize, self.crop, self.interpolation) != (None, None, "bilinear")

    def applied_to(self, data: object, name: str) -> Preprocessing:
        """Itself, unless it is stated and there is no data, so that it would have no effect."""
        if data is None and self.is_stated:
            raise InputError(f"mean, std, resize, crop and interpolation prepare images, and no {name} is given")
        return self

    def frame(self, given: tuple[int, int], layout: ImageLayout, name: str) -> Frame:
        """For an image of this width and height. Sizes and offsets round as torchvision's do."""
        cut = (self.crop, self.crop) if self.crop else (layout.width, layout.height) if self.resize else (None, None)
        scaled = given
        if self.resize:
            # An oblong cut gets the margin of a square one, on the side where the image is tighter.
            x, y = (cut[0], cut[1]) if cut[0] and cut[1] else (1, 1)
            side, own = min((given[0] / x, x, given[0]), (given[1] / y, y, given[1]))[1:]
            over, under = self.resize * side, own * min(x, y)
            scaled = (given[0] * over // under, given[1] * over // under)
        width, height = cut[0] or scaled[0], cut[1] or scaled[1]
        if width > scaled[0] or height > scaled[1]:
            if self.resize:
                raise InputError(f"resize is {self.resize}, but the model's input is {height}×{width}; give more")
            raise StrayFileError(f"{name} is {given[1]}×{given[0]}, too small for a crop of {self.crop}; give resize")
        if self.resize and scaled[0] * scaled[1] > _LONGEST_SIDE**2:
            raise StrayFileError(f"{name} would be resized to {scaled[1]:,}×{scaled[0]:,}, which is too large")
        left, top = round((scaled[0] - width) / 2), round((scaled[1] - height) / 2)
        return Frame(scaled, (left, top, left + width, top + height), (layout.width or width, layout.height or height))

    def apply(self, pixels: Array, value: Value) -> Array:
        """Channels-last pixels as the stored values of this input."""
        low, high = value_range(value.dtype)
        if not self.normalises and value.dtype.itemsize == 1:
            stored = pixels + low
        else:
            stored = self._real(pixels)
            if value.quant is not None and value.dtype.kind != "f":
                stored = stored / value.quant.scale + value.quant.zero_point
        return np.asarray(stored if value.dtype.kind == "f" else np.clip(np.rint(stored), low, high), value.dtype)

    def _real(self, pixels: Array) -> Array:
        if not self.normalises:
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
class ImageLayout:
    """A size of None is open, and takes the image's own."""

    height: int | None
    width: int | None
    channels: int
    channels_last: bool


def image_layout(value: Value) -> ImageLayout:
    sizes = [size if isinstance(size, int) else None for size in value.shape or ()]
    if len(sizes) == 3 and sizes[0] in (1, None) and sizes[2] not in _MODES:
        return ImageLayout(sizes[1], sizes[2], 1, channels_last=False)
    if len(sizes) == 3 or (len(sizes) == 4 and sizes[0] in (1, None)):
        first, middle, last = sizes[-3:]
        if last is not None and last in _MODES:
            return ImageLayout(first, middle, last, channels_last=True)
        if first is not None and first in _MODES:
            return ImageLayout(middle, last, first, channels_last=False)
    raise InputError(f"input {value.name!r} has shape {shape_text(value.shape)}, which is not one image; give an array")


def read_image(path: Path, value: Value, preprocessing: Preprocessing) -> Array:
    return prepare_image(read_picture(path, warnings.warn), str(path), value, preprocessing, warnings.warn)


def prepare_image(image: Image, name: str, value: Value, preprocessing: Preprocessing, warn: Warn) -> Array:
    """The image cropped, resized, normalised and quantised, in the input's layout."""
    from PIL.Image import Resampling

    layout = image_layout(value)
    frame = preprocessing.frame(image.size, layout, name)
    if image.mode == "RGBA" and layout.channels != 4 and _is_drawn_in_alpha(image):
        warn(f"{name} is one colour without its transparency, which the model does not take")
    method = Resampling[preprocessing.interpolation.upper()]
    # Band by band, since Pillow would multiply the colours by alpha, which wipes them out where it is faint.
    bands = image.convert(_MODES[layout.channels]).split()
    resized = [band.resize(frame.scaled, method).crop(frame.cut).resize(frame.size, method) for band in bands]
    stored = preprocessing.apply(np.dstack([np.asarray(band, np.float64) for band in resized]), value)
    planes = stored if layout.channels_last else stored.transpose(2, 0, 1)
    return np.ascontiguousarray(planes[np.newaxis] if value.type.rank == 4 else planes)


def _is_drawn_in_alpha(image: Image) -> bool:
    varies = [low != high for low, high in (band.getextrema() for band in image.split())]
    return varies == [False, False, False, True]
