"""A tensor's table and bytes: those it was read from while they still hold, or else new ones."""

from __future__ import annotations

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.entry import INT32_MAX
from snugnet.formats.tflite.packing import pack_int4
from snugnet.formats.tflite.records import OperatorRecord, TensorRecord
from snugnet.formats.tflite.tables import Table, new_table
from snugnet.formats.tflite.vocabulary import INT4, TYPE_CODES
from snugnet.ir import Array, Quant, Value, ops


def record_of(value: Value) -> TensorRecord | None:
    return value.source if isinstance(value.source, TensorRecord) else None


def stays_packed(value: Value) -> bool:
    """Whether a sparse or 4-bit constant is as it was read, and all that reads it now can read it in that form."""
    record = record_of(value)
    if record is None or record.packing is None or value.data is not record.packing.unpacked:
        return False
    readers = (op.source for op in value.uses)
    return value.dtype.kind == "O" or all(
        isinstance(op, OperatorRecord) and op.name in record.readers for op in readers
    )


def write_tensor(value: Value, default: Array | None) -> tuple[Table, Array | None]:
    """The table, whose buffer is not yet set, and the data."""
    record = record_of(value)
    table = dict(record.table) if record else new_table("Tensor")
    if record is None or value.name != record.name:
        table["name"] = value.name.encode(errors="replace")
    data = default if value.data is None else value.data
    if record is None or value.type != record.type or (data is not None and value.shape != (table["shape"] or ())):
        table |= _shape_fields(value)
        if record is None or value.dtype != record.type.dtype:
            table["type"] = _type_code(value)
        if record is None or value.quant != record.type.quant:
            table["quantization"] = value.quant and _quantization(value.quant)

    if record is not None and record.is_state:
        return table, None
    if record is not None and record.packing is not None:
        if stays_packed(value):
            return table, record.packing.stored
        table |= {"sparsity": None, "type": _type_code(value)}
    if data is not None and value.quant is not None and value.quant.bits == 4 and _may_be_packed(value):
        return table | {"type": INT4}, pack_int4(data)
    return table, data


def _may_be_packed(value: Value) -> bool:
    """TFLite Micro unpacks only beside int8 activations, and for a fully connected layer only with one scale."""
    fits = value.dtype == np.int8 and np.all((value.array >= -8) & (value.array <= 7)) and not any(value.q.zero_points)
    kinds = (ops.Conv, ops.FullyConnected) if value.q.per_tensor else (ops.Conv,)
    takers = [op for op in value.uses if isinstance(op, kinds) and op.inputs[1] is value and op.input.dtype == np.int8]
    return bool(fits) and 0 < len(takers) == len(value.uses)


def _type_code(value: Value) -> int:
    if value.dtype not in TYPE_CODES:
        raise UnsupportedError(f"cannot write tensor {value.name!r} to a .tflite file: TFLite has no such type")
    return TYPE_CODES[value.dtype]


def _shape_fields(value: Value) -> Table:
    sizes = tuple(size if isinstance(size, int) else 1 for size in value.shape or ())
    if max(sizes, default=0) > INT32_MAX:
        raise UnsupportedError(f"cannot write tensor {value.name!r} to a .tflite file: a size does not fit 32 bits")
    signature = tuple(size if isinstance(size, int) else -1 for size in value.type.open_shape or ())
    return {
        "shape": sizes,
        "shape_signature": signature if -1 in signature else None,
        "has_rank": value.shape is not None,
    }


def _quantization(quant: Quant) -> Table:
    return {"scale": quant.scales, "zero_point": quant.zero_points, "quantized_dimension": quant.axis or 0}
