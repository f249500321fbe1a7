"""The caller's arrays: checked against the model, and brought into the form that native code takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from snugnet.errors import InputError
from snugnet.ir import Array, DType, Shape
from snugnet.ir.types import shape_text
from snugnet.plan.image import Sizes, TensorInfo

Arrays = Sequence[Array] | Mapping[str, Array]


def _in_order(given: object, names: list[str], what: str) -> list[object]:
    expected = ", ".join(map(repr, names))
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in names]:
            raise InputError(f"the model has no {what} named {unknown[0]!r}; it has {expected}")
        if missing := [name for name in names if name not in given]:
            raise InputError(f"{what} {missing[0]!r} is missing")
        return [given[name] for name in names]
    if not isinstance(given, list | tuple):
        raise InputError(f"the {what}s must be a list or a dict of arrays, not {type(given).__name__}; try [x]")
    if len(given) != len(names):
        raise InputError(f"the model has {len(names)} {what}{'s' * (len(names) != 1)} ({expected}), not {len(given)}")
    return list(given)


def checked_inputs(given: object, values: Sequence[TensorInfo], shapes: Sequence[Shape | None]) -> list[Array]:
    """Contiguous arrays of the model's dtypes. They are copies only where the given ones are not."""
    arrays: list[Array] = []
    ordered = _in_order(given, [value.name for value in values], "input")
    for array, value, shape in zip(ordered, values, shapes, strict=True):
        if not hasattr(array, "__array__"):
            raise InputError(f"input {value.name!r} must be a NumPy array, not {type(array).__name__}")
        array = np.asarray(array)
        if array.dtype.name != value.dtype.name:
            raise InputError(f"input {value.name!r} must be {value.dtype}, not {array.dtype}")
        if shape is not None and (
            len(shape) != array.ndim
            or any(isinstance(n, int) and n != size for n, size in zip(shape, array.shape, strict=True))
        ):
            raise InputError(f"input {value.name!r} must have shape {shape_text(shape)}, not {shape_text(array.shape)}")
        dtype = np.dtype(value.dtype.name)
        arrays.append(np.require(array, dtype, ("C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY")).view(dtype))
    return arrays


def checked_outputs(given: object, names: list[str], expected: Sequence[tuple[Sizes, DType]]) -> list[Array]:
    arrays: list[Array] = []
    for array, name, (shape, dtype) in zip(_in_order(given, names, "output"), names, expected, strict=True):
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise InputError(f"the array for output {name!r} must be a NumPy array that can be written to")
        if (array.shape, array.dtype.name) != (shape, dtype.name):
            found = f"{array.dtype}{shape_text(array.shape)}"
            raise InputError(f"the array for output {name!r} must be {dtype}{shape_text(shape)}, not {found}")
        if twin := next((n for n, other in zip(names, arrays, strict=False) if np.shares_memory(array, other)), None):
            raise InputError(f"the arrays for outputs {twin!r} and {name!r} overlap")
        arrays.append(array)
    return arrays
