"""Rules that do now what need not wait for a run: constant operators, known sizes and computed attributes.

`CONSTANT_RULES` folds all that it can, the dequantisation of weights included, and inlines. `FILE_CONSTANT_RULES`
leaves weights as they are stored, so it suits a graph that is written back, or whose QDQ patterns are still there.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.ir import Op, Value
from snugnet.ir.inference import refine_outputs
from snugnet.ir.ops import Cast, Deferred, Dequantize, Identity, Quantize, Reshape, ShapeOf
from snugnet.ir.types import element_count
from snugnet.ir.validation import check_tensor
from snugnet.passes.engine import Applied, Declined, Editor, Outcome, Rule, rule
from snugnet.passes.inlining import INLINING_RULES
from snugnet.passes.scatters import splice_scatter
from snugnet.passes.sizes import Size, cells_of, holds_sizes, remaining_size, sizes_of
from snugnet.passes.spectra import spell_spectrum

_OPERATOR_BYTES = 64
"""About the least that a file spends on an operator and its output."""


@rule(Op)
def refine_shapes(op: Op, edit: Editor) -> Outcome:
    """Carry downstream the sizes that a bound operator has made known."""
    if all(value.type.is_static for value in op.outputs) or any(value.type.resizable for value in op.inputs):
        return None
    if not refine_outputs(op):
        return None
    edit.revisit([op, *(reader for value in op.outputs for reader in value.uses)])
    return Applied()


@rule(Op)
def fold_constant(op: Op, edit: Editor) -> Outcome:
    """Compute an operator whose inputs are all constants."""
    return _fold(op, edit) if _is_constant(op) else None


@rule(Op)
def fold_small_constant(op: Op, edit: Editor) -> Outcome:
    """Like `fold_constant`, unless the file would grow or lose the form in which it stores its weights."""
    if not _is_constant(op) or any(map(edit.is_output, op.outputs)):
        return None
    if isinstance(op, Quantize | Dequantize):
        return _fold(op, edit) if _is_attribute(op.output) else None
    if isinstance(op, Identity) and not holds_sizes(op.input):
        return None  # It expands sparse weights, or gives them their scales.
    freed = sum(value.array.nbytes for value in set(op.inputs) if edit.only_reader(value))
    needed = [value.type.nbytes for value in op.outputs]
    if all(map(holds_sizes, op.outputs)) or (
        None not in needed and sum(filter(None, needed)) <= freed + _OPERATOR_BYTES
    ):
        return _fold(op, edit)
    return None


def _is_attribute(value: Value) -> bool:
    """Whether a tensor only sets its readers' attributes, as the value of a pad does, which quantisers quantise."""
    return all(
        _is_attribute(op.output)
        if isinstance(op, Dequantize)
        else isinstance(op, Deferred) and op.inputs.index(value) in op.needs
        for op in value.uses
    )


def _is_constant(op: Op) -> bool:
    return all(value.data is not None for value in op.inputs) and not op.has_effects and not isinstance(op, Deferred)


def _fold(op: Op, edit: Editor) -> Outcome:
    from snugnet.reference import evaluate_op, refusal

    if problem := refusal(op):
        return Declined(f"{op.label} is constant, but cannot be computed: {problem}")
    return edit.make_constants(op, evaluate_op(op, [value.array for value in op.inputs]))


@rule(Op)
def fold_known_sizes(op: Op, edit: Editor) -> Outcome:
    """Make a constant of a known shape, or of the known sizes that are picked from a partly open one."""
    if not isinstance(op, ShapeOf) and not op.moves_data:
        return None
    if _is_constant(op) and not isinstance(op, ShapeOf):
        return None
    if not all(holds_sizes(value) and not edit.is_output(value) for value in op.outputs):
        return None
    found = [cells_of(value) for value in op.outputs]
    if not all(isinstance(cell, int) for cells in found for cell in cells):
        return None
    pairs = zip(op.outputs, found, strict=True)
    return edit.make_constants(op, [np.array(cells, value.dtype).reshape(value.sizes) for value, cells in pairs])


@rule(Deferred)
def bind_operands(op: Deferred, edit: Editor) -> Outcome:
    """Turn operands that have become constants into attributes."""
    if any(op.inputs[index].data is None for index in op.needs) or any(value.shape is None for value in op.inputs):
        return None
    try:
        bound = op.bind(op.inputs)
    except UnsupportedError as error:
        return Declined(str(error))
    applied = edit.replace(op, bound)
    bound.check_operands()
    for value in bound.outputs:
        check_tensor(value)
    return applied


@rule(Deferred)
def bind_reshape(op: Deferred, edit: Editor) -> Outcome:
    """Give a fixed target to a reshape whose target is computed from open sizes, such as the batch's."""
    if op.type_name.lower() != "reshape" or len(op.inputs) != 2 or not holds_sizes(op.inputs[1]):
        return None
    given, target = sizes_of(op.input), cells_of(op.inputs[1])
    if given is None or op.inputs[1].data is not None:
        return None
    if -1 in target and (rest := remaining_size(given, target)):
        target = [rest if size == -1 else size for size in target]
    if bound := _fixed_reshape(op, target):
        return edit.replace(op, bound)
    copying = [0 if not isinstance(size, int) and [size] == given[n : n + 1] else size for n, size in enumerate(target)]
    if (bound := _fixed_reshape(op, copying)) and bound.copy_zeros:
        return edit.replace(op, bound)
    return Declined(f"{op.label} has more than one size that is known only at run time")


def _fixed_reshape(op: Deferred, target: list[Size]) -> Reshape | None:
    sizes = [size if isinstance(size, int) else -1 for size in target]
    if sizes.count(-1) > 1:
        return None
    bound = op.bind([op.input, Value.constant(op.inputs[1].name, np.array(sizes, op.inputs[1].dtype))])
    return bound if isinstance(bound, Reshape) and (bound.copy_zeros or 0 not in sizes) else None


@rule(Identity, Cast, Reshape)
def drop_identity(op: Op, edit: Editor) -> Outcome:
    """Remove an operator whose output is its input."""
    old, new = op.output, op.input
    if (old.dtype, old.quant) != (new.dtype, new.quant) or new.data is not None:
        return None
    if isinstance(op, Reshape):
        shape = new.type.open_shape
        if element_count(shape) is None or shape != old.type.open_shape:
            return None
    if edit.is_pinned(old) and not edit.can_take_over(old, new):
        return None
    return edit.forward(old, new)


_SHAPE_RULES: list[Rule[Any]] = [bind_operands, bind_reshape, refine_shapes, fold_known_sizes, drop_identity]
CONSTANT_RULES: list[Rule[Any]] = [*_SHAPE_RULES, *INLINING_RULES, fold_constant, splice_scatter, spell_spectrum]
FILE_CONSTANT_RULES: list[Rule[Any]] = [*_SHAPE_RULES, fold_small_constant]
