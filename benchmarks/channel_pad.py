"""What CifarNet's hand-written channel pad, from 3 to 8, costs: time in LiteRT and in snugnet, and cycles in Vela.

snugnet drops that pad when it converts, so the padded model is made by putting it back with `align_channels`.
The two models are timed in turn, and each figure is the best of many short rounds.
"""

import argparse
import runpy
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import snugnet
from snugnet.codegen.host import cpu_name
from snugnet.formats import to_bytes
from snugnet.targets.ethos_u.vela import compile_in_vela

EXAMPLE = Path(__file__).parents[1] / "examples" / "cifarnet.py"
RUNS_IN_A_ROUND = 5


def in_litert(model):
    interpreter = Interpreter(model_content=to_bytes(model), num_threads=1)
    interpreter.allocate_tensors()
    return interpreter.invoke


def in_snugnet(model):
    session = snugnet.Session(model)
    inputs = [np.zeros(entry.shape, entry.dtype) for entry in session.inputs]
    return partial(session.run, inputs, out=session.run(inputs))


def row(title, padded, plain):
    print(f"| {title} | {padded:,.0f} | {plain:,.0f} | {1 - plain / padded:.0%} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="CifarNet's .npz file")
    parser.add_argument("images", type=Path, help="a folder of images to calibrate by")
    parser.add_argument("--rounds", type=int, default=500)
    args = parser.parse_args()
    example = runpy.run_path(str(EXAMPLE))
    plain = example["to_int8"](
        example["build"](example["CifarNet"], args.weights), args.images, quantized_io=True
    ).model
    models = snugnet.optimize(plain, target="neutron-c", align_channels=True).model, plain

    print(f"{cpu_name()}, one thread\n\n| | 8 channels | 3 channels | saved |\n| --- | --- | --- | --- |")
    row("MACs", *(sum(op.macs() for op in model.graph) for model in models))
    for title, prepare in (("LiteRT (XNNPACK), µs", in_litert), ("snugnet.Session, µs", in_snugnet)):
        runs = list(map(prepare, models))
        rounds = [[timeit.timeit(run, number=RUNS_IN_A_ROUND) for run in runs] for _ in range(args.rounds)]
        row(title, *np.min(rounds, 0) / RUNS_IN_A_ROUND * 1e6)
    for target in ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256"):
        row(f"{target}, cycles", *(compile_in_vela(to_bytes(model), target).cycles for model in models))


if __name__ == "__main__":
    main()
