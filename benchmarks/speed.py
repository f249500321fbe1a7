"""Time snugnet beside LiteRT, ONNX Runtime and OpenVINO, and write a table and a chart for the docs.

    python benchmarks/speed.py CORPUS [MODEL...]

CORPUS is a folder that holds the suite's public .tflite models. It needs `pip install ".[bench]"` and an idle machine.
"""

from __future__ import annotations

import argparse
import html
import math
import statistics
import sys
from importlib.metadata import version
from pathlib import Path

import snugnet
from snugnet.jobs.bench import Benchmark
from snugnet.verification.peers import PEERS

SUITE = [
    "mobilenet_v2_224_int8",
    "mobilenet_v2_pytorch_int8",
    "mobilenet_v2_224_uint8",
    "mlperf_resnet8_int8",
    "mlperf_vww_int8",
    "mlperf_kws_int8",
    "mlperf_ad01_int8",
    "mcunet_v2_large_int8",
    "yolo_fastest_192_face_int8",
    "nxp_fastestdet_int8",
    "movenet_lightning_int8",
    "portrait_prisma_int8",
    "deeplabv3_mnv2_dm05_513_uint8",
]
THREADS = (1, 2)
ARITHMETICS = ("float", "integer")
COLOURS = {1: "#1d63d8", 2: "#8db4f2"}

Results = dict[tuple[int, str], dict[str, Benchmark]]
"""By threads and arithmetic, then by model."""


def measure(paths: list[Path], seconds: float) -> Results:
    results: Results = {(threads, arithmetic): {} for threads in THREADS for arithmetic in ARITHMETICS}
    for path in paths:
        model = snugnet.load(path)
        for (threads, arithmetic), by_model in results.items():
            result = snugnet.bench(model, compare=True, threads=threads, arithmetic=arithmetic, seconds=seconds)
            if not result.peers:
                raise snugnet.SnugnetError(f"no peer runs {path}: {'; '.join(result.peers_left_out.values())}")
            by_model[path.stem] = result
            print(f"{path.stem:34} {threads_text(threads):10} {arithmetic:8} {result.speed_up:.2f}×", flush=True)
    return results


def threads_text(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def geometric_mean(by_model: dict[str, Benchmark]) -> float:
    return statistics.geometric_mean(result.speed_up for result in by_model.values())


def machine(results: Results) -> str:
    first = next(iter(results[THREADS[0], ARITHMETICS[0]].values()))
    return f"{first.cpu} with {first.isa}"


def markdown(results: Results, command: str) -> str:
    every = [result for by_model in results.values() for result in by_model.values()]
    peers = [name for name in PEERS if any(name in result.peers for result in every)]
    versions = ", ".join(f"{PEERS[name].title} {version(PEERS[name].package)}" for name in peers)
    lines = [
        "# Speed",
        "",
        f"Measured on {machine(results)}, against {versions}, by:",
        "",
        f"    {command}",
        "",
        "Times are milliseconds for one run called from Python. The runtimes take turns in one process, and each time",
        "is the lowest median of five rounds. A speed-up is over the fastest peer. The peers are timed again beside",
        "each arithmetic; the times shown are those beside `float`.",
        "",
        "![Speed-up over the fastest peer](speed.svg)",
    ]
    for threads in THREADS:
        variants = [results[threads, arithmetic] for arithmetic in ARITHMETICS]
        headers = ["model", "MMAC", *(PEERS[name].title for name in peers)]
        headers += [title for arithmetic in ARITHMETICS for title in (f"snugnet `{arithmetic}`", "speed-up")]
        rows = [headers, ["---", *["--:"] * (len(headers) - 1)]]
        for name, first in variants[0].items():
            row = [name, f"{first.macs / 1e6:,.1f}", *(milliseconds(first.peers.get(peer)) for peer in peers)]
            for by_model in variants:
                row += [milliseconds(by_model[name].seconds), f"{by_model[name].speed_up:.2f}×"]
            rows.append(row)
        means = [cell for by_model in variants for cell in ("", f"**{geometric_mean(by_model):.2f}×**")]
        rows.append(["**geometric mean**", *[""] * (len(peers) + 1), *means])
        lines += ["", f"## {threads_text(threads)}", "", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join(lines) + "\n"


def milliseconds(seconds: float | None) -> str:
    return "–" if seconds is None else f"{seconds * 1e3:#.3g}".rstrip(".") if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def chart(results: Results) -> str:
    """A bar for each model and thread count, with float arithmetic."""
    series = {threads: results[threads, ARITHMETICS[0]] for threads in THREADS}
    ratios = {name: [series[threads][name].speed_up for threads in THREADS] for name in series[THREADS[0]]}
    ratios["geometric mean"] = [geometric_mean(series[threads]) for threads in THREADS]
    left, top, width, pitch, bar = 230, 78, 500, 32, 12
    bottom = top + pitch * len(ratios)
    most = max(math.ceil(max(map(max, ratios.values()))), 2)

    def text(x: float, y: float, content: str, style: str = "") -> str:
        return f'<text x="{x:.1f}" y="{y}" {style}>{html.escape(content)}</text>'

    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(16, 26, "Speed-up over the fastest of LiteRT, ONNX Runtime and OpenVINO", 'font-size="16"'),
        text(16, 46, f"{machine(results)}, {ARITHMETICS[0]} arithmetic", 'fill="#555"'),
    ]
    for tick in range(0, most + 1, math.ceil(most / 8)):
        x = left + width * tick / most
        parts += [f'<path d="M{x:.1f} {top - 6}V{bottom}" stroke="#ddd"/>', text(x - 6, bottom + 16, f"{tick}×")]
    for slot, threads in enumerate(THREADS):
        x = left + 100 * slot
        parts += [f'<rect x="{x}" y="55" width="{bar}" height="{bar}" fill="{COLOURS[threads]}"/>']
        parts += [text(x + 18, 65, threads_text(threads))]
    for row, (name, values) in enumerate(ratios.items()):
        weight = "bold" if row == len(ratios) - 1 else "normal"
        parts.append(text(left - 10, top + row * pitch + 17, name, f'text-anchor="end" font-weight="{weight}"'))
        for slot, (threads, ratio) in enumerate(zip(THREADS, values, strict=True)):
            y, length = top + row * pitch + slot * (bar + 1), width * ratio / most
            parts.append(f'<rect x="{left}" y="{y}" width="{length:.1f}" height="{bar}" fill="{COLOURS[threads]}"/>')
            parts.append(text(left + length + 5, y + 10, f"{ratio:.2f}×", 'font-size="11"'))
    parts.append(f'<path d="M{left + width / most:.1f} {top - 6}V{bottom}" stroke="#222" stroke-dasharray="3 3"/>')
    size = f'width="{left + width + 60}" height="{bottom + 30}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("models", type=Path, nargs="*", help="further models to time")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each runtime, model and setting")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs", help="for speed.md and .svg")
    arguments = parser.parse_args()
    try:
        paths = [arguments.corpus / f"{name}.tflite" for name in SUITE] + arguments.models
        results = measure(paths, arguments.seconds)
    except snugnet.SnugnetError as error:
        sys.exit(f"error: {error}")
    command = " ".join(["python benchmarks/speed.py CORPUS", *(path.name for path in arguments.models)])
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "speed.md").write_text(markdown(results, command), encoding="utf-8")
    (arguments.out / "speed.svg").write_text(chart(results), encoding="utf-8")
    for (threads, arithmetic), by_model in results.items():
        print(f"geometric mean, {threads_text(threads)}, {arithmetic}: {geometric_mean(by_model):.2f}×")


if __name__ == "__main__":
    main()
