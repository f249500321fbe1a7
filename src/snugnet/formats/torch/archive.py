"""The zip container of PyTorch's files, and the raw tensors in it."""

from __future__ import annotations

import contextlib
import io
import math
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from snugnet.errors import ModelError, UnsupportedError
from snugnet.ir import Array, DType, limits

# By c10::ScalarType. 12 to 14 are the quantised types.
_DTYPES = {
    0: "u1",
    1: "i1",
    2: "i2",
    3: "i4",
    4: "i8",
    5: "f2",
    6: "f4",
    7: "f8",
    11: "?",
    12: "i1",
    13: "u1",
    14: "i4",
    27: "u2",
}
_BFLOAT16 = 15
_SIGNS_OF_DAMAGE = (
    ArithmeticError, AttributeError, EOFError, LookupError, MemoryError, RuntimeError, SyntaxError, TypeError,
    ValueError, pickle.UnpicklingError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


@contextlib.contextmanager
def damage_as_error() -> Iterator[None]:
    """These files are untyped JSON, pickles and source text, so damage shows as any of Python's own errors."""
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        cause = " ".join(str(error).split())[:200]
        raise ModelError(f"the PyTorch file is damaged: {type(error).__name__}: {cause}") from error


def dtype_of(scalar_type: int) -> DType:
    if scalar_type not in _DTYPES:
        name = "bfloat16" if scalar_type == _BFLOAT16 else f"PyTorch's scalar type {scalar_type}"
        raise UnsupportedError(f"tensors of {name} are not supported: call .float() on the network")
    return np.dtype(_DTYPES[scalar_type])


class Archive:
    """Members are named without the one folder that holds them all."""

    def __init__(self, data: bytes) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        self._members = {member.filename.partition("/")[2]: member for member in self._zip.infolist()}
        self._spare_bytes = limits.MAX_FILE_BYTES
        if sum(member.file_size for member in self._members.values()) > limits.MAX_FILE_BYTES:
            raise ModelError(f"the archive unpacks to more than the limit of {limits.MAX_FILE_BYTES >> 30} GiB")
        if "byteorder" in self and self.read("byteorder") != b"little":
            raise UnsupportedError("the PyTorch file was written on a big-endian machine")

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def read(self, name: str) -> bytes:
        if name not in self:
            raise ModelError(f"the PyTorch file lacks its member {name!r}")
        return self._zip.read(self._members[name])

    def tensor(self, name: str, dtype: DType, offset: int, sizes: Sequence[int], strides: Sequence[int]) -> Array:
        """The strided view of a member, as a contiguous array. Offset and strides count elements."""
        if len(sizes) != len(strides) or min((offset, *sizes, *strides)) < 0:
            raise ModelError(f"the tensor in {name!r} has sizes {list(sizes)} and strides {list(strides)}")
        self._spare_bytes -= math.prod(sizes) * dtype.itemsize
        if self._spare_bytes < 0:
            raise ModelError(f"the file's tensors exceed the limit of {limits.MAX_FILE_BYTES >> 30} GiB")
        if 0 in sizes:
            return np.zeros(sizes, dtype)
        storage = self.read(name)
        last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        if (last + 1) * dtype.itemsize > len(storage):
            raise ModelError(f"the tensor in {name!r} is cut short: {len(storage)} bytes for sizes {list(sizes)}")
        view = np.ndarray(sizes, dtype, storage, offset * dtype.itemsize, [n * dtype.itemsize for n in strides])
        return np.asarray(view, order="C")
