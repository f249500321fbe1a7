"""NumPy's files, read without pickles, and arrays checked against a model's input."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from snugnet import files
from snugnet.errors import InputError
from snugnet.ir import Array, Value
from snugnet.ir.types import Dim, Shape, shape_text

_NPY, _ZIP, _EMPTY_ZIP = b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"
_DAMAGE = (ValueError, TypeError, EOFError, OSError, OverflowError, RuntimeError, SyntaxError, TokenError)


class StrayFileError(InputError):
    """A file is neither NumPy's nor an image that can be read. In a folder it is skipped."""


def is_array_file(path: Path) -> bool:
    """By content, whatever the name."""
    try:
        with path.open("rb") as stream:
            return stream.read(len(_NPY)).startswith((_NPY, _ZIP, _EMPTY_ZIP))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """A .npy file's array, mapped so that it may exceed memory, or a .npz file's arrays by name."""
    files.note_read(path)
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content:
            arrays = dict(content) if all(name.endswith(".npy") for name in content.zip.namelist()) else {}
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        if "object" in str(error).lower():
            raise InputError(f"{path} holds pickled Python objects, which snugnet does not load") from None
        raise InputError(f"{path} is a damaged NumPy file: {error}") from None
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise StrayFileError(f"{path} is a zip archive, but not one of NumPy arrays")
    return arrays


def check_array_file_name(path: Path, count: int) -> None:
    suffix = path.suffix.lower()
    if suffix != ".npz" and (suffix != ".npy" or count != 1):
        wanted = ".npy or .npz" if count == 1 else f".npz, to hold {count} arrays"
        raise InputError(f"the name of {path} must end in {wanted}")


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """One array as .npy, or any number by name as .npz."""
    check_array_file_name(path, len(arrays))
    with files.atomic_writer(path) as stream:
        if path.suffix.lower() == ".npy":
            np.save(stream, next(iter(arrays.values())), allow_pickle=False)
            return
        # np.savez takes names as keywords, and a tensor may be called "file".
        with zipfile.ZipFile(stream, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def fits(shape: tuple[int, ...], value: Value) -> bool:
    wanted = value.type.open_shape
    if wanted is None:
        return True
    pairs = zip(wanted, shape, strict=True)
    return len(wanted) == len(shape) and all(size == given or not isinstance(size, int) for size, given in pairs)


def long_sizes(shape: Shape) -> list[Dim]:
    """The sizes other than 1, without an open batch."""
    return [size for axis, size in enumerate(shape) if size != 1 and (axis or isinstance(size, int))]


def as_input(array: Array, value: Value, origin: str) -> Array:
    """The array as `value` needs it. A missing or spare batch axis, byte order and a float's width are put right."""
    same_numbers = array.dtype.newbyteorder("=") == value.dtype or array.dtype.kind == value.dtype.kind == "f"
    if not same_numbers:
        hint = ""
        if array.dtype.kind == "f" and value.quant is not None and value.quant.per_tensor:
            hint = f"; quantise it with scale {value.quant.scale:.7g} and zero point {value.quant.zero_point}"
        raise InputError(f"{origin} holds {array.dtype}, but input {value.name!r} takes {value.dtype}{hint}")
    for candidate in (array, array[np.newaxis], array[0, ...] if array.shape[:1] == (1,) else array):
        if fits(candidate.shape, value):
            return np.asarray(candidate, value.dtype, order="C")
    wanted = shape_text(value.type.open_shape)
    raise InputError(f"{origin} has shape {shape_text(array.shape)}, but input {value.name!r} takes {wanted}")
