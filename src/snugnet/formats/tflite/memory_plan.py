"""Where a compiler has put each tensor in TFLite Micro's arena."""

from __future__ import annotations

from snugnet.formats.tflite.records import ModelRecord, SubgraphRecord, TensorRecord
from snugnet.formats.tflite.vocabulary import MEMORY_PLAN
from snugnet.ir import Graph, Model, Value

_HEADER_WORDS = 3


def planned_offsets(model: Model, graph: Graph) -> dict[Value, int]:
    """Of the tensors of one of the file's graphs that its offline plan places."""
    record = model.source
    if not isinstance(record, ModelRecord):
        return {}
    plans = (
        record.buffers[entry["buffer"]] for entry in record.table["metadata"] or () if entry["name"] == MEMORY_PLAN
    )
    if (stored := next(plans, None)) is None:
        return {}
    graphs = [model.graph, *model.others]
    earlier = (each.source for each in graphs[: graphs.index(graph)])
    first = _HEADER_WORDS + sum(each.tensor_count for each in earlier if isinstance(each, SubgraphRecord))
    words = stored[: stored.size // 4 * 4].view("<i4")[first:].tolist()
    indices = {value: value.source.index for value in graph.values() if isinstance(value.source, TensorRecord)}
    return {value: words[index] for value, index in indices.items() if index < len(words) and words[index] >= 0}
