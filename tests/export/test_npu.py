"""An export of a compiled file runs the CPU's operators itself, and hands the rest to the Ethos-U driver."""

import ctypes
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import bare, oracles
from support.equivalence import noise_for
from support.shared import unavailable
from support.vela import as_vela_compiles, emulated, forked, model_of

import snugnet
from snugnet.formats import to_bytes
from snugnet.plan import blocks
from snugnet.targets.ethos_u import vela
from snugnet.targets.ethos_u.emulator.program import DriverPayload

pytest.importorskip("ethosu")
STAND_IN = Path(bare.__file__).with_name("harness") / "ethosu_stand_in.c"
MIXED = """x = input : i8[1,12,12,3] q(0.05, 3); w = const random(seed=1) : i8[12,3,3,3] q(0.003, 0)
    v = const random(seed=2) : i8[5,1,1,3] q(0.01, 0); u = const random(seed=3) : i8[5,3,3,5] q(0.003, 0)
    a = conv x w padding=same_upper : q(0.1, -5); b = depth_to_space a block=2; c = conv b v : q(0.2, 7)
    d = conv c u padding=same_upper : q(0.2, 7); y = add c d : q(0.3, 0)"""
BYPASSED = """x = input : i8[1,6,6,4] q(0.05, 3); w = const random(seed=1) : i8[4,3,3,4] q(0.003, 0)
    a = conv x w padding=same_upper : q(0.1, -5); b = conv a w padding=same_upper : q(0.1, -5)
    c = depth_to_space b block=2; d = reshape c shape=(1,6,6,4); y = mul a d : q(0.3, 0)"""
"""Its `a` goes from one stream to the next, and the file does not say so."""
_POINTER = ctypes.c_void_p
_NPU = ctypes.CFUNCTYPE(
    ctypes.c_int, _POINTER, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_size_t), ctypes.c_int
)
MAIN = """#include "model.h"
static _Alignas(MODEL_ARENA_ALIGNMENT) unsigned char arena[MODEL_ARENA_BYTES];
int failed(const void *room) { return model_failed(room); }
int main(void) {
    static int8_t x[MODEL_INPUT0_ELEMENTS], y[MODEL_OUTPUT0_ELEMENTS];
    model_run(arena, (const void *[]){x}, (void *[]){y});
    return failed(arena);
}
"""


@pytest.fixture(autouse=True)
def quick_vela(monkeypatch):
    monkeypatch.setattr(vela, "execute", forked)


def bytes_at(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


@_NPU
def emulated_npu(payload, size, bases, sizes, count):
    regions = [bytes_at(bases[n], sizes[n]) for n in range(count)]
    DriverPayload(bytes_at(payload, size)).run(*regions, *[np.zeros(0, np.uint8)] * (3 - count))
    return 0


@pytest.mark.parametrize("lines", [MIXED, BYPASSED], ids=["mixed", "bypassed"])
@pytest.mark.parametrize(
    ("target", "on_cpu"), [("ethos-u55-128", ()), ("ethos-u85-256", ()), ("ethos-u65-256", ("ADD",))]
)
def test_the_host_gives_the_oracles_outputs_through_a_stand_in_driver(target, on_cpu, lines, tmp_path):
    model = model_of(lines)
    compiled = as_vela_compiles(to_bytes(model), target, on_cpu=on_cpu)
    exported = snugnet.export(compiled, cpu="host", self_test=True)
    exported.save(tmp_path)
    (tmp_path / "main.c").write_text(MAIN + "int test(void *room, void *y) { return model_self_test(room, &y); }")
    bare.call(
        "cc", "-shared", "-fPIC", "-Wall", "-Werror", "main.c", STAND_IN, "model.o", "-o", "m.so", folder=tmp_path
    )
    library, [x] = ctypes.CDLL(str(tmp_path / "m.so")), noise_for(model.graph)
    [want] = oracles.micro(to_bytes(model))([x])
    room, y = blocks.allocate(exported.arena_bytes + 64), np.zeros_like(want)
    room[...] = 0xA5

    def fails():
        arena = _POINTER(blocks.address(room))
        library.model_run(arena, (_POINTER * 1)(x.ctypes.data), (_POINTER * 1)(y.ctypes.data))
        return library.failed(arena)

    assert fails(), "the driver's error is not passed on"
    _POINTER.in_dll(library, "npu").value = ctypes.cast(emulated_npu, _POINTER).value
    assert not fails()
    np.testing.assert_array_equal(y, want)
    np.testing.assert_array_equal(emulated(compiled, [x])[0], want)
    ends = _POINTER(blocks.address(room)), _POINTER(y.ctypes.data)
    assert library.test(*ends) == 0
    _POINTER.in_dll(library, "npu").value = None
    assert library.test(*ends) > 0, "an earlier run's answer passed the self-test"
    assert set(room[exported.arena_bytes :]) == {0xA5}
    assert f'#define MODEL_NPU "{target}"' in exported.header


def test_the_self_test_and_the_report_hold_for_a_compiled_file(tmp_path):
    compiled = as_vela_compiles(to_bytes(model_of(MIXED)), "ethos-u65-256", on_cpu=("ADD",))
    snugnet.export(compiled, cpu="host", self_test=True, section="weights").save(tmp_path)
    (tmp_path / "main.c").write_text(f"""{MAIN}
        int wrong(void) {{ return (int)model_self_test(arena, (void *[]){{(int8_t[MODEL_OUTPUT0_BYTES]){{0}}}}); }}""")
    bare.call("cc", "-shared", "-fPIC", "main.c", STAND_IN, "model.o", "-o", "m.so", folder=tmp_path)
    library = ctypes.CDLL(str(tmp_path / "m.so"))

    assert library.wrong() > 0, "there is no NPU yet"
    _POINTER.in_dll(library, "npu").value = ctypes.cast(emulated_npu, _POINTER).value
    assert library.wrong() == 0
    assert any("invoke" in layer.kernel for layer in snugnet.report(compiled, cpu="cortex-m55").firmware.layers)


@pytest.mark.parametrize(("cpu", "abi"), [("cortex-m55", "hard"), ("cortex-m33", "soft")])
def test_it_links_for_a_cortex_m_and_needs_only_the_driver(cpu, abi, tmp_path):
    if not shutil.which("arm-none-eabi-gcc"):
        unavailable("arm-none-eabi-gcc is not installed")
    compiled = as_vela_compiles(to_bytes(model_of(MIXED)), "ethos-u55-128")
    snugnet.export(compiled, cpu=cpu, float_abi=abi).save(tmp_path)
    (tmp_path / "main.c").write_text(MAIN)
    flags = f"-mcpu={cpu}", f"-mfloat-abi={abi}", "-nostartfiles", "-Wl,-e,main", "-Wall", "-Werror"
    bare.call("arm-none-eabi-gcc", *flags, "main.c", STAND_IN, "model.o", "-o", "main.elf", folder=tmp_path)

    needed = {
        name for name in bare.call("arm-none-eabi-nm", "-uj", tmp_path / "model.o").split() if "aeabi" not in name
    }
    assert needed == {"ethosu_reserve_driver", "ethosu_invoke_v3", "ethosu_release_driver"}
    symbols = bare.call("arm-none-eabi-nm", tmp_path / "main.elf").splitlines()
    assert [int(line.split()[0], 16) % 32 for line in symbols if line.endswith("model.constants")] == [0]
