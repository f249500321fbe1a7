"""Decoding image files."""

from __future__ import annotations

import contextlib
import io
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from snugnet.data.arrays import StrayFileError
from snugnet.files import note_read
from snugnet.ir import Array

if TYPE_CHECKING:
    from PIL.Image import Image

Warn = Callable[[str], None]

# Pillow would hand some other formats, such as PostScript, to an outside program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "TGA")
_BITS_PER_SAMPLE = 258
_OVERSHOOT = 0.1
"""Resampling leaves floats a little beyond black and white."""
_filters = threading.Lock()


@dataclass(frozen=True)
class Encoded:
    """A file's bytes, which can go to a machine that lacks the file."""

    name: str
    content: bytes

    def __str__(self) -> str:
        return self.name


def is_image(thing: object) -> bool:
    """Whether it is one of Pillow's, without importing that."""
    return hasattr(thing, "getbands")


def read_picture(file: Path | Encoded, warn: Warn) -> Image:
    """Upright, with 8 bits for each of grey, RGB or RGBA."""
    image, white = decoded(file, warn)
    return eight_bit(image, white, file, warn)


def decoded(file: Path | Encoded, warn: Warn) -> tuple[Image, int | None]:
    """Upright and in the file's own mode, with the level that stands for white if it has more than 8 bits."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    Image.init()
    source = io.BytesIO(file.content) if isinstance(file, Encoded) else file
    try:
        with _quietly():
            opened = Image.open(source, formats=[name for name in _FORMATS if name in Image.OPEN])
        with opened:
            if isinstance(file, Path):
                note_read(file)
            with _quietly():
                white = _stated_white(opened)
                has_pages = opened.format == "TIFF" and getattr(opened, "is_animated", False)
            opened.load()
            with _quietly():
                image = ImageOps.exif_transpose(opened)
    except UnidentifiedImageError:
        raise StrayFileError(f"{file} is neither an image nor a .npy or .npz file") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise StrayFileError(f"cannot read the image {file}: {error}") from None
    assert image is not None
    if has_pages:
        warn(f"{file} has several pages; only the first is read")
    return image, white


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Without Pillow's remarks on odd metadata. The filters belong to the process, so threads take turns."""
    with _filters, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _stated_white(image: Image) -> int | None:
    """None for floats, and for a TIFF's signed or 32-bit integers, whose range says nothing of the picture's."""
    if image.format != "TIFF":
        return None if image.mode == "F" else 65535
    return 2 ** int(np.max(image.getexif().get(_BITS_PER_SAMPLE, 16))) - 1 if image.mode.startswith("I;16") else None


def eight_bit(image: Image, white: int | None, path: object, warn: Warn) -> Image:
    """Pillow's own conversion would clip deeper images instead of scaling them."""
    from PIL.Image import fromarray

    if not image.mode.startswith(("I", "F")):
        return image.convert("RGBA" if image.has_transparency_data else "RGB")
    levels = np.nan_to_num(np.asarray(image, np.float64))
    white = white or _likely_white(levels, image.mode == "F", path, warn)
    return fromarray(np.clip(np.rint(levels * 255 / white), 0, 255).astype(np.uint8))


def _likely_white(levels: Array, is_float: bool, path: object, warn: Warn) -> int:
    low, high = levels.min(), levels.max()
    problem = f"{path} holds levels from {low:.6g} to {high:.6g}, and does not say which is white"
    whites, slack = ((1, 255, 65535), _OVERSHOOT) if is_float else ((255, 65535), 0)
    for white in whites:
        if high <= (1 + slack) * white:
            if low < -slack * white:
                break
            if white != 1:
                warn(f"{problem}; {white} is taken")
            return white
    raise StrayFileError(f"{problem}; save it with 8 or 16 bits, or give an array")
