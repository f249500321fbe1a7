"""Count the instructions that exported models execute for each MAC, under QEMU. These are counts, not times.

python benchmarks/instructions.py MODEL... [--cpu CPU]... [--least-ram] [--kernels]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import snugnet

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import bare
from support.single_ops import random_inputs

CPUS = [
    "cortex-a76+nosimd",
    "cortex-a76+nodotprod",
    "cortex-a76",
    "cortex-m55+nodsp",
    "cortex-m55+nomve",
    "cortex-m55",
    "cortex-m4",
    "cortex-m0plus",
    "cortex-a7+nosimd",
    "cortex-a7",
    "rv32imc",
    "rv32gcv",
    "rv64gc",
    "rv64gcv",
]
NAME = "counted"


def measure(model, cpu, **options):
    """The export and its counts. Its outputs must be the session's."""
    exported = snugnet.export(model, cpu=cpu, name=NAME, **options)
    inputs = random_inputs(model.graph, np.random.default_rng(0))
    case = bare.Case(exported, inputs, snugnet.Session(model).run(inputs))
    with tempfile.TemporaryDirectory() as folder:
        counts = bare.count(case, Path(folder))
        np.testing.assert_equal(bare.results([case], Path(folder))[0].outputs, case.outputs)
    return exported, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--cpu", action="append", help="instead of the usual set")
    parser.add_argument("--kernels", action="store_true", help="list each kernel's count too")
    parser.add_argument("--least-ram", action="store_true", help="export with --prefer memory --io-in-arena")
    options = parser.parse_args()
    settings = {"prefer": "memory", "io_in_arena": True} if options.least_ram else {}
    print("| model | CPU | kernels | instructions | for each MAC | flash | RAM | stack |\n" + "| --- " * 8 + "|")
    for path in options.models:
        model = snugnet.load(path)
        macs = sum(op.macs() for op in model.graph)
        for cpu in options.cpu or CPUS:
            exported, counts = measure(model, cpu, **settings)
            total = counts.total()
            ram_bytes = exported.arena_bytes + exported.state_bytes + exported.io_bytes
            sizes = (f"{size:,}" for size in (exported.flash_bytes, ram_bytes, exported.stack_bytes))
            cells = path.stem, cpu, exported.isa, f"{total:,}", f"{total / macs:.3f}", *sizes
            print(f"| {' | '.join(cells)} |", flush=True)
            for function, count in counts.items() if options.kernels else ():
                print(f"    {count:12,}  {function.removeprefix(f'{NAME}.')}")


if __name__ == "__main__":
    main()
