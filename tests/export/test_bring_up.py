"""The self-test, hooks, sections and the hash, in programs that run on this machine."""

import hashlib
import json
import re
from pathlib import Path

import pytest
from support import bare
from support.cli import refusal, succeeds
from support.native import model_of
from support.shared import model_path

import snugnet
from snugnet.errors import InputError

TWO_LAYERS = """
    x = input : i8[1,6,6,8] q(0.5, -3)
    w = const random(seed=1) : i8[8,3,3,8] q(0.01, 0)
    a = conv x w : i8[1,4,4,8] q(8.0, 2)
    v = const random(seed=2) : i8[5,2,2,8] q(0.01, 0)
    y = conv a v : i8[1,3,3,5] q(40.0, 0)
    return y
"""
MIXED = """
    x = input : f32[5,3]
    i = input : i32[2]
    g = gather x i axis=0
    y = mul g g
    r = sqrt x
    return y, r
"""
STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Werror", "-pedantic"]
SELF_TEST = r"""
    #include <stdalign.h>
    #include <stdio.h>
    #include "model.h"
    alignas(64) static char arena[MODEL_ARENA_BYTES], first[4096], second[4096];
    int main(void) {
        void *outputs[] = {first, second};
        model_init(arena);
        printf("%ld", model_self_test(arena, outputs));
    }
"""


@pytest.fixture
def small_file(tmp_path):
    snugnet.save(model_of(TWO_LAYERS), tmp_path / "small.tflite")
    return tmp_path / "small.tflite"


def run(folder, source, compiler=("cc", "-std=c11")):
    (folder / "main.c").write_text(source)
    bare.call(*compiler, *STRICT, "main.c", "-x", "none", "model.o", "-o", "main", folder=folder)
    return bare.call(str(folder / "main"))


@pytest.mark.parametrize("text", [TWO_LAYERS, MIXED], ids=["int8", "floats and indices"])
@pytest.mark.parametrize("compiler", [("cc", "-std=c11"), ("c++", "-std=c++11", "-x", "c++")], ids=["C", "C++"])
def test_the_self_test_passes(text, compiler, tmp_path):
    snugnet.export(model_of(text), cpu="host", self_test=True).save(tmp_path)

    assert run(tmp_path, SELF_TEST, compiler) == "0"


@pytest.mark.parametrize("name", ["mlperf_kws_int8", "tflm_dtln_lstm_int8"])
def test_the_options_hold_with_state_and_in_the_least_ram(name, tmp_path):
    """On an emulated Cortex-M4, where the layers take turns and the input and the output lie in the arena."""
    bare.require_for("cortex-m4")
    settings = {"self_test": True, "hooks": True, "section": ".text.model", "package": "platformio"}
    model = snugnet.load(model_path(f"{name}.tflite"))
    snugnet.export(model, cpu="cortex-m4", prefer="memory", io_in_arena=True, **settings).save(tmp_path)
    (tmp_path / "main.c").write_text(r"""
        #include "model.h"
        #include "system_calls.h"
        static _Alignas(64) uint8_t arena[MODEL_ARENA_BYTES];
        static int inside = -1, faults, entered[MODEL_LAYER_COUNT];
        void model_before_layer(int layer) { faults += inside != -1, inside = layer, entered[layer]++; }
        void model_after_layer(int layer) { faults += inside != layer, inside = -1; }
        int main(void) {
            void *outputs[] = {arena + MODEL_OUTPUT0_OFFSET};
            model_init(arena);
        #ifdef MODEL_STATE_BYTES
            static _Alignas(64) uint8_t state[MODEL_STATE_BYTES];
            faults += model_self_test(arena, state, outputs);
        #else
            faults += model_self_test(arena, outputs);
        #endif
            for (int layer = 0; layer < MODEL_LAYER_COUNT; layer++) faults += !entered[layer];
            return faults != 0;
        }
    """)
    flags = (
        "-mcpu=cortex-m4",
        "-O1",
        "-nostdlib",
        "-ffreestanding",
        "-Iinclude",
        "-I",
        Path(bare.__file__).with_name("harness"),
    )

    bare.call("arm-none-eabi-gcc", *flags, "main.c", "-Llib", "-lsnugnet_model", "-lgcc", folder=tmp_path)
    bare.call("qemu-arm", "-cpu", "max", "a.out", folder=tmp_path)


def test_the_self_test_notices_damaged_weights(tmp_path):
    exported = snugnet.export(model_of(TWO_LAYERS), cpu="host", self_test=True)
    exported.save(tmp_path)
    code, constants = bytearray(exported.object_code), exported._image.constants
    start = code.index(constants.tobytes()) + constants.size // 3
    code[start : start + 16] = bytes(16)
    (tmp_path / "model.o").write_bytes(code)

    assert int(run(tmp_path, SELF_TEST)) > 0


def test_hooks_surround_each_layer(tmp_path):
    model = model_of(TWO_LAYERS)
    model.graph.outputs[0].name = 'y" */ \\'
    snugnet.export(model, cpu="host", hooks=True, self_test=True).save(tmp_path)
    source = r"""
        static const char *const names[MODEL_LAYER_COUNT] = MODEL_LAYER_NAMES;
        void model_before_layer(int layer) { printf("<%s|", names[layer]); }
        void model_after_layer(int layer) { printf("%d>", layer); }
    """

    first, second = (op.label for op in model.graph)
    assert run(tmp_path, SELF_TEST + source) == f"<{first}|0><{second}|1>0"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["weights=.ext_flash"], {"weights": ".ext_flash", "code": ".text"}),
        (["code=.itcm", "weights=ospi"], {"weights": "ospi", "code": ".itcm"}),
        (["code=.itcm", ".model"], {"weights": ".model", "code": ".itcm"}),
        ([".model"], {"weights": ".model", "code": ".model"}),
    ],
)
def test_sections_take_the_weights_and_the_code(flags, expected, small_file, tmp_path):
    command = "export", small_file, "-o", tmp_path, "--cpu", "cortex-m4", "--self-test", "--json"
    facts = json.loads(succeeds(*command, *(f"--section={flag}" for flag in flags)))

    symbols = re.findall(r" ([FO]) (\S+)\t", bare.call("arm-none-eabi-objdump", "-t", tmp_path / "model.o"))
    assert set(symbols) == {("O", expected["weights"]), ("F", expected["code"])}
    code, data, zeros = bare.call("arm-none-eabi-size", tmp_path / "model.o").splitlines()[1].split()[:3]
    assert (int(code), data, zeros) == (facts["flash_bytes"], "0", "0")


def test_a_program_runs_from_one_section(tmp_path):
    snugnet.export(model_of(TWO_LAYERS), cpu="host", self_test=True, section=".model").save(tmp_path)

    assert run(tmp_path, SELF_TEST) == "0"


@pytest.mark.parametrize(
    "section", ['a" b', "", ".bss", ".bss.model", ".debug_info", "model_run", {"arena": ".sram"}, 3]
)
def test_a_section_that_would_lose_the_model_is_refused(section):
    with pytest.raises(InputError, match="section"):
        snugnet.export(model_of(TWO_LAYERS), cpu="cortex-m4", section=section)


def test_an_unknown_part_is_refused_on_the_command_line(small_file, tmp_path):
    assert "not for 'data'" in refusal("export", small_file, "-o", tmp_path, "--cpu", "host", "--section", "data=.x")


def test_the_hash_is_the_files_until_the_model_changes(small_file):
    model, digest = snugnet.load(small_file), hashlib.sha256(small_file.read_bytes()).hexdigest()
    assert f'#define MODEL_HASH "{digest}"\n' in snugnet.export(model, cpu="cortex-m4").header

    texts = TWO_LAYERS, TWO_LAYERS, TWO_LAYERS.replace("seed=2", "seed=3")
    made = [snugnet.export(each, cpu="cortex-m4").model_hash for each in (*map(model_of, texts), model.copy())]
    assert made[0] == made[1] != made[2] and made[3] != digest
