"""How far a layer's output may run into an input that nothing reads afterwards.

On one thread, most kernels sweep both tensors from front to back, a strip at a time. The output can then lie over
the input, if it starts so much earlier that no strip is written where this or a later one reads. That distance is
its lead. A lead of 0 is working in place.
"""

from __future__ import annotations

from collections.abc import Iterator

from snugnet.codegen.kernels.convolution import Convolution
from snugnet.codegen.kernels.depthwise import Depthwise
from snugnet.codegen.kernels.elementwise import OPERANDS, Elementwise
from snugnet.codegen.kernels.expansion import ExpandedDepthwise
from snugnet.codegen.kernels.formulas import Copy
from snugnet.codegen.kernels.pointwise import Pointwise
from snugnet.codegen.kernels.pooling import Pool
from snugnet.ir import Value
from snugnet.plan.steps import Step


def leads(step: Step) -> dict[Value, int]:
    """For each tensor that the step's output may overlap, the least bytes from the output's root up to its own."""
    by_name, target = _leads_by_pointer(step), step.pointers["output"]
    found: dict[Value, int] = {}
    barred = {place.buffer for name, place in step.pointers.items() if name not in by_name}
    for name, lead in by_name.items():
        root, offset = step.pointers[name]
        if isinstance(root, Value) and root not in barred:
            found[root] = max(found.get(root, 0), lead + target.offset - offset)
    return found


def _leads_by_pointer(step: Step) -> dict[str, int]:
    """Any other kernel, a subclass included, may visit its tensors in any order."""
    kernel, numbers = step.kernel, step.numbers
    if type(kernel) is Elementwise:
        return {} if isinstance(kernel.formula, Copy) else dict(_elementwise(kernel, step))
    if type(kernel) is Pointwise:
        written = kernel.output_pitch * kernel.gemm.epilogue.output.type.size
        read, strip = kernel.stager.pitch * kernel.stager.source.size, numbers["strip"]
        pixels = numbers["pixels"]
        lead = max(min(first + strip, pixels) * written - first * read for first in range(0, pixels, strip))
        return {"input": lead} | _residual(step, strip * written)
    if numbers.get("depth") != 1 or numbers["output_depth"] != 1:
        return {}
    if type(kernel) is Convolution:
        read, written, rows = kernel.stager.pitch * kernel.stager.source.size, numbers["width_pitch"], numbers["rows"]
        if numbers["batch_pitch"] != numbers["output_height"] * numbers["output_width"] * written:
            return {}
        batch = numbers["strips"] // (numbers["row_strips"] * numbers["column_strips"])
        lead = _rows_lead(step, batch, rows, kernel.window.strides[1], 0, read, written)
        return {"input": lead} | _residual(step, rows * numbers["height_pitch"])
    if type(kernel) is Depthwise or type(kernel) is ExpandedDepthwise:
        if numbers["column_strips"] > 1 or numbers["row_strips"] > 1:
            return {}
        read, stride = kernel.stager.pitch * kernel.stager.source.size, kernel.window.strides[1]
        staged = (kernel.rows - 1) * stride + kernel.window.span(1)
        written = kernel.channels * kernel.epilogue.output.type.size
        return {"input": _rows_lead(step, step.items, kernel.rows, stride, staged, read, written)}
    if type(kernel) is Pool:
        read, written = (kernel.channels * kind.size for kind in (kernel.source, kernel.output.type))
        batch = step.items // numbers["output_height"]
        return {"input": _rows_lead(step, batch, 1, kernel.window.strides[1], 0, read, written)}
    return {}


def _residual(step: Step, strip_bytes: int) -> dict[str, int]:
    return {"second": strip_bytes} if "second" in step.pointers else {}


def _rows_lead(step: Step, batch: int, rows: int, stride: int, staged: int, read: int, written: int) -> int:
    """For strips of output `rows`, whose first `staged` input rows are safe in scratch before any is written.

    `read` and `written` are the bytes from pixel to pixel.
    """
    numbers, lead = step.numbers, 0
    height, output_height = numbers["height"], numbers["output_height"]
    for image in {0, batch - 1}:
        for top in range(0, output_height, rows):
            needed = image * height + min(max(top * stride - numbers["before_height"] + staged, 0), height)
            done = image * output_height + min(top + rows, output_height)
            lead = max(lead, done * numbers["output_width"] * written - needed * numbers["width"] * read)
    return lead


def _elementwise(kernel: Elementwise, step: Step) -> Iterator[tuple[str, int]]:
    """An operand that has the output's strides is read just before the same cell is written."""
    numbers, result = step.numbers, len(kernel.operands)
    for number, (name, kind) in enumerate(zip(OPERANDS, kernel.operands, strict=False)):
        alike = all(numbers[f"stride{n}_{number}"] == numbers[f"stride{n}_{result}"] for n in range(kernel.axes))
        if alike and kind.size >= kernel.formula.result.size and not kernel.broadcast[number]:
            yield name, 0
