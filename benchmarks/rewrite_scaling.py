"""How the time and memory of load, optimize and save grow with a model's size.

    python benchmarks/rewrite_scaling.py

Each figure comes from a fresh process, and includes the verification. Times are processor time.
"""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import snugnet
from snugnet.ir import Format, Graph, Model, Quant, TensorType, Value, ops

FORMATS: tuple[Format, ...] = ("tflite", "onnx")
ACTIVATION = Quant.of(0.05, -3)


def network(format: Format, layers: int, channels: int = 4, relus: int = 0) -> Model:
    """Layers of pad, `relus` activations and 3×3 convolution: int8 for TFLite, float for ONNX."""
    is_tflite, rng, graph = format == "tflite", np.random.default_rng(0), Graph()
    shape = (1, 4, 4, channels) if is_tflite else (1, channels, 4, 4)
    value = Value(
        "x", TensorType(np.dtype("int8" if is_tflite else "float32"), shape, ACTIVATION if is_tflite else None)
    )
    graph.inputs.append(value)
    for _ in range(layers):
        weights = rng.integers(-127, 128, (channels, 3, 3, channels), np.int8)
        if is_tflite:
            conv = ops.Conv([value, graph.constant("weights", weights, Quant.of(0.004 / channels**0.5))])
        else:
            scaled = weights.transpose(0, 3, 1, 2) * np.float32(0.004 / channels**0.5)
            conv = ops.Conv(
                [value, graph.constant("weights", scaled)], channels_last=False, weight_layout=ops.WeightLayout.OIK
            )
        value = graph.emit(ops.Pad([value], widths=conv.join((0, 0), [(1, 1)] * 2, (0, 0)), fill=value.real_zero))
        for _ in range(relus):
            value = graph.emit(ops.Unary([value], function="relu"))
        conv.inputs[0] = value
        value = graph.emit(conv)
    graph.outputs.append(value)
    return Model(graph, format)


def peak_resident_bytes() -> int:
    if sys.platform == "linux":
        # Here getrusage also counts what the parent held when it forked.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def rewrite(path: Path) -> None:
    """The child's work. A small model goes first, so that imports are not timed."""
    small = path.with_stem("small")
    snugnet.save(snugnet.optimize(network("tflite" if path.suffix == ".tflite" else "onnx", 1)).model, small)
    snugnet.load(small)
    start = time.process_time()
    result = snugnet.optimize(snugnet.load(path))
    snugnet.save(result.model, path.with_stem("rewritten"))
    if result.report.after.pads:
        sys.exit(f"{result.report.after.pads} pads are left")
    print(json.dumps([time.process_time() - start, peak_resident_bytes()]))


def measure(model: Model) -> tuple[float, int, int]:
    """The seconds, the process's peak of resident bytes, and the file's bytes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"model.{model.format}")
        snugnet.save(model, path)
        child = subprocess.run([sys.executable, __file__, "--rewrite", path], stdout=subprocess.PIPE, check=True)
        seconds, peak = json.loads(child.stdout)
        return seconds, peak, path.stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rewrite", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--only", choices=["time", "depth", "memory"], help="one of the three measurements")
    arguments = parser.parse_args()
    if arguments.rewrite:
        rewrite(arguments.rewrite)
        return
    for format in FORMATS:
        if arguments.only in (None, "time"):
            for operators in (1000, 3000, 10_000):
                seconds = measure(network(format, operators // 2))[0]
                print(f"{format:6} {operators:6,} operators: {seconds:5.2f} s, {seconds / operators * 1e6:.0f} µs each")
        if arguments.only in (None, "depth"):
            seconds = measure(network(format, 1, relus=50_000))[0]
            print(f"{format:6} a pad carried through 50,000 operators: {seconds:.1f} s")
        if arguments.only in (None, "memory"):
            seconds, peak, size = measure(network(format, 43, channels=512 if format == "tflite" else 256))
            print(
                f"{format:6} {size / 1e6:.0f} MB model: {seconds:.1f} s, peak {peak / 1e6:.0f} MB, {peak / size:.1f}×"
            )


if __name__ == "__main__":
    main()
