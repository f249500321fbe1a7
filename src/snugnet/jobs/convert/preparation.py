"""What a model must lose before it is calibrated or written in another format."""

from __future__ import annotations

from snugnet.formats import running_form, without_calls
from snugnet.ir import Array, Format, Graph, Model
from snugnet.ir.state import expose_state
from snugnet.jobs.convert.sizes import InputShapes, fix_sizes
from snugnet.jobs.convert.stages import refuse_opaque
from snugnet.passes.dynamic import quantises_as_it_runs, use_float_layers
from snugnet.passes.inlining import may_be_inlined
from snugnet.passes.pipelines import INLINED
from snugnet.passes.spelling.tflite import use_float32

_WAS_DYNAMIC = (
    "layers that quantised their input as they ran now have float weights and do not; 'snugnet quantize' makes full "
    "integers"
)


def prepared(
    model: Model, format: Format, input_shape: InputShapes | None, *, calibrates: bool, changes_opset: bool
) -> tuple[Model, list[str]]:
    """Also why layers became float. The model is a copy if it is to change its format."""
    crosses = format != model.format
    if crosses or calibrates or changes_opset:
        model = running_form(model) if crosses else without_calls(model)
    is_dynamic = any(quantises_as_it_runs(op) for graph in model.graphs() for op in graph)
    if is_dynamic and (crosses or calibrates):
        model = model.copy()
        use_float_layers(model.graph, embeddings=calibrates)
    if crosses:
        refuse_opaque(op for op in model.graph if not may_be_inlined(op))
    if input_shape is not None or crosses:
        model = model.copy()
        model.graph.freeze_defaults()
        fix_sizes(model.graph, input_shape, required=crosses and format == "tflite")
    if crosses and format == "tflite":
        use_float32(model.graph)
    if crosses and any(may_be_inlined(op) or op.subgraphs for op in model.graph):
        INLINED.run(model.graph)
        refuse_opaque(model.graph)
    return model, [_WAS_DYNAMIC] if is_dynamic and crosses and not calibrates else []


def make_portable(graph: Graph) -> list[Array]:
    """Only TFLite has variables, and tensors with the same name or with none. Gives the variables' first values."""
    first_states = list(expose_state(graph).values())
    taken = {""}
    # Inputs and outputs are the last to lose their names.
    for value in dict.fromkeys((*graph.inputs, *graph.outputs, *graph.values())):
        if value.name in taken:
            value.name = graph.fresh_name(value.name or "tensor")
        taken.add(value.name)
    return first_states
