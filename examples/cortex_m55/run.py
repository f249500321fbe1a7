"""Export a model, link it with main.c, and run it on QEMU's Cortex-M55 board.

    python examples/cortex_m55/run.py [MODEL]

Without MODEL it takes the network of `snugnet demo`. It needs arm-none-eabi-gcc and qemu-system-arm.
"""

import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

import snugnet
from snugnet.jobs.demo import demo_network

HERE = Path(__file__).resolve().parent
COMPILE = "arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=hard -Os -nostdlib -ffreestanding"
EMULATE = "qemu-system-arm -machine mps3-an547 -display none -serial stdio -semihosting -kernel"


def checksum_here(model):
    """What main.c should print: the CRC-32 of the output, for the input that it makes up."""
    session = snugnet.Session(model)
    (entry,) = session.inputs
    count = int(np.prod(entry.shape))
    pattern = (np.arange(count) * 37 // 8).astype(np.int8).astype(entry.dtype).reshape(entry.shape)
    return zlib.crc32(session.run([pattern])[0].tobytes())


def main():
    for command in (COMPILE, EMULATE):
        if shutil.which(command.split()[0]) is None:
            sys.exit(f"{command.split()[0]} is missing; on Debian: apt install gcc-arm-none-eabi qemu-system-arm")
    model = snugnet.load(sys.argv[1]) if len(sys.argv) > 1 else demo_network()
    if len(model.graph.inputs) != 1 or len(model.graph.outputs) != 1:
        sys.exit("main.c serves models with one input and one output")
    exported = snugnet.export(model, cpu="cortex-m55")
    print(exported, end="\n\n")
    with tempfile.TemporaryDirectory() as build:
        exported.save(build)
        files = ["-I.", "-T", HERE / "an547.ld", HERE / "main.c", HERE / "board.c", "model.o", "-lgcc"]
        subprocess.run([*COMPILE.split(), *files, "-o", "firmware.elf"], cwd=build, check=True)
        emulator = [*EMULATE.split(), "firmware.elf"]
        board = subprocess.run(emulator, cwd=build, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    print(board.stdout, end="")
    if board.returncode or f"CRC-32 {checksum_here(model)}\n" not in board.stdout:
        sys.exit(f"the board failed, or disagrees with this machine\n{board.stderr}")
    print("The session on this machine gives the same bytes.")


if __name__ == "__main__":
    try:
        main()
    except snugnet.SnugnetError as error:
        sys.exit(f"error: {error}")
