"""What `optimize --target` gains in Vela, and how well `report` predicts Vela, as the tables of docs/targets.md.

    python benchmarks/npu.py [MODEL.tflite | FOLDER]... [--target ethos-u55-128]... [--tune]

Without models it builds full-size strided first layers. It needs `pip install ".[vela]"`. All figures are Vela's
estimates, so they do not depend on the machine.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import snugnet
from snugnet.consumers.vela.patterns import COMPILED
from snugnet.formats import to_bytes
from snugnet.ir import Model
from snugnet.ir.text import parse
from snugnet.targets.ethos_u.vela import Compiled, compile_in_vela

TARGETS = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256")
FIRST_LAYERS = {
    "4×4 stride 4, 224×224×3 → 96 (ConvNeXt)": ((224, 224, 3), 96, (4, 4), "strides=(4,4)", 0),
    "16×16 stride 16, 224×224×3 → 192 (ViT)": ((224, 224, 3), 192, (16, 16), "strides=(16,16)", 0),
    "7×7 stride 4 SAME, 128×128×3 → 32": ((128, 128, 3), 32, (7, 7), "strides=(4,4) padding=same_upper", 0),
    "pad 3, 7×7 stride 4, 224×224×3 → 32 (SegFormer)": ((224, 224, 3), 32, (7, 7), "strides=(4,4)", 3),
    "1×80 stride 4 SAME, 16,000 samples → 32": ((1, 16000, 1), 32, (1, 80), "strides=(1,4) padding=same_upper", 0),
    "1×10 stride 5, 16,000 samples → 32": ((1, 16000, 1), 32, (1, 10), "strides=(1,5)", 0),
}


def first_layer(image: tuple[int, int, int], filters: int, kernel: tuple[int, int], window: str, pad: int) -> bytes:
    """The layer, and a 1×1 convolution that reads it."""
    graph = parse(f"""
        x = input : i8[1,{image[0]},{image[1]},{image[2]}] q(0.02, -3)
        w = const random(seed=1) : i8[{filters},{kernel[0]},{kernel[1]},{image[2]}] q(0.001, 0)
        v = const random(seed=2) : i8[16,1,1,{filters}] q(0.002, 0)
        {f"p = pad x widths=((0,0),({pad},{pad}),({pad},{pad}),(0,0)) fill=-3" if pad else ""}
        y = conv {"p" if pad else "x"} w {window} : q(0.05, 2)
        z = conv y v : q(0.05, -7)
        return z
    """)
    return to_bytes(Model(graph, "tflite"))


def models(paths: list[Path]) -> Iterator[tuple[str, bytes]]:
    """Float models are left out, and so are those that Vela has already compiled."""
    if not paths:
        yield from ((name, first_layer(*layer)) for name, layer in FIRST_LAYERS.items())
    for path in (file for each in paths for file in (sorted(each.glob("*.tflite")) if each.is_dir() else [each])):
        graph = snugnet.load(path).graph
        is_quantised = all(op.output.quant for op in graph if op.macs()) and any(v.quant for v in graph.values())
        if is_quantised and all(op.kind != COMPILED for op in graph):
            yield path.stem, path.read_bytes()


@dataclass(frozen=True)
class Run:
    """One file in Vela, beside what snugnet predicts of it. `compiled` is None where Vela fails."""

    compiled: Compiled | None
    is_predicted: bool
    estimate: int

    @classmethod
    def of(cls, content: bytes, target: str) -> Run:
        report, compiled = snugnet.report(snugnet.load(content), target=target), compile_in_vela(content, target)
        on_cpu = sorted(op.type for op in report.operators if op.placement == "cpu")
        is_predicted = on_cpu == sorted(compiled.cpu_operators) if compiled else bool(report.warnings)
        return cls(compiled, is_predicted, report.cycles or 0)

    @property
    def is_whole(self) -> bool:
        return self.compiled is not None and not self.compiled.cpu_operators

    def cells(self) -> list[str]:
        if (compiled := self.compiled) is None:
            return ["fails", "", ""]
        return [str(len(compiled.cpu_operators)), f"{compiled.cycles:,}", f"{compiled.sram_bytes / 1024:,.0f}"]


def measure(paths: list[Path], target: str, tune: bool) -> None:
    print(f"\n| {target} | as given: on the CPU | cycles | SRAM, KiB | optimised: on the CPU | cycles | SRAM, KiB |")
    print("| --- |" + " ---: |" * 6)
    pairs = []
    for name, content in models(paths):
        result = snugnet.optimize(snugnet.load(content), target=target, tune=tune)
        before = Run.of(content, target)
        after = Run.of(to_bytes(result.model), target) if result.report.rewrites else before
        pairs.append((before, after))
        print(f"| {' | '.join([name, *before.cells(), *after.cells()])} |", flush=True)

    compiled = [(old.compiled, new.compiled) for old, new in pairs if old.compiled and new.compiled]
    gains = [old.cycles / new.cycles for old, new in compiled if old.cpu_operators == new.cpu_operators and new.cycles]
    runs = [run for pair in pairs for run in pair]
    errors = [abs(run.estimate / run.compiled.cycles - 1) for run in runs if run.compiled and run.compiled.cycles]
    whole = [sum(run.is_whole for run in column) for column in zip(*pairs, strict=True)]
    print(f"\nWhole on the NPU: {whole[0]} as given and {whole[1]} optimised, of {len(pairs)}.")
    if gains:
        print(f"Fewer cycles, where the CPU's operators stay the same: {statistics.geometric_mean(gains):.2f}×", end="")
        print(f" by geometric mean, and {min(gains):.2f}× at worst.")
    print(f"Placement predicted for {sum(run.is_predicted for run in runs)} of {len(runs)} files, before and after.")
    print(f"The estimate of cycles is off by {statistics.median(errors or [0]):.0%} in the median.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--target", action="append")
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    for target in arguments.target or TARGETS:
        measure(arguments.paths, target, arguments.tune)


if __name__ == "__main__":
    main()
