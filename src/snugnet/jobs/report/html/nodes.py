"""The page's nodes: the inputs, then the operators, then the outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from snugnet.exporter.costs import LayerCost
from snugnet.ir import Graph, Op, Value
from snugnet.ir.memory import activation_bytes, lifetimes
from snugnet.ir.ops import Opaque, Windowed
from snugnet.ir.text.printer import stated_attributes
from snugnet.ir.types import shape_text
from snugnet.jobs.report.findings import Findings, PadReport
from snugnet.runtime import LayerTime

Entry = dict[str, Any]


def graph_nodes(report: Findings, layers: Sequence[LayerTime]) -> tuple[list[Entry], list[Entry]]:
    """The nodes, and the tensors that are alive at the peak. A tensor's "node" is the one that makes it."""
    graph = report.subject.model.graph
    makers = {value: index for index, value in enumerate(graph.inputs)}
    makers |= {value: index for index, op in enumerate(graph, len(graph.inputs)) for value in op.outputs}

    def tensor(value: Value) -> Entry:
        entry = {
            "name": value.name,
            "type": f"{value.dtype}{shape_text(value.shape)}",
            "quant": value.quant and str(value.quant),
            "bytes": activation_bytes(value),
        }
        return entry | ({"node": makers[value]} if value in makers else {})

    def node(kind: str, name: str, inputs: Sequence[Value], outputs: Sequence[Value]) -> Entry:
        return {
            "kind": kind,
            "title": kind,
            "name": name,
            "shape": _shape(outputs or inputs),
            "tone": "end",
            "remarks": [],
            "inputs": list(map(tensor, inputs)),
            "outputs": [{key: item for key, item in tensor(value).items() if key != "node"} for value in outputs],
        }

    pads = {pad.name: pad for pad in report.pads}
    has_npu = report.subject.target.has_npu
    operators = {}
    for op, found in zip(graph, report.operators, strict=True):
        pad = pads.get(op.output.name) if op.outputs else None
        reasons = [found.reason] * has_npu + ([_fate(pad)] if pad else [])
        operators[op] = node(found.type, found.name, op.inputs, op.outputs) | {
            "step": found.index,
            "title": _title(op),
            "tone": found.placement if has_npu else "plain",
            "place": found.placement.upper() + ("" if found.subgraph is None else f" {found.subgraph}"),
            "reason": "; ".join(reasons),
            "remarks": reasons,
            "isPad": pad is not None,
            "macs": found.macs,
            "live": found.live_bytes,
            "cycles": found.cycles,
            "seconds": 0.0,
            "attributes": {} if isinstance(op, Opaque) else stated_attributes(op),
        }
    _add_times(graph, operators, layers)
    if report.firmware:
        _add_costs(graph, operators, report.firmware.layers)
    nodes = [
        *(node("input", value.name, [], [value]) for value in graph.inputs),
        *operators.values(),
        *(node("output", value.name, [value], []) for value in graph.outputs),
    ]
    activations = list(lifetimes(graph))
    return nodes, [tensor(activations[index]) for index in report.peak_tensors]


def _shape(values: Sequence[Value]) -> str:
    if not values or values[0].shape is None:
        return ""
    return "×".join("?" if size is None else str(size) for size in values[0].shape) or "scalar"


def _title(op: Op) -> str:
    """The kind, with a window's size and stride: "conv 3×3 /2"."""
    if not isinstance(op, Windowed) or not all(value.type.is_static for value in op.inputs[1:2]):
        return op.kind
    strides = op.strides[:1] if len(set(op.strides)) == 1 else op.strides
    stride = "" if strides == (1,) else f" /{'×'.join(map(str, strides))}"
    return f"{op.kind.replace('depthwise_conv', 'depthwise')} {'×'.join(map(str, op.kernel))}{stride}"


def _fate(pad: PadReport) -> str:
    if pad.folds:
        return "optimize folds this pad away"
    absorbed = f" (absorbed by {' and '.join(pad.absorbed_by)})" if pad.absorbed_by else ""
    return f"this pad stays in the file{absorbed}: {pad.reason}"


def _add_times(graph: Graph, operators: dict[Op, Entry], layers: Sequence[LayerTime]) -> None:
    for layer, main in zip(layers, _charged(graph, operators, layers), strict=True):
        if main is not None:
            main["seconds"] += layer.seconds


def _add_costs(graph: Graph, operators: dict[Op, Entry], layers: Sequence[LayerCost]) -> None:
    """A layer that is no operator of the file, such as a change of layout, is charged to the one before it."""
    main = next(iter(operators.values()), {})
    for node in operators.values():
        node.update(flash=0, arena=0, instructions=0)
    for layer, own in zip(layers, _charged(graph, operators, layers), strict=True):
        if main := own or main:
            main["flash"] += layer.flash_bytes
            main["instructions"] += layer.instructions
            main["arena"] = max(main["arena"], layer.ram_bytes)


def _charged(graph: Graph, operators: dict[Op, Entry], layers: Sequence[LayerTime | LayerCost]) -> list[Entry | None]:
    """A layer that fuses several operators is charged to the one with the most MACs. The others are told so."""
    makers = {value.name: op for op in graph for value in op.outputs}
    charged = []
    for layer in layers:
        fused = [operators[op] for op in dict.fromkeys(makers[name] for name in layer.tensors if name in makers)]
        charged.append(main := max(fused, key=lambda node: (node["macs"], node["step"]), default=None))
        if main is not None:
            for node in fused:
                node["kernel"] = layer.kernel if node is main else f"part of #{main['step']}"
    return charged
