"""What a session costs besides its kernels: opening it, calling it from Python, and changing the image's size.

    python benchmarks/overheads.py MODEL OPEN_MODEL

The first model is opened in fresh processes. The second must have an open height and width. Each figure is a median.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import snugnet
from snugnet.codegen.host import cpu_name
from snugnet.ir import Model
from snugnet.ir.text import parse

OPEN_A_SESSION = """
import sys, time
start = time.perf_counter()
import snugnet
snugnet.Session(sys.argv[1])
print(time.perf_counter() - start)
"""
SIDES = (64, 96, 128, 160, 224, 320)


def seconds_to_open(model: Path, cache: str) -> float:
    command = [sys.executable, "-c", OPEN_A_SESSION, str(model)]
    return float(subprocess.check_output(command, env={**os.environ, "SNUGNET_CACHE": cache}))


def opening_times(model: Path) -> tuple[float, float]:
    """With an empty kernel cache and with a full one, imports included."""
    empty, full = [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            empty.append(seconds_to_open(model, cache))
            full += [seconds_to_open(model, cache) for _ in range(3)]
    return median(empty), median(full)


def seconds_to_run(
    session: snugnet.Session, inputs: list[np.ndarray], out: list[np.ndarray] | None, count: int
) -> float:
    start = time.perf_counter()
    for _ in range(count):
        session.run(inputs, out)
    return (time.perf_counter() - start) / count


def call_times() -> tuple[float, float]:
    """Of a model that does next to nothing, into given outputs and into new ones."""
    session = snugnet.Session(Model(parse("x = input : i8[4] q(1.0, 0)\ny = relu x\nreturn y"), "tflite"))
    inputs = [np.zeros(4, np.int8)]
    given, new = (
        median(seconds_to_run(session, inputs, out, 10_000) for _ in range(9)) for out in (session.run(inputs), None)
    )
    return given, new


def replanning_times(session: snugnet.Session, side: int) -> tuple[float, float]:
    """What the first run at a size takes beyond a later one, and that later one, over sizes just above `side`."""
    [image] = session.inputs
    extras, runs = [], []
    for height in range(side, side + 7):
        sizes = iter((height, side))
        shape = [n if isinstance(n, int) else next(sizes) if axis else 1 for axis, n in enumerate(image.shape)]
        inputs = [np.ones(shape, image.dtype)]
        first, *later = (seconds_to_run(session, inputs, None, 1) for _ in range(16))
        runs.append(median(later))
        extras.append(first - runs[-1])
    return median(extras), median(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("open_model", type=Path)
    options = parser.parse_args()

    session = snugnet.Session(options.open_model)
    print(f"{cpu_name()} with {session.isa}, 1 thread\n")
    empty, full = opening_times(options.model)
    print(f"Opening {options.model.name}: {empty:.2f} s with an empty cache, {full:.2f} s with a full one")
    given, new = call_times()
    print(f"A call: {given * 1e6:.2f} µs into given outputs, {new * 1e6:.2f} µs into new ones\n")
    print("| image side | a run, ms | a new size, ms | in runs |\n| --: | --: | --: | --: |")
    for side in SIDES:
        extra, run = replanning_times(session, side)
        print(f"| {side} | {run * 1e3:.2f} | {extra * 1e3:.2f} | {extra / run:.1f} |")


if __name__ == "__main__":
    main()
