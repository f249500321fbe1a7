"""A file's tensors as values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats.tflite.packing import densify, unpack_int4
from snugnet.formats.tflite.records import Packing, TensorRecord
from snugnet.formats.tflite.schema import UNIONS
from snugnet.formats.tflite.tables import Table
from snugnet.formats.tflite.vocabulary import DTYPES, INT4
from snugnet.ir import Array, DType, Quant, TensorType, Value
from snugnet.ir.validation import check_tensor

_OBJECT = np.dtype(object)
_SELF_CONTAINED_DETAILS = (0, UNIONS["QuantizationDetails"].index("CustomQuantization"))


def text(string: bytes | None) -> str:
    return (string or b"").decode(errors="replace")


def unique_names(tables: Sequence[Table]) -> list[str]:
    """Each tensor's name, with its index where the file repeats or omits one."""
    given = [text(table["name"]) for table in tables]
    taken, seen = set(given), {""}
    for index, name in enumerate(given):
        if name in seen:
            name = f"{name or 'tensor'}_{index}"
            while name in taken:
                name += "_"
            given[index] = name
            taken.add(name)
        seen.add(name)
    return given


def read_tensor(index: int, name: str, table: Table, stored: Array | None) -> tuple[Value, TensorRecord]:
    if table["external_buffer"]:
        raise UnsupportedError(f"tensor {name!r} has its data in another file, which snugnet does not read")
    shape: tuple[int, ...] = table["shape"] or ()
    is_int4 = table["type"] == INT4 and stored is not None and table["sparsity"] is None
    dtype = np.dtype(np.int8) if is_int4 else DTYPES.get(table["type"], _OBJECT)
    signature = table["shape_signature"] or ()
    resizable = frozenset(axis for axis, size in enumerate(signature[: len(shape)]) if size < 0)
    value = Value(name, TensorType(dtype, shape, None, resizable if stored is None else frozenset()))
    check_tensor(value)
    if quant := _quant(name, table["quantization"], dtype, shape):
        value.type = replace(value.type, quant=replace(quant, bits=4) if is_int4 else quant)
    record = value.source = TensorRecord(index, table, name, value.type)
    if stored is None:
        return value, record

    count = math.prod(shape)
    if dtype == _OBJECT:
        value.data = np.broadcast_to(np.array(None), shape)
    elif table["sparsity"] is not None:
        value.data = densify(name, stored, dtype, shape, table["sparsity"])
    elif is_int4:
        value.data = unpack_int4(_leading(value, stored, (count + 1) // 2), count).reshape(shape)
    else:
        value.data = _leading(value, stored, count * dtype.itemsize).view(dtype).reshape(shape)
        return value, record
    record.packing = Packing(stored, value.data)
    return value, record


def _leading(value: Value, stored: Array, length: int) -> Array:
    """The bytes that the tensor needs. Some writers round a buffer's length up to its alignment."""
    if not length <= len(stored) < length + 16:
        raise ModelError(f"tensor {value.name!r} of {value.type} needs {length:,} bytes but has {len(stored):,}")
    return stored[:length]


def _quant(name: str, table: Table | None, dtype: DType, shape: tuple[int, ...]) -> Quant | None:
    if table is None:
        return None
    if table["details_type"] not in _SELF_CONTAINED_DETAILS:
        raise UnsupportedError(f"tensor {name!r} is quantised by blocks, which snugnet does not read")
    scales, zero_points = table["scale"], table["zero_point"] or (0,)
    # Old converters give floats and indices a scale that means nothing.
    if not scales or dtype.kind not in "iu" or (dtype.itemsize > 2 and scales == (0.0,)):
        return None
    if len(scales) == 1:
        return Quant(scales, zero_points[:1])
    # They also give a bias the quantised axis of its weights.
    axis = 0 if len(shape) == 1 else table["quantized_dimension"]
    return Quant(scales, zero_points * len(scales) if len(zero_points) == 1 else zero_points, axis)
