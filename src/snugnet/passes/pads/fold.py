"""The rule that removes a Pad.

A Pad goes only if every path from it ends in an operator that absorbs it. Otherwise nothing changes: folding into
some readers would keep both tensors alive, and save no copy.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from snugnet.ir import Op, Value
from snugnet.ir.ops import Dequantize, Identity, Pad, Quantize
from snugnet.passes.engine import Applied, Declined, Editor, Outcome, Rule, rule
from snugnet.passes.pads.absorb import Absorber, Absorption, absorb
from snugnet.passes.pads.border import Border, Obstacle, carry, has_cells, require_one_scale
from snugnet.passes.pads.dialect import Dialect


@dataclass(frozen=True)
class _Passage:
    """An operator between the Pad and those that absorb it. It is made again, on the smaller tensor."""

    op: Op
    changes: dict[str, Any]


def fold_rule(dialect: Dialect) -> Rule[Pad]:
    @rule(Pad)
    def fold_pad(pad: Pad, edit: Editor) -> Outcome:
        try:
            # ONNX states a scale where a tensor is read, so only one side of a pad may have it.
            only_labels = dialect.relabels and None in (pad.input.quant, pad.output.quant)
            if pad.input.quant != pad.output.quant and not only_labels:
                raise Obstacle(f"it changes quantisation from {pad.input.quant} to {pad.output.quant}")
            if not has_cells(pad.widths):
                return _drop(pad, edit, dialect)
            passages, absorptions = _plan(pad, edit, dialect)
        except Obstacle as obstacle:
            return Declined(str(obstacle))
        inside = {pad.output: _relabelled(pad, edit)}
        for passage in passages:
            inside.update(zip(passage.op.outputs, _remake(passage, inside, edit), strict=True))
        for absorption in absorptions:
            absorption.apply(edit, inside[absorption.op.input])
        return Applied("into " + ", ".join(absorption.op.label for absorption in absorptions))

    return fold_pad


def _drop(pad: Pad, edit: Editor, dialect: Dialect) -> Applied:
    note = "it adds no cells"
    if pad.input.quant != pad.output.quant:
        return edit.replace(pad, Identity([pad.input]), note)
    if edit.is_pinned(pad.output) and not edit.can_take_over(pad.output, pad.input) and not dialect.relabels:
        raise Obstacle("it adds no cells, but alone links two of the model's named ends")
    return edit.forward(pad.output, pad.input, note)


def _plan(pad: Pad, edit: Editor, dialect: Dialect) -> tuple[list[_Passage], list[Absorption]]:
    if pad.mode != "constant":
        raise Obstacle(f"it pads in {pad.mode} mode, and convolutions and pools pad only with a constant")
    if min(map(min, pad.widths)) < 0:
        raise Obstacle("it crops, which the padding of a convolution or pool cannot do")
    if 0 in (pad.input.shape or ()):
        raise Obstacle("its input is empty")
    passages, absorptions = [], []
    frontier = [(pad.output, Border(pad.widths, pad.fill))]
    while frontier:
        padded, border = frontier.pop()
        if edit.is_output(padded):
            raise Obstacle(f"the padded tensor {padded.name!r} is an output")
        require_one_scale(padded)
        for reader in padded.uses:
            if not isinstance(reader, Absorber):
                carried, changes = carry(border, padded, reader)
                passages.append(_Passage(reader, changes))
                frontier += [(output, carried) for output in reader.outputs]
            elif padded in reader.inputs[1:]:
                raise Obstacle(f"{reader.label} reads it as weights")
            else:
                absorptions.append(absorb(border, reader, dialect))
    return passages, absorptions


def _relabelled(pad: Pad, edit: Editor) -> Value:
    """The Pad's input, under the scale and zero point that its readers apply."""
    if pad.input.quant == pad.output.quant:
        return pad.input
    view = Identity([pad.input], rounding=pad.rounding)
    return edit.emit(view, pad.input.name, dtype=pad.input.dtype, quant=pad.output.quant)


def _remake(passage: _Passage, inside: dict[Value, Value], edit: Editor) -> list[Value]:
    op, old = passage.op, passage.op.output
    inputs = [inside.get(value, value) for value in op.inputs]
    maker = inputs[0].producer
    if isinstance(op, Quantize) and isinstance(maker, Dequantize) and _is_round_trip(maker, old):
        return [maker.input]
    twin = op.clone(inputs, **passage.changes)
    edit.emit(twin, f"{old.name}_unpadded", dtype=old.dtype, quant=old.quant, before=op)
    return twin.outputs


def _is_round_trip(dequantize: Dequantize, result: Value) -> bool:
    """Whether quantising again gives back the stored values, as it does around a pad in a QDQ graph."""
    stored = dequantize.input
    same = (stored.dtype, stored.quant) == (result.dtype, result.quant) and stored.dtype.itemsize == 1
    return same and dequantize.output.dtype == "float32" and 1e-30 < result.q.scale < 1e30
