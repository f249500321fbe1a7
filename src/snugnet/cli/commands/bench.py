from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import snugnet
from snugnet.cli import options, output
from snugnet.errors import printable

if TYPE_CHECKING:
    from snugnet.jobs.bench import Benchmark

_LONGEST_LABEL = 72


@click.command()
@options.model
@click.option("--compare", is_flag=True, help="Time LiteRT, ONNX Runtime and OpenVINO too, where installed.")
@click.option("--profile", is_flag=True, help="Time each layer.")
@click.option("-i", "--input", type=options.PATH, help="An image, .npy or .npz to run on, instead of noise.")
@options.preprocessing
@click.option("--seconds", type=float, default=1.0, show_default=True, help="How long to time each runtime.")
@options.threads
@options.arithmetic
@options.as_json
def command(source: Path, as_json: bool, **settings: Any) -> None:
    """Measure the latency of MODEL on this CPU.

    An open batch size is taken as 1 and any other open size as 64, unless --input sets them.
    """
    result = snugnet.bench(snugnet.load(source), **settings)
    if as_json:
        output.emit_json(result.to_json())
        return
    if result.layers:
        _show_layers(result)
        output.say()
    show_latency(result)
    if result.peers or result.peers_left_out:
        output.say()
        _show_peers(result)


def show_latency(result: Benchmark) -> None:
    threads = f"{result.threads} thread{'s' * (result.threads > 1)}"
    rows = [
        ("latency", f"{_milliseconds(result.seconds)} ms ({threads}, {result.arithmetic} arithmetic)"),
        ("work", f"{result.macs / 1e6:,.2f} MMAC at {result.macs / result.seconds / 1e9:.1f} GMAC/s"),
        ("input", ", ".join("×".join(map(str, shape)) or "scalar" for shape in result.input_shapes)),
        ("arena", f"{result.arena_bytes / 1024:,.1f} KiB"),
        ("CPU", f"{result.cpu}, {result.isa}"),
        ("fallbacks", _fallbacks(result.fallbacks)),
    ]
    for name, text in rows:
        output.say(f"{name:<11}{printable(text)}")


def _fallbacks(labels: list[str], shown: int = 5) -> str:
    if not labels:
        return "none: every operator runs on a generated kernel"
    rest = f" and {len(labels) - shown} more (--json lists all)" if len(labels) > shown else ""
    return f"{len(labels)} on the slow reference: {', '.join(labels[:shown])}{rest}"


def _show_layers(result: Benchmark) -> None:
    total = sum(layer.seconds for layer in result.layers) or 1
    rows = [
        (
            f"{layer.seconds * 1e6:,.1f}",
            f"{layer.seconds / total:.1%}",
            f"{layer.macs / layer.seconds / 1e9:.1f}" if layer.macs and layer.seconds else "",
            layer.kernel,
            output.shortened(layer.label, _LONGEST_LABEL),
        )
        for layer in result.layers
    ]
    output.table(["µs", "share", "GMAC/s", "kernel", "layer"], rows, align=">>>")


def _show_peers(result: Benchmark) -> None:
    from snugnet.verification.peers import PEERS

    times = {"snugnet": result.seconds} | {PEERS[name].title: seconds for name, seconds in result.peers.items()}
    rows = [(name, _milliseconds(seconds), f"{seconds / result.seconds:.2f}×") for name, seconds in times.items()]
    output.table(["runtime", "ms", "relative time"], rows, align="<>>")
    for reason in result.peers_left_out.values():
        output.say(output.one_line(reason))


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{3 if seconds >= 1e-4 else 4}f}"
