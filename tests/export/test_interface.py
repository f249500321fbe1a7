"""The export command, the header, and what each CPU gets."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from support import bare
from support.cli import refusal, succeeds
from support.native import model_of

import snugnet
from snugnet.codegen.cpus import CPUS
from snugnet.errors import InputError, UnsupportedError
from snugnet.reference import evaluate

SMALL = """
    x = input : i8[1,6,6,32] q(0.5, -3)
    w = const random(seed=1) : i8[8,3,3,32] q(0.01, 0)
    b = const random(seed=2) : i32[8] q(0.005, 0)
    y = conv x w b : i8[1,4,4,8] q(8.0, 2)
    return y
"""
LOOKUP = """
    x = input : i8[5,2] q(0.5, 0)
    i = input : i32[1]
    y = gather x i axis=0
    return y
"""
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


@pytest.fixture
def small_file(tmp_path):
    snugnet.save(model_of(SMALL), tmp_path / "small.tflite")
    return tmp_path / "small.tflite"


def build_and_run(folder, source, *objects, compiler=("cc", "-std=c11")):
    (folder / "main.c").write_text(source)
    bare.call(*compiler, *STRICT, "main.c", "-x", "none", *objects, "-o", "main", folder=folder)
    return bare.call(str(folder / "main"))


def test_the_command_writes_two_files_and_prints_their_sizes(small_file, tmp_path):
    folder = tmp_path / "new" / "folder"
    text = succeeds("export", small_file, "-o", folder, "--cpu", "cortex-m4")
    facts = json.loads(succeeds("export", small_file, "-o", folder, "--cpu", "cortex-m4", "--json"))

    assert sorted(path.name for path in folder.iterdir()) == ["model.h", "model.o"]
    for size in ("flash", "arena", "stack"):
        assert re.search(rf"{size} +{facts[f'{size}_bytes']:,} B", text)
    assert f"#define MODEL_ARENA_BYTES {facts['arena_bytes']}\n" in (folder / "model.h").read_text()
    code, data, zeros = bare.call("arm-none-eabi-size", folder / "model.o").splitlines()[1].split()[:3]
    assert (int(code), data, zeros) == (facts["flash_bytes"], "0", "0")


@pytest.mark.parametrize("compiler", [("cc", "-std=c11"), ("c++", "-std=c++11", "-x", "c++")], ids=["C", "C++"])
def test_two_models_link_into_one_program_and_names_stay_text(compiler, tmp_path):
    model, name = model_of(SMALL), '*/ #include "x"\n#error ??/ \\ é'
    model.graph.inputs[0].name = name
    snugnet.export(model, cpu="host", name="first").save(tmp_path)
    snugnet.export(model, cpu="host", name="second", arithmetic="float").save(tmp_path)
    source = r"""
        #include <stdalign.h>
        #include <stdio.h>
        #include "first.h"
        #include "second.h"
        #include "first.h"
        alignas(64) static char arena[FIRST_ARENA_BYTES + SECOND_ARENA_BYTES];
        static FIRST_INPUT0_TYPE x[FIRST_INPUT0_ELEMENTS];
        static FIRST_OUTPUT0_TYPE y[FIRST_OUTPUT0_BYTES], z[SECOND_OUTPUT0_BYTES];
        int main(void) {
            const int shape[FIRST_INPUT0_RANK] = FIRST_INPUT0_SHAPE;
            const void *inputs[FIRST_INPUT_COUNT] = {x};
            void *outputs[] = {y, z};
            first_init(arena), first_run(arena, inputs, outputs);
            second_init(arena), second_run(arena, inputs, outputs + 1);
            printf("%s|%d %g %d|%d %d", FIRST_INPUT0_NAME, shape[3], FIRST_INPUT0_SCALE, 1-FIRST_INPUT0_ZERO_POINT,
                   y[5], z[5]);
        }
    """
    printed = build_and_run(tmp_path, source, "first.o", "second.o", compiler=compiler)

    zeros = [np.zeros((1, 6, 6, 32), np.int8)]
    cells = [snugnet.Session(model, arithmetic=kind).run(zeros)[0].flat[5] for kind in ("integer", "float")]
    assert printed == f"{name}|32 0.5 4|{cells[0]} {cells[1]}"
    assert (tmp_path / "first.h").read_text().count("#include") == 1


def test_an_index_outside_its_axis_is_reported_until_the_next_run(tmp_path):
    snugnet.export(model_of(LOOKUP), cpu="host").save(tmp_path)
    source = r"""
        #include <stdio.h>
        #include "model.h"
        static _Alignas(64) char arena[MODEL_ARENA_BYTES];
        int main(void) {
            int8_t x[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, y[2];
            model_init(arena);
            for (int32_t i = 5; i > 3; i--) {
                model_run(arena, (const void *[]){x, &i}, (void *[]){y});
                printf("%d %d,", model_failed(arena), y[1]);
            }
        }
    """
    assert build_and_run(tmp_path, source, "model.o") == "1 2,0 10,"


@pytest.mark.parametrize(
    ("cpu", "float_abi", "present", "absent"),
    [
        ("cortex-a76", None, r"sdot\s.*\.4b\[3\]", "smlal"),
        ("cortex-a76+nodotprod", None, r"smlal2?\s.*\.h\[7\]", "sdot"),
        ("cortex-a76+nosimd", None, "madd", r"\bv\d+\."),
        ("cortex-m55", None, "vmlava.s8", "smlad"),
        ("cortex-m55", "soft", "smlad", r"\tv\w+"),
        ("cortex-m85+nomve", None, "smlad", "vmlava"),
        ("cortex-m4", None, "smlad", "vmlava"),
        ("cortex-m33+nodsp", None, r"\bmla\b", "smlad|smlabb"),
        ("Cortex-M0+", None, "muls", r"\bmla\b"),
    ],
)
def test_each_cpu_gets_its_own_instructions(cpu, float_abi, present, absent):
    code = snugnet.export(model_of(SMALL), cpu=cpu, float_abi=float_abi).assembly.partition("model.constants:")[0]

    assert re.search(present, code) and not re.search(absent, code)


@pytest.mark.parametrize("cpu", [cpu for cpu in CPUS if cpu.startswith("cortex-m")])
def test_objects_link_with_gcc_for_every_cortex_m(cpu, tmp_path, capfd):
    exported = snugnet.export(model_of(LOOKUP), cpu=cpu)
    exported.save(tmp_path)
    (tmp_path / "main.c").write_text('#include "model.h"\nvoid _start(void) { model_run(0, 0, 0); }\n')
    # Debian's GCC is older than these two cores.
    core = {"cortex-m52": "cortex-m55", "cortex-m85": "cortex-m55"}.get(cpu, cpu)
    flags = f"-mcpu={core}", f"-mfloat-abi={exported.float_abi}", "-nostdlib", "-ffreestanding", "-Wl,--fatal-warnings"

    bare.call("arm-none-eabi-gcc", *flags, "main.c", "model.o", "-lgcc", folder=tmp_path)

    assert capfd.readouterr().err == "", "LLVM complains of a name that it does not know"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cpu": "cortex-m99"}, "unknown CPU 'cortex-m99'.*cortex-m55"),
        ({"cpu": "cortex-m4+nomve"}, r"no option '\+nomve'; it takes \+nodsp, \+nofp"),
        ({"cpu": "cortex-m3", "float_abi": "hard"}, "needs an FPU"),
        ({"cpu": "cortex-m4", "float_abi": "firm"}, "not 'firm'"),
        ({"cpu": "host", "float_abi": "soft"}, "only Cortex-M"),
        ({"cpu": "host", "name": "../my-model"}, "C identifier"),
        ({"cpu": "host", "arithmetic": "exact"}, "arithmetic"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        snugnet.export(model_of(SMALL), **settings)


def test_an_operator_without_a_kernel_is_refused_by_name(tmp_path):
    snugnet.save(model_of("x = input : f32[1,4]\nrest = floor_mod x x\nreturn rest"), tmp_path / "float.tflite")

    line = refusal("export", tmp_path / "float.tflite", "-o", tmp_path / "out", "--cpu", "cortex-m55")

    assert "no kernel for floor_mod" in line and "rest" in line
    assert not (tmp_path / "out").exists()


def test_an_open_batch_is_1_and_other_open_sizes_are_refused(tmp_path):
    batched = model_of("x = input : i8[n,4] q(0.5, 0)\ny = add x x\nreturn y")
    assert "MODEL_OUTPUT0_SHAPE {1, 4}" in snugnet.export(batched, cpu="host").header
    with pytest.raises(UnsupportedError, match="fixed sizes, but input 'x'"):
        snugnet.export(model_of("x = input : i8[1,n] q(0.5, 0)\ny = add x x\nreturn y"), cpu="host")


def test_outputs_that_are_inputs_constants_or_repeats_are_copied(tmp_path):
    model = model_of("x = input : i8[3] q(0.5, 0)\nc = const [1, 2] : i32[2]\ny = add x x\nreturn x, c, y, y")
    inputs = [np.int8([1, -2, 3])]
    case = bare.Case(snugnet.export(model, cpu="host"), inputs, evaluate(model.graph, inputs))

    np.testing.assert_equal(bare.run([case], tmp_path)[0].outputs, case.outputs)


def test_the_output_must_be_a_directory_and_spare_the_input(small_file, tmp_path):
    assert "cannot make the directory" in refusal("export", small_file, "-o", small_file, "--cpu", "host")
    source = small_file.rename(tmp_path / "model.o")
    assert "is the input file" in refusal("export", source, "-o", tmp_path, "--cpu", "host")


def test_the_cortex_m55_example(small_file, monkeypatch, capsys):
    bare.require_for("cortex-m55")
    monkeypatch.setattr(sys, "argv", ["run.py", str(small_file)])

    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "cortex_m55" / "run.py"), run_name="__main__")

    assert "gives the same bytes" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["stdint", "StdInt"])
def test_a_header_that_would_include_itself_is_refused(name):
    assert re.findall(r"#include <(\w+)", snugnet.export(model_of(SMALL), cpu="host").header) == [name.lower()]
    with pytest.raises(InputError, match="would include itself"):
        snugnet.export(model_of(SMALL), cpu="host", name=name)


def test_a_header_that_could_hide_the_librarys_gets_a_warning():
    with pytest.warns(UserWarning, match=r"signal\.h can hide the C library's"):
        snugnet.export(model_of(SMALL), cpu="host", name="signal")
