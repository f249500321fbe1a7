"""Quantisation parameters, which ONNX states on the nodes that read a tensor and the IR keeps on the tensor."""

from __future__ import annotations

from dataclasses import replace

from snugnet.formats.onnx.records import RELABEL
from snugnet.ir import Graph, Quant, Value, ops


class Labeller:
    """Gives each reader its tensor under the parameters that it states."""

    def __init__(self, graph: Graph, file_names: set[str]) -> None:
        self._graph = graph
        self._file_names = file_names
        self._views: dict[tuple[Value, Quant | None], Value] = {}

    def under(self, value: Value, quant: Quant | None, *, shared: bool = False) -> Value:
        """`shared` says that the same operator also reads the tensor in another way."""
        if value.quant == quant:
            return value
        if (value, quant) not in self._views:
            if not shared and self._label_in_place(value, quant):
                return value
            self._views[value, quant] = self._view(value, quant)
        return self._views[value, quant]

    def _label_in_place(self, value: Value, quant: Quant | None) -> bool:
        """Label a tensor that nothing has read yet, and those from which it was only copied."""
        if quant is None or value.quant is not None or value.uses:
            return False
        chain = [value]
        while (op := chain[-1].producer) is not None and not isinstance(op, ops.Opaque):
            copies = op.picks_cells and len(op.inputs) == len(op.outputs) == 1
            if not copies or not quant.per_tensor or op.input.quant is not None or len(op.input.uses) > 1:
                return False
            chain.append(op.input)
        for link in chain:
            link.type = replace(link.type, quant=quant)
        return True

    def _view(self, value: Value, quant: Quant | None) -> Value:
        stem = f"{value.name}_{'stored' if quant is None else 'quantised'}"
        while (name := self._graph.fresh_name(stem)) in self._file_names:
            pass
        if value.data is not None:
            return Value(name, replace(value.type, quant=quant), value.data, value.source)
        view = Value(name, replace(value.type, quant=quant))
        self._graph.add(ops.Identity([value], outputs=[view], rounding=ops.Rounding.FLOAT, source=RELABEL))
        return view
