"""The steps of TFLite Micro's integer LSTM and of its SVDF."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array, has_scale
from snugnet.ir.ops import LstmCell, TimeFilter
from snugnet.ir.ops.cells import GATE_SCALE
from snugnet.reference.approximations import sigmoid16, tanh16
from snugnet.reference.fixed_point import Multiplier, quantize_multiplier, scale_double, wrap32
from snugnet.reference.quantization import centered, from_steps
from snugnet.reference.semantics import computes

_INT16 = -32768, 32767


def cell_multipliers(op: LstmCell) -> dict[str, Multiplier]:
    """For the products with the forget, the input and the output gate."""
    scales = {"forget": 2.0**15, "input": 2**30 * op.inputs[2].q.scale, "output": 2**30 * op.output.q.scale}
    return {name: quantize_multiplier(1 / scale) for name, scale in scales.items()}


def cell_bounds(op: LstmCell) -> tuple[int, int]:
    if not op.clip > 0:
        return _INT16
    bound = int(min(op.clip / op.inputs[2].q.scale, _INT16[1]))
    return -bound, bound


@computes(LstmCell)
def lstm_cell(op: LstmCell, given: Array, own: Array, cell: Array) -> list[Array]:
    multipliers = cell_multipliers(op)
    entering, forgetting, fresh, leaving = np.split(np.clip(given.astype(np.int64) + own, *_INT16), 4, axis=1)

    def gated(name: str, gate: Array, values: Array) -> Array:
        return scale_double(sigmoid16(gate, GATE_SCALE) * values, multipliers[name])

    kept, added = gated("forget", forgetting, cell), gated("input", entering, tanh16(fresh, GATE_SCALE))
    cell = np.clip(np.clip(kept, *_INT16) + np.clip(added, *_INT16), *cell_bounds(op))
    return [from_steps(op, gated("output", leaving, tanh16(cell, 2.0**op.cell_power))), cell]


def filter_multiplier(op: TimeFilter) -> Multiplier:
    memory, weights, output = (np.float32(value.q.scale) for value in (op.inputs[3], op.inputs[1], op.output))
    return quantize_multiplier(memory * weights / output)


@computes(TimeFilter)
def time_filter(op: TimeFilter, new: Array, weights: Array, bias: Array, memory: Array) -> list[Array]:
    stored, batch = op.inputs[3], len(new)
    latest = new + np.array(stored.real_zero, new.dtype)
    cells = np.concatenate([memory.reshape(batch, *weights.shape)[..., 1:], latest[..., None]], axis=2)
    products = (centered(stored, cells) if has_scale(stored) else cells) * weights
    sums = products.reshape(batch, bias.size, -1).sum(2) + bias.reshape(-1)
    result = from_steps(op, scale_double(wrap32(sums), filter_multiplier(op))) if has_scale(stored) else sums
    return [result, cells.reshape(memory.shape)]
