"""Exported models linked into one program, and run here or under QEMU."""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from snugnet.codegen.isa.aarch32 import AArch32Family
from support.shared import unavailable

_SOURCES = Path(__file__).with_name("harness")


class Platform(NamedTuple):
    """How to build a program, and the command that the program's path completes."""

    compiler: tuple[str, ...]
    emulator: tuple[str, ...] = ()


def _linux(core):
    """QEMU 7 has no Cortex-A55, and the A76 has the same instructions."""
    return Platform(("aarch64-linux-gnu-gcc", "-static"), ("qemu-aarch64", "-cpu", core.replace("a55", "a76")))


def _board(board, core, abi, *flags):
    script = str(_SOURCES / "board.ld")
    return Platform(
        ("arm-none-eabi-gcc", f"-mcpu={core}", f"-mfloat-abi={abi}", "-nostartfiles", "-T", script, *flags),
        ("qemu-system-arm", "-M", board, "-nodefaults", "-display", "none", "-semihosting", "-kernel"),
    )


def _without_library(compiler, *flags, emulator):
    """The program makes Linux's system calls by itself, so a compiler for bare metal can build it."""
    return Platform(
        (compiler, *flags, "-DSYSTEM_CALLS", "-ffreestanding", "-nostdlib", "-Wl,--no-warn-execstack"), emulator
    )


def _riscv(march, float_abi):
    """The emulated core has no more than `march` names, and spoils the lanes that an instruction need not keep."""
    base, letters = march[:4], march[4:].partition("_")[0].replace("g", "imafd")
    passed = next((letter for letter in "df" if letter in letters and float_abi in ("hard", None)), "")
    core = [base, *(f"{letter}={'true' if letter in letters else 'false'}" for letter in "mfdc")]
    core += [f"{word}={'true' if word in march else 'false'}" for word in ("zba", "zbb", "zbs")]
    if "v" in letters or "zve" in march:
        # QEMU has no vectors without doubles, nor any of less than 128 bits.
        length = max([128, *map(int, re.findall(r"zvl(\d+)b", march))])
        core += ["f=true,d=true,v=true,vext_spec=v1.0,rvv_ta_all_1s=true,rvv_ma_all_1s=true", f"vlen={length}"]
    # Debian's GCC finds its helpers only by one of the names that it built them for.
    plain = base + "".join(letter for letter in "imafdc" if letter in letters or letter == "a")
    abi = f"-mabi={'ilp32' if base == 'rv32' else 'lp64'}{passed}"
    flags = f"-march={plain if passed else re.sub('[fd]', '', plain)}", abi, "-mno-relax"
    emulator = f"qemu-riscv{base[2:]}", "-cpu", ",".join(core)
    return _without_library("riscv64-unknown-elf-gcc", *flags, emulator=emulator)


def platform_for(cpu, float_abi=None):
    """QEMU's Cortex-M0 board has too little memory, so an M3 stands in and is told to fault as an M0 does."""
    core = cpu.partition("+")[0]
    if core == "host" or core.startswith("x86"):
        return Platform(("cc",))
    if core.startswith("rv"):
        return _riscv(core, float_abi)
    if core in AArch32Family.cpus:
        flags = f"-mcpu={cpu}", f"-mfloat-abi={float_abi}", "-marm"
        return _without_library("arm-none-eabi-gcc", *flags, emulator=("qemu-arm", "-cpu", core))
    if core.startswith("cortex-a"):
        return _linux(core)
    if core in ("cortex-m0", "cortex-m0plus"):
        return _board("mps2-an385", core, float_abi, "-DTRAP_UNALIGNED")
    boards = {"cortex-m3": "mps2-an385", "cortex-m4": "mps2-an386", "cortex-m55": "mps3-an547"}
    return _board(boards[core], core, float_abi)


def require(*programs):
    for program in programs:
        if shutil.which(program) is None:
            unavailable(f"needs {program}")


def require_for(cpu):
    platform = platform_for(cpu)
    require(platform.compiler[0], *platform.emulator[:1])


def call(*command, folder=None):
    """What a program prints, if it succeeds."""
    require(command[0])
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, f"{command[0]} ended with {done.returncode}: {done.stdout}{done.stderr}"
    return done.stdout


class Case(NamedTuple):
    """An export with a name of its own, its inputs, and arrays like its outputs."""

    exported: object
    inputs: list
    outputs: list


class Result(NamedTuple):
    outputs: list
    stack_bytes: int


def build(cases, folder):
    """The command that runs every case, in `folder`."""
    platform = platform_for(cases[0].exported.cpu, cases[0].exported.float_abi)
    require_for(cases[0].exported.cpu)
    declarations, rows = [], []
    for exported, inputs, outputs in cases:
        name, sizes = exported.name, ", ".join(str(array.nbytes) for array in (*inputs, *outputs))
        (folder / f"{name}.o").write_bytes(exported.object_code)
        declarations.append(f"Init {name}_init; Run {name}_run;")
        offsets = re.findall(r"_OFFSET (\d+)", exported.header) if not exported.io_bytes else []
        counts = f"{exported.arena_bytes}, {len(inputs)}, {len(outputs)}"
        placement = f"{len(offsets)}, {{{', '.join(offsets) or 0}}}"
        rows.append(f"{{{name}_init, {name}_run, {counts}, {{{sizes}}}, {placement}}},")
    (folder / "cases.h").write_text("\n".join([*declarations, "static const struct Case cases[] = {", *rows, "};"]))
    (folder / "inputs.bin").write_bytes(b"".join(array.tobytes() for case in cases for array in case.inputs))
    objects = sorted({f"{case.exported.name}.o" for case in cases})
    call(*platform.compiler, "-O1", "-I.", str(_SOURCES / "main.c"), *objects, "-lgcc", "-o", "program", folder=folder)
    return [*platform.emulator, str(folder / "program")]


def results(cases, folder):
    """What the program left in `folder`."""
    with open(folder / "outputs.bin", "rb") as stream:

        def read(like):
            return np.frombuffer(stream.read(like.nbytes), like.dtype).reshape(like.shape)

        return [Result([read(like) for like in case.outputs], int(read(np.int32(0)))) for case in cases]


def run(cases, folder):
    """The program fails if a model writes outside its arena and outputs."""
    call(*build(cases, folder), folder=folder)
    return results(cases, folder)


def count(case, folder):
    """Runs one case, and gives the instructions that each of its functions executes, the compiler's helpers too."""
    emulator, *arguments = build([case], folder)
    source, sink = os.pipe()
    command = [emulator, "-d", "op,exec,nochain", "-D", f"/dev/fd/{sink}", *arguments]
    with subprocess.Popen(command, cwd=folder, pass_fds=[sink], stderr=subprocess.DEVNULL) as process:
        os.close(sink)
        with open(source, "rb", buffering=1 << 20) as log:
            counts = _count_by_function(log, (f"{case.exported.name}_run", f"{case.exported.name}_step"))
    assert process.returncode == 0, f"{emulator} ended with {process.returncode}"
    return counts


def _count_by_function(log, entries):
    """QEMU's log lists a block's instructions when it translates it, and names it whenever it runs."""
    sizes, counts, translated, inside = {}, Counter(), 0, False
    for line in log:
        if line.startswith(b"Trace"):
            if translated:
                sizes[line], translated = (translated, line.rpartition(b"]")[2].strip().decode()), 0
            size, function = sizes[line]
            inside = function in entries or (inside and not function.startswith("measure"))
            if inside:
                counts[function] += size
        elif line.startswith(b" ---- "):
            translated += 1
    return counts
