"""Time snugnet beside LiteRT, ONNX Runtime and OpenVINO, and write tables and a chart for the docs.

    python benchmarks/speed.py CORPUS [MODEL...]

CORPUS is a folder that holds the suite's public models, and each MODEL is a further quantised one. It needs
`pip install ".[bench]"` and an idle machine.
"""

from __future__ import annotations

import argparse
import html
import math
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import snugnet
from snugnet.codegen.host import back_ends, best_isa, cpu_name
from snugnet.jobs.bench import open_peers, time_in_turns
from snugnet.verification.peers import PEERS, Runner
from snugnet.verification.trials import Trial

INT8_MODELS = [
    "mobilenet_v2_224_int8.tflite",
    "mobilenet_v2_pytorch_int8.tflite",
    "mobilenet_v2_224_uint8.tflite",
    "mlperf_resnet8_int8.tflite",
    "mlperf_vww_int8.tflite",
    "mlperf_kws_int8.tflite",
    "mlperf_ad01_int8.tflite",
    "mcunet_v2_large_int8.tflite",
    "yolo_fastest_192_face_int8.tflite",
    "nxp_fastestdet_int8.tflite",
    "movenet_lightning_int8.tflite",
    "portrait_prisma_int8.tflite",
    "deeplabv3_mnv2_dm05_513_uint8.tflite",
]
FLOAT_MODELS = [
    "mlperf_resnet8_f32.tflite",
    "keras_mobilenet_v1_025_128_f32.tflite",
    "deeplabv3_mnv2_257_f32.tflite",
    "mp_face_landmark_f16.tflite",
    "mp_hand_landmark_lite_f16.tflite",
    "mp_face_detection_short_range_f16.tflite",
    "fastestdet.onnx",
    "ultraface_rfb_320.onnx",
    "portrait_prisma_f32.onnx",
]
ARITHMETICS = {"int8": ("float", "integer"), "float32": ("float",)}
THREADS = (1, 2)
COLOURS = {1: "#1d63d8", 2: "#8db4f2"}
CAP = {"SNUGNET_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
MEAN = "geometric mean"


class Row(NamedTuple):
    """Seconds, all from the same turns: snugnet's by arithmetic, and the peers' by name."""

    model: str
    own: dict[str, float]
    peers: dict[str, float]

    def speed_up(self, arithmetic: str) -> float:
        return min(self.peers.values()) / self.own[arithmetic]


class Table(NamedTuple):
    kind: str
    threads: int
    capped: bool
    rows: list[Row]

    @property
    def title(self) -> str:
        return f"{self.kind}, {threads_text(self.threads)}{', capped at AVX2' * self.capped}"

    def mean(self, arithmetic: str) -> float:
        return statistics.geometric_mean(row.speed_up(arithmetic) for row in self.rows)


def called(session: snugnet.Session) -> Runner:
    """Every peer is called through a wrapper, so snugnet pays for one too."""
    return lambda arrays: session.run(arrays)


def time_model(path: Path, kind: str, threads: int, capped: bool, seconds: float) -> Row:
    model = snugnet.load(path)
    inputs = list(map(Trial(seed=0, number=0).tensor, model.graph.inputs))
    peers, left_out = open_peers(model, inputs, threads)
    peers = {name: peer for name, peer in peers.items() if name == "openvino" or not capped}
    if not peers:
        raise snugnet.SnugnetError(f"no peer runs {path}: {'; '.join(left_out.values())}")
    with ExitStack() as sessions:
        own = {
            each: called(sessions.enter_context(snugnet.Session(model, threads, each))) for each in ARITHMETICS[kind]
        }
        times = time_in_turns(own | peers, inputs, seconds, threads)
    row = Row(path.stem, {name: times[name] for name in own}, {name: times[name] for name in peers})
    print(f"{row.model:36} {threads_text(threads):10}", *(f"{row.speed_up(each):.2f}×" for each in own), flush=True)
    return row


def measure(paths: dict[str, list[Path]], capped: bool, seconds: float) -> list[Table]:
    return [
        Table(kind, threads, capped, [time_model(path, kind, threads, capped, seconds) for path in paths[kind]])
        for kind in paths
        for threads in (THREADS[:1] if capped else THREADS)
    ]


def measure_capped(paths: dict[str, list[Path]], seconds: float) -> list[Table]:
    """In a process of its own, since OpenVINO reads its cap once."""
    with mock.patch.dict(os.environ, CAP), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, paths, True, seconds).result()


def threads_text(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def machine() -> str:
    return f"{cpu_name()} with {best_isa().name}"


def peers_of(tables: list[Table]) -> list[str]:
    return [name for name in PEERS if any(name in row.peers for table in tables for row in table.rows)]


def markdown(tables: list[Table], command: str) -> str:
    versions = ", ".join(f"{PEERS[name].title} {version(PEERS[name].package)}" for name in peers_of(tables))
    lines = [
        "# Speed",
        "",
        f"Measured on {machine()}, against {versions}, by:",
        "",
        f"    {command}",
        "",
        "Times are milliseconds for one run called from Python. Those of a row are taken in turns in one process, and",
        "each is the lowest median of five rounds. A speed-up is the fastest peer's time in its row over snugnet's.",
        "`float` and `integer` are the two [arithmetics](arithmetic.md) of quantised models.",
        "",
        "![Speed-up over the fastest peer](speed.svg)",
    ]
    for table in tables:
        lines += ["", f"## {table.title}", ""]
        if table.capped:
            settings = " and ".join(f"`{name}={value}`" for name, value in CAP.items())
            lines += [
                f"This is the same CPU under {settings}, not one that has",
                "only AVX2. OpenVINO is the only peer that can be capped.",
                "",
            ]
        lines += [f"| {' | '.join(row)} |" for row in cells(table)]
    return "\n".join(lines) + "\n"


def cells(table: Table) -> list[list[str]]:
    peers, arithmetics = peers_of([table]), ARITHMETICS[table.kind]
    headers = ["model", *(PEERS[name].title for name in peers)]
    for each in arithmetics:
        headers += [f"snugnet `{each}`" if len(arithmetics) > 1 else "snugnet", "speed-up"]
    rows = [headers, ["---", *["--:"] * (len(headers) - 1)]]
    for row in table.rows:
        own = [cell for each in arithmetics for cell in (milliseconds(row.own[each]), f"{row.speed_up(each):.2f}×")]
        rows.append([row.model, *(milliseconds(row.peers.get(peer)) for peer in peers), *own])
    means = [cell for each in arithmetics for cell in ("", f"**{table.mean(each):.2f}×**")]
    return [*rows, [f"**{MEAN}**", *[""] * len(peers), *means]]


def milliseconds(seconds: float | None) -> str:
    return "–" if seconds is None else f"{seconds * 1e3:#.3g}".rstrip(".") if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def chart(tables: list[Table]) -> str:
    """A bar for each model and thread count, with float arithmetic and no cap."""
    ratios: dict[str, list[float]] = {}
    for table in (table for table in tables if not table.capped):
        for row in table.rows:
            ratios.setdefault(row.model, []).append(row.speed_up("float"))
        ratios.setdefault(f"{table.kind}: {MEAN}", []).append(table.mean("float"))
    left, top, width, pitch, bar = 250, 78, 480, 28, 11
    bottom = top + pitch * len(ratios)
    most = max(math.ceil(max(map(max, ratios.values()))), 2)

    def text(x: float, y: float, content: str, style: str = "") -> str:
        return f'<text x="{x:.1f}" y="{y}" {style}>{html.escape(content)}</text>'

    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(16, 26, "Speed-up over the fastest of LiteRT, ONNX Runtime and OpenVINO", 'font-size="16"'),
        text(16, 46, f"{machine()}; int8 models with float rounding", 'fill="#555"'),
    ]
    for tick in range(0, most + 1, math.ceil(most / 8)):
        x = left + width * tick / most
        parts += [f'<path d="M{x:.1f} {top - 6}V{bottom}" stroke="#ddd"/>', text(x - 6, bottom + 16, f"{tick}×")]
    for slot, threads in enumerate(THREADS):
        x = left + 100 * slot
        parts += [f'<rect x="{x}" y="55" width="{bar}" height="{bar}" fill="{COLOURS[threads]}"/>']
        parts += [text(x + 18, 65, threads_text(threads))]
    for row, (name, values) in enumerate(ratios.items()):
        weight = "bold" if name.endswith(MEAN) else "normal"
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
    parser.add_argument("models", type=Path, nargs="*", help="further quantised models to time")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each runtime, model and setting")
    parser.add_argument("--only", default="", help="time only the models whose names contain this")
    parser.add_argument(
        "--capped",
        action=argparse.BooleanOptionalAction,
        default="avx2" in [isa.name for isa in back_ends()[1:]],
        help="also time with a cap at AVX2; the default where the CPU has more",
    )
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs", help="for speed.md and .svg")
    arguments = parser.parse_args()
    suites = {
        "int8": [arguments.corpus / name for name in INT8_MODELS] + arguments.models,
        "float32": [arguments.corpus / name for name in FLOAT_MODELS],
    }
    paths = {kind: own for kind, every in suites.items() if (own := [p for p in every if arguments.only in p.name])}
    if not paths:
        sys.exit(f"error: no model's name contains {arguments.only!r}")
    try:
        tables = measure(paths, False, arguments.seconds)
        tables += measure_capped(paths, arguments.seconds) if arguments.capped else []
    except snugnet.SnugnetError as error:
        sys.exit(f"error: {error}")
    command = " ".join(["python benchmarks/speed.py CORPUS", *(path.name for path in arguments.models)])
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "speed.md").write_text(markdown(tables, command), encoding="utf-8")
    (arguments.out / "speed.svg").write_text(chart(tables), encoding="utf-8")
    for table in tables:
        print(f"{MEAN}, {table.title}:", *(f"{each} {table.mean(each):.2f}×" for each in ARITHMETICS[table.kind]))


if __name__ == "__main__":
    main()
