"""Output types from input types."""

from __future__ import annotations

from dataclasses import replace

from snugnet.ir.ops import Convolution, Op, Opaque, Split, Transpose
from snugnet.ir.types import DType, Quant, Shape, TensorType, shape_text


def output_shapes(op: Op, open_sizes: bool = False) -> list[Shape | None]:
    """The shapes that follow from the inputs'. With `open_sizes`, resizable axes count as unknown."""
    fewest, most = op.arity
    if len(op.inputs) < fewest or (most is not None and len(op.inputs) > most):
        op.fail(f"it cannot take {len(op.inputs)} inputs")
    shapes = [value.type.open_shape if open_sizes else value.shape for value in op.inputs]
    known = [shape for shape in shapes if shape is not None]
    if isinstance(op, Opaque):
        return [None] * len(op.outputs)
    if len(known) < len(shapes) or (isinstance(op, Convolution) and not op.weights.type.is_static):
        return [None] * (len(op.outputs) or (op.count if isinstance(op, Split) else 1))
    return op.infer(known)


def output_types(op: Op, dtype: DType | None = None, quant: Quant | None = None) -> list[TensorType]:
    """Types for new outputs of `op`, as `Graph.emit` describes them."""
    if dtype is None:
        dtype = op.input.dtype
        quant = quant or _carried_quant(op)
    shapes = output_shapes(op)
    resizable = any(value.type.resizable for value in op.inputs)
    open_shapes = output_shapes(op, open_sizes=True) if resizable else shapes
    pairs = zip(shapes, open_shapes, strict=True)
    return op.new_output_types([TensorType(dtype, shape, quant, _open_axes(shape, other)) for shape, other in pairs])


def _carried_quant(op: Op) -> Quant | None:
    quant = op.input.quant
    if quant is not None and quant.axis is not None and isinstance(op, Transpose):
        return replace(quant, axis=op.order.index(quant.axis))
    return quant


def _open_axes(shape: Shape | None, open_shape: Shape | None) -> frozenset[int]:
    if shape is None or open_shape is None:
        return frozenset()
    return frozenset(axis for axis, (size, other) in enumerate(zip(shape, open_shape, strict=True)) if size != other)


def refine_outputs(op: Op) -> bool:
    """Add to the outputs' shapes what inference knows, and say whether that was anything.

    Raises ModelError where a declared shape contradicts the operator.
    """
    inferred = output_shapes(op)
    if len(inferred) != len(op.outputs):
        op.fail(f"it has {len(op.outputs)} outputs, not {len(inferred)}")
    changed = False
    for value, shape in zip(op.outputs, inferred, strict=True):
        declared = value.shape
        if shape is None or shape == declared:
            continue
        if declared is not None:
            pairs = list(zip(declared, shape, strict=False))
            # The size that a file stores for a resizable axis may be a mere placeholder.
            fixed = (pair for axis, pair in enumerate(pairs) if axis not in value.type.resizable)
            clash = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in fixed)
            if clash or len(declared) != len(shape):
                op.fail(f"its output {value.name!r} is declared {shape_text(declared)} but is {shape_text(shape)}")
            shape = tuple(b if isinstance(b, int) or a is None else a for a, b in pairs)
        changed |= shape != declared
        value.type = replace(value.type, shape=shape)
    return changed
