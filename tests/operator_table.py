"""Writes docs/operators.md, from the readers' registries and from what becomes of each operator's seeded graphs.

python tests/operator_table.py
"""

import contextlib
import textwrap
import warnings
from collections import Counter, defaultdict
from pathlib import Path

from support.single_ops import GENERATORS, make

import snugnet
from snugnet.codegen.cpus import find_cpu
from snugnet.discovery import import_all
from snugnet.errors import SnugnetError
from snugnet.formats import type_name
from snugnet.formats.onnx.decoders import definitions, formulas
from snugnet.formats.onnx.decoders import recurrent as onnx_recurrent
from snugnet.formats.onnx.decoders.node import DECODERS as ONNX_DECODERS
from snugnet.formats.tflite import decoders as tflite_decoders
from snugnet.formats.tflite import running
from snugnet.formats.torch.converters import CONVERTERS
from snugnet.ir import Model
from snugnet.ir.ops import Activation
from snugnet.jobs.convert.stages import run_stages
from snugnet.plan.planner import Planner
from snugnet.targets.placement import refusal

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
TYPES = {"float32": "f32", "int8": "i8", "uint8": "u8", "int16": "i16", "int32": "i32", "bool": "bool"}
TARGETS = {"Ethos-U55, U65": "ethos-u55-128", "Ethos-U85": "ethos-u85-256", "Neutron": "neutron-c"}
INTRODUCTION = """\
# Operators

`python tests/operator_table.py` writes this page from the code, and a test keeps it current.

## What runs where

Each row is one of snugnet's operators, under the name that [reports](report.md) and [targets](targets.md) give it.
The table shows what becomes of it by itself, on the tests' seeded graphs.
[Variables, recurrent layers, branches and loops](state.md) have a page of their own.

| column | meaning |
| --- | --- |
| types | those of its input that are tested: float32, int8, uint8, int16, int32 and bool. All run in a `Session`. |
| TFLite, ONNX | what it is written as. *Spelled* means by several other operators. |
| kernels, export | the types that have kernels, and so [export](export.md). Others, and rare variants, fall back. |
| targets | the types that the NPU takes, within its limits on sizes. `optimize` rewrites more operators into these. |
"""


# What surrounds an operator in a file without being part of it.
FRAME = {"QuantizeLinear", "DequantizeLinear", "Transpose", "Cast", "Reshape", "TRANSPOSE"}


def specimens():
    """The graphs of each kind of operator, by type. TFLite's own forms come first."""
    found = defaultdict(lambda: defaultdict(list))
    for name in sorted(GENERATORS, key=lambda name: name.startswith("any_")):
        dtype = TYPES.get(name.rpartition("_")[2])
        for seed in range(24 if name.startswith(("compare", "arg_")) else 8) if dtype else ():
            graph = make(name, seed)[0]
            if hasattr(graph.ops[-1], "activation"):
                graph.ops[-1].activation = Activation.NONE
            found[graph.ops[-1].kind][dtype].append(graph)
    return found


def written_as(graphs, format):
    """The most usual way in which the graphs are written."""
    ways = Counter()
    for graph in graphs[:8]:
        with contextlib.suppress(SnugnetError):
            names = [type_name(op, format) for op in run_stages(graph, format, False).result.graph]
            own = [name for name in names if name not in FRAME] or names[-1:]
            # Several rearrangements are the operator's spelling, and no frame around it.
            own = names if names.count("Reshape") > 1 and graph.ops[-1].moves_data else own
            ways[own[0] if len(own) == 1 else "spelled" if own else "folded"] += 1
    return max(ways, key=ways.get, default="–")


def has_kernels(graphs):
    models = [Model(graph, "tflite") for graph in graphs]
    isas = [find_cpu(cpu).isa for cpu in ("x86-64-v3", "cortex-m0")]
    return any(not any(Planner.of(model, None, isa).fallbacks(model) for isa in isas) for model in models)


def is_taken(graphs, target):
    return any(refusal(graph.ops[-1], snugnet.targets(target)[0]) is None for graph in graphs)


def row(kind, graphs):
    def types(holds=lambda *_: True, *details):
        return " ".join(name for name in TYPES.values() if name in graphs and holds(graphs[name], *details)) or "–"

    plainest = next(graphs[name] for name in TYPES.values() if name in graphs)
    return [
        f"`{kind}`",
        types(),
        *(written_as(plainest, format) for format in ("tflite", "onnx")),
        types(has_kernels),
        *(types(is_taken, target) for target in TARGETS.values()),
    ]


def names_read():
    for package in ("tflite.operators", "onnx.decoders", "torch.operators"):
        import_all(f"snugnet.formats.{package}")
    onnx = {*ONNX_DECODERS, *(("", name) for name in (*definitions._FORMULAS, *formulas.defined_types()))}
    return {
        "TFLite": {*tflite_decoders._DECODERS, *running._EXPANDED},
        "ONNX": {name for domain, name in onnx if not domain} | {"If", "Loop", *onnx_recurrent._GATES},
        "ONNX Runtime's `com.microsoft`": {name for domain, name in onnx if domain},
        "PyTorch": {name.removeprefix("aten.") for name in CONVERTERS},
    }


def page():
    headings = ["operator", "types", "TFLite", "ONNX", "kernels, export", *TARGETS]
    with warnings.catch_warnings(action="ignore"):
        rows = [headings, ["---"] * len(headings), *(row(*each) for each in sorted(specimens().items()))]
    parts = [INTRODUCTION, "".join(f"| {' | '.join(cells)} |\n" for cells in rows)]
    parts.append("## What is read\n\n[Model files](formats.md) says which variants of these stay opaque.\n")
    for title, names in names_read().items():
        listed = ", ".join(f"`{name}`" for name in sorted(names, key=str.lower))
        parts.append(f"### {title}\n\n{textwrap.fill(listed, 120)}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
