"""Whether resident memory stays flat over many runs, changes of shape and sessions.

    python benchmarks/memory.py SMALL_MODEL OPEN_MODEL

The first model is run 100,000 times. The second, whose image size must be open, takes 1,000 changes of shape and
200 sessions. Growth counts from the end of the first tenth, by when kernels are compiled and caches are full.
Linux only.
"""

from __future__ import annotations

import argparse
import mmap
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import snugnet
from snugnet.codegen.host import cpu_name
from snugnet.progress import track

MIB = 1 << 20
SMALLEST_SIDE, LARGEST_SIDE = 32, 224


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def blank_inputs(session: snugnet.Session, side: Callable[[], int]) -> list[np.ndarray]:
    """An open first axis is a batch of 1, and `side` chooses the other open sizes."""
    return [
        np.ones([n if isinstance(n, int) else side() if axis else 1 for axis, n in enumerate(info.shape)], info.dtype)
        for info in session.inputs
    ]


def measure(label: str, count: int, action: Callable[[], object]) -> None:
    """Peaks are compared, since memory goes up and down with the sizes and the garbage collector."""
    sizes = []
    for _ in track(range(100), label):
        for _ in range(count // 100):
            action()
        sizes.append(resident_bytes() / MIB)
    early, late = max(sizes[:10]), max(sizes[10:])
    print(f"| {count:,} {label} | {early:.1f} | {late:.1f} | {late - early:+.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("small_model", type=Path)
    parser.add_argument("open_model", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    rng = np.random.default_rng(0)

    def run_new_session() -> None:
        session = snugnet.Session(options.open_model, options.threads)
        session.run(blank_inputs(session, lambda: LARGEST_SIDE))

    print(f"{cpu_name()}, {options.threads} threads\n")
    print("| work | peak MiB, first tenth | peak MiB, the rest | growth |\n| --- | --- | --- | --- |")
    with snugnet.Session(options.small_model, options.threads) as session:
        inputs = blank_inputs(session, lambda: SMALLEST_SIDE)
        measure("runs", 100_000, lambda: session.run(inputs))
    with snugnet.Session(options.open_model, options.threads) as session:
        # The arena only grows, so the largest size comes first.
        session.run(blank_inputs(session, lambda: LARGEST_SIDE))
        measure(
            "changes of shape",
            1_000,
            lambda: session.run(blank_inputs(session, lambda: int(rng.integers(SMALLEST_SIDE, LARGEST_SIDE)))),
        )
        if not session.stats.replans:
            sys.exit(f"{options.open_model} has no open size")
    measure("sessions made and dropped", 200, run_new_session)


if __name__ == "__main__":
    main()
