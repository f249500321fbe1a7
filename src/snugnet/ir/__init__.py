"""The graph that readers make, passes rewrite and writers save."""

from snugnet.ir import ops
from snugnet.ir.graph import Format, Graph, Model
from snugnet.ir.ops import Op
from snugnet.ir.types import Array, Dim, DType, Pads, Quant, Shape, TensorType
from snugnet.ir.validation import validate
from snugnet.ir.value import Value, has_scale, is_quantized

__all__ = [
    "Array",
    "DType",
    "Dim",
    "Format",
    "Graph",
    "Model",
    "Op",
    "Pads",
    "Quant",
    "Shape",
    "TensorType",
    "Value",
    "has_scale",
    "is_quantized",
    "ops",
    "validate",
]
