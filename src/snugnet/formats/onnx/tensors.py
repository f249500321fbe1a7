"""ONNX's tensors and tensor types, as arrays and as the IR's types."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto, TensorShapeProto, TypeProto, helper, numpy_helper

from snugnet.errors import ModelError
from snugnet.formats.onnx import protos
from snugnet.formats.onnx.payloads import Payloads
from snugnet.ir import Array, Dim, DType, TensorType, Value
from snugnet.ir.validation import check_tensor

OBJECT = np.dtype(object)
UNKNOWN = TensorType(OBJECT, None)
PLAIN_DTYPES = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]))
"""The element types that the IR computes with."""
NIBBLES = {
    np.dtype(helper.tensor_dtype_to_np_dtype(code)): np.dtype(plain)
    for code, plain in ((TensorProto.INT4, "i1"), (TensorProto.UINT4, "u1"))
}
"""The types of 4-bit weights, and those in which the IR holds them."""

_LITERAL_DTYPES = {
    "value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64,
    "value_string": object, "value_strings": object,
}  # fmt: skip


@cache
def dtype_of(code: int) -> DType:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        return OBJECT


def type_of(proto: TypeProto) -> TensorType:
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return TensorType(dtype_of(tensor.elem_type), None)
    return TensorType(dtype_of(tensor.elem_type), tuple(map(_size_of, tensor.shape.dim)))


def _size_of(dim: TensorShapeProto.Dimension) -> Dim:
    """Exporters have several ways to say that a size is open, none of which makes two sizes equal."""
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "None", "-1") else protos.text(dim.dim_param)


def type_proto(type: TensorType) -> TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(type.dtype), type.open_shape)


def array_of(tensor: TensorProto, name: str, payloads: Payloads) -> Array:
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    if dtype == OBJECT and tensor.data_type != TensorProto.STRING:
        raise ModelError(f"tensor {name!r} has the unknown element type {tensor.data_type}")
    check_tensor(Value(name, TensorType(dtype, shape)))
    payload = payloads.get(tensor.raw_data)
    try:
        if payload is not None and dtype in PLAIN_DTYPES:
            # One array serves as both, so that a pickle holds it once.
            array = payload.array = payload.array.reshape(-1).view(dtype).reshape(shape)
        elif payload is not None:
            whole = TensorProto(data_type=tensor.data_type, dims=shape, raw_data=bytes(payload.content))
            array = numpy_helper.to_array(whole)
        elif tensor.data_type == TensorProto.STRING:
            array = np.array(list(tensor.string_data), object).reshape(shape)
        else:
            array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, IndexError, OverflowError):
        raise ModelError(f"tensor {name!r} does not hold the data that {TensorType(dtype, shape)} needs") from None
    array.flags.writeable = False
    return array


def dense_array_of(sparse: SparseTensorProto, name: str, payloads: Payloads) -> Array:
    values, indices = array_of(sparse.values, name, payloads), array_of(sparse.indices, name, payloads)
    shape = tuple(sparse.dims)
    check_tensor(Value(name, TensorType(values.dtype, shape)))
    dense = np.zeros(math.prod(shape), values.dtype)
    try:
        cells = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        if cells.shape != values.shape or cells.dtype != np.int64 or (cells < 0).any():
            raise IndexError
        dense[cells] = values
    except (ValueError, TypeError, IndexError):
        raise ModelError(f"the indices of the sparse tensor {name!r} do not suit its values and shape") from None
    return dense.reshape(shape)


def constant_of(attributes: Sequence[AttributeProto], name: str, payloads: Payloads) -> Array:
    """What a Constant node with these attributes holds."""
    if len(attributes) == 1:
        attribute = attributes[0]
        if attribute.name == "value" and attribute.HasField("t"):
            return array_of(attribute.t, name, payloads)
        if attribute.name == "sparse_value" and attribute.HasField("sparse_tensor"):
            return dense_array_of(attribute.sparse_tensor, name, payloads)
        kind = attribute.name.removeprefix("value_").upper() if attribute.name in _LITERAL_DTYPES else None
        if kind is not None and attribute.type == getattr(AttributeProto, kind):
            return np.array(helper.get_attribute_value(attribute), _LITERAL_DTYPES[attribute.name])
    raise ModelError(f"Constant {name!r}: it needs exactly one value, of the type that the attribute's name says")
