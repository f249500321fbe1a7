"""Writing a TFLite model's loops out, for a runtime or an NPU that cannot run them."""

from __future__ import annotations

from snugnet.errors import UnsupportedError, VerificationError
from snugnet.formats import running_form
from snugnet.formats.read_back import read_back
from snugnet.formats.tflite.recurrent import LAYERS
from snugnet.formats.tflite.variables import stored_form
from snugnet.ir import Model, ops
from snugnet.jobs.verify import verify
from snugnet.passes.constants import FILE_CONSTANT_RULES
from snugnet.passes.engine import apply_rules
from snugnet.passes.inlining import CONTROL_RULES
from snugnet.passes.spelling.tflite import TO_TFLITE
from snugnet.passes.unrolling import unroll_recurrence
from snugnet.wording import counted


def without_loops(model: Model, required: bool) -> tuple[Model, tuple[str, ...]]:
    """Also a note on what was done. Unless `required`, a model whose loops cannot all be unrolled stays as it is."""
    count = sum(op.kind in ("WHILE", "Loop") for op in model.graph)
    if not count:
        return model, ()
    try:
        return _unrolled(model), (f"Unrolled {counted(count, 'loop')}, with the same outputs on random inputs.",)
    except UnsupportedError as error:
        if required:
            raise
        return model, (f"The loops stay: {error}.",)


def _unrolled(model: Model) -> Model:
    if model.format != "tflite":
        raise UnsupportedError("an ONNX loop is unrolled only on its way to TFLite")
    for op in (op for graph in model.graphs() for op in graph if op.kind in LAYERS):
        raise UnsupportedError(f"cannot unroll the loops of a model that also has {op.label}")
    running = running_form(model)
    graph = running.graph
    for value in graph.values():
        value.type = value.type.with_shape(value.shape)
    trace = apply_rules(graph, [*FILE_CONSTANT_RULES, *CONTROL_RULES, unroll_recurrence])
    for op in graph:
        if isinstance(op, ops.Control):
            raise UnsupportedError(f"cannot unroll {op.label}: {'; '.join(trace.reasons(op)) or 'it holds a graph'}")
    TO_TFLITE.run(graph)
    result = read_back(stored_form(running))
    if not (verdict := verify(model, result, runs=2)):
        raise VerificationError(f"the unrolled model differs from the original: {verdict.difference}")
    return result
