"""GCC's names for CPUs, the header's guard, and which programs an object links into."""

import subprocess
from functools import cache

import pytest
from support import bare
from support.native import model_of

import snugnet
from snugnet.codegen import compiler
from snugnet.codegen.cpus import find_cpu
from snugnet.codegen.language import POINTER, U8, Function
from snugnet.errors import InputError
from snugnet.exporter.footprint import stack_bytes

INTEGERS = (
    "x = input : i8[1,4,4,16] q(0.5, 0)\nw = const random(seed=1) : i8[8,1,1,16] q(0.01, 0)\ny = conv x w\nreturn y"
)
FLOATS = "x = input : f32[9]\ny = mul x x\nreturn y"
ARM, RISCV = "arm-none-eabi-gcc", "riscv64-unknown-elf-gcc"


@cache
def exported(text, cpu, float_abi=None):
    return snugnet.export(model_of(text), cpu=cpu, float_abi=float_abi)


def complaints(export, command, folder):
    """What compiling and linking a program with the export prints."""
    bare.require(command.split()[0])
    export.save(folder)
    (folder / "main.c").write_text('#include "model.h"\nfloat _start(float x) { model_run(0, 0, 0); return x; }\n')
    flags = "-nostdlib", "-ffreestanding", "-Wall", "-Wundef", "-Wl,--no-warn-execstack", "main.c", "model.o", "-lgcc"
    return subprocess.run([*command.split(), *flags], cwd=folder, capture_output=True, text=True, timeout=60).stderr


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        ("cortex-m7+nofp.dp", "cortex-m7"),
        ("cortex-m55+nomve.fp+nofp.dp+cdecp0", "cortex-m55"),
        ("cortex-m85+nopacbti", "cortex-m85"),
        ("cortex-m33+nodsp+dsp", "cortex-m33"),
        (" -mcpu=Cortex-M4 ", "cortex-m4"),
        ("cortex-m0plus.small-multiply", "cortex-m0plus"),
        ("cortex-a53+crypto+crc", "cortex-a53"),
        ("cortex-a76.cortex-a55+dotprod", "cortex-a76"),
        ("cortex-a15.cortex-a7", "cortex-a15"),
        ("-march=rv32imc_zicsr_zifencei", "rv32imc"),
        ("rv32imafc_zicsr_zifencei_xesppie", "rv32imafc"),
        ("rv32i2p1_m2p0_a2p1_c2p0_zicsr2p0", "rv32imac"),
        ("rv32imac_zicsr_zifencei_zba_zbb_zbs_zbkb", "rv32imacb"),
        ("RV64IMAFDCV_Zvl128b", "rv64gcv"),
    ],
)
def test_spellings_of_gcc(spelling, plain):
    assert find_cpu(spelling) == find_cpu(plain)


@pytest.mark.parametrize(
    ("cpu", "float_abi", "cause"),
    [
        ("rv32ec", None, "lacks the base I"),
        ("rv128i", None, "not spelt as"),
        ("rv32imc+nofp", None, "not spelt as"),
        ("rv64gcv_zvl100b", None, "power of two"),
        ("rv32imc", "hard", "needs an FPU"),
        ("cortex-a53+dotprod", None, "no option"),
        ("host+nosimd", None, "no option"),
    ],
)
def test_bad_names_are_refused(cpu, float_abi, cause):
    with pytest.raises(InputError, match=cause):
        find_cpu(cpu, float_abi)


@pytest.mark.parametrize(
    ("text", "cpu", "float_abi", "program"),
    [
        *(
            (INTEGERS, "cortex-m4", None, f"{ARM} -mcpu=cortex-m4 -mfloat-abi={abi}")
            for abi in ("soft", "softfp", "hard")
        ),
        *((FLOATS, "cortex-m4", None, f"{ARM} -mcpu=cortex-m4 -mfloat-abi={abi}") for abi in ("softfp", "hard")),
        (FLOATS, "cortex-m4", "soft", f"{ARM} -mcpu=cortex-m4 -mfloat-abi=hard"),
        (FLOATS, "cortex-m7+nofp.dp", None, f"{ARM} -mcpu=cortex-m7+nofp.dp -mfloat-abi=softfp"),
        (INTEGERS, "cortex-m0plus", None, f"{ARM} -mcpu=cortex-m7 -mfloat-abi=hard"),
        (INTEGERS, "cortex-m55", None, f"{ARM} -mcpu=cortex-m55 -mfloat-abi=softfp"),
        (INTEGERS, "cortex-m55", None, f"{ARM} -mcpu=cortex-m55+nofp -mfloat-abi=hard"),
        *((INTEGERS, "cortex-a7", None, f"{ARM} -mcpu=cortex-a7 -mfloat-abi={abi}") for abi in ("softfp", "hard")),
        (INTEGERS, "rv32imc", None, f"{RISCV} -march=rv32imac -mabi=ilp32"),
        (FLOATS, "rv32imafc", None, f"{RISCV} -march=rv32imafc -mabi=ilp32f"),
        (FLOATS, "rv32imafc", "softfp", f"{RISCV} -march=rv32imafc -mabi=ilp32"),
        (INTEGERS, "rv64gcv", None, f"{RISCV} -march=rv64gcv -mabi=lp64d"),
        (INTEGERS, "rv32imacb_zve32x_zvl128b", None, f"{RISCV} -march=rv32imac_zba_zbb_zbs_zve32x_zvl128b -mabi=ilp32"),
        (INTEGERS, "cortex-a55", None, "aarch64-linux-gnu-gcc"),
    ],
    ids=lambda value: {INTEGERS: "integers", FLOATS: "floats"}.get(value),
)
def test_an_object_links_wherever_it_can_run(text, cpu, float_abi, program, tmp_path):
    assert complaints(exported(text, cpu, float_abi), program, tmp_path) == ""


@pytest.mark.parametrize(
    ("text", "cpu", "program", "need"),
    [
        (INTEGERS, "cortex-m4", "cc", "a Cortex-M core"),
        (INTEGERS, "cortex-m4", f"{ARM} -mcpu=cortex-m0plus", "Thumb-2"),
        (INTEGERS, "cortex-m4", f"{ARM} -mcpu=cortex-m3", "the DSP extension"),
        (FLOATS, "cortex-m4", f"{ARM} -mcpu=cortex-m4 -mfloat-abi=soft", "an FPU"),
        (INTEGERS, "cortex-m55", f"{ARM} -mcpu=cortex-m7 -mfloat-abi=hard", "an Armv8-M"),
        (INTEGERS, "cortex-m55", f"{ARM} -mcpu=cortex-m33 -mfloat-abi=hard", "Helium"),
        (INTEGERS, "cortex-m55", f"{ARM} -mcpu=cortex-m55 -mfloat-abi=soft", "Helium"),
        (INTEGERS, "cortex-a7", f"{ARM} -mcpu=cortex-m7", "a Cortex-A core"),
        (INTEGERS, "cortex-a7", f"{ARM} -mcpu=cortex-a9+nosimd -mfloat-abi=hard", "NEON"),
        (INTEGERS, "cortex-a55", f"{ARM} -mcpu=cortex-a55", "an AArch64 core"),
        (INTEGERS, "rv32imc", f"{RISCV} -march=rv64imac -mabi=lp64", "a 32-bit RISC-V core"),
        (INTEGERS, "rv32imc", f"{RISCV} -march=rv32iac -mabi=ilp32", "the M extension"),
        (INTEGERS, "rv32imc", f"{RISCV} -march=rv32imafc -mabi=ilp32f", "-mabi=ilp32"),
        (INTEGERS, "rv64gcv", f"{RISCV} -march=rv64gc -mabi=lp64d", "Zve32x"),
    ],
    ids=lambda value: {INTEGERS: "integers", FLOATS: "floats"}.get(value),
)
def test_the_header_stops_a_build_for_the_wrong_core(text, cpu, program, need, tmp_path):
    assert f'#error "model.o was exported for {cpu}, and needs {need}' in complaints(
        exported(text, cpu), program, tmp_path
    )
    assert "#error" not in complaints(exported(text, cpu), f"{program} -DMODEL_ANY_CPU -c", tmp_path)


@pytest.mark.parametrize("size", [256, 1 << 11, 1 << 13, 1 << 22])
@pytest.mark.parametrize("cpu", ["rv32imc", "rv64gcb", "cortex-a7"])
def test_the_stack_bound_counts_large_frames(cpu, size, capfd):
    isa = find_cpu(cpu).isa
    function = Function("model_run", isa.word, [POINTER])
    function.run(function.parameters[0], function.stack(U8.times(size), alignment=8))

    assembly = compiler.assembly(compiler.module_text([function]), isa.machine)

    assert size <= stack_bytes(assembly, "model", isa.machine.triple) <= size + 256
    assert capfd.readouterr().err == "", "LLVM complains of a name that it does not know"
