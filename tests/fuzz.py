"""Fuzz the readers, the writers, `optimize` and `Session`, and count the outcomes. Linux only.

Nine cases in ten are damaged files. The tenth is a random valid model, checked against an outside runtime.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from importlib import import_module
from pathlib import Path

from support import fuzzing


def run_case(number):
    return fuzzing.run_valid(number // 10) if number % 10 == 0 else fuzzing.run_mutated(number)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--cases", type=int, nargs="+", help="run just these cases")
    parser.add_argument("--keep", type=Path, help="a folder for the damaged files that show a fault")
    args = parser.parse_args()

    fuzzing.preload()
    import_module("onnxruntime").disable_telemetry_events()
    import_module("tflite_micro")
    import_module("ai_edge_litert.schema_py_generated")
    counts, cases, deadline = Counter(), 0, time.monotonic() + 60 * args.minutes
    for number in args.cases or itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(args.first)):
        outcomes = run_case(number)
        cases += 1
        counts.update((outcome.stage, outcome.result, outcome.is_fault) for outcome in outcomes)
        for fault in (outcome for outcome in outcomes if outcome.is_fault):
            print(f"case {number}: {fault.stage}: {fault.result}: {fault.detail[:240]}", flush=True)
            if args.keep and number % 10:
                args.keep.mkdir(parents=True, exist_ok=True)
                (args.keep / f"{number}.model").write_bytes(fuzzing.mutated_file(number))

    for (stage, result, _), count in sorted(counts.items()):
        print(f"{stage:28} {result:16} {count:8,}")
    faults = sum(count for (_, _, is_fault), count in counts.items() if is_fault)
    print(f"{cases:,} cases, {faults:,} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SNUGNET_CACHE"] = cache
        sys.exit(main())
