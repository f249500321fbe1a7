"""Packages. CMake's is built; the others' libraries are linked by the flags that their manifests give."""

import json
import re

import pytest
from support import bare
from support.cli import refusal, succeeds
from support.native import model_of

import snugnet
from snugnet.errors import InputError

SMALL = """
    x = input : i8[1,6,6,8] q(0.5, -3)
    w = const random(seed=1) : i8[8,3,3,8] q(0.01, 0)
    y = conv x w : i8[1,4,4,8] q(8.0, 2)
    return y
"""
PROGRAM = """
    #include "m.h"
    static uint8_t arena[M_ARENA_BYTES] __attribute__((aligned(64))), result[M_OUTPUT0_BYTES];
    int main(void) {
        void *outputs[] = {result};
        m_init(arena);
        return m_self_test(arena, outputs) != 0;
    }
"""


def packaged(folder, package, cpu):
    snugnet.export(model_of(SMALL), cpu=cpu, name="m", package=package, self_test=True).save(folder)
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def link(folder, *flags):
    (folder / "main.c").write_text(PROGRAM)
    bare.call("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-nostdlib", "-emain", "main.c", *flags, "-lgcc", folder=folder)
    assert " T m_run" in bare.call("arm-none-eabi-nm", "a.out", folder=folder)


@pytest.mark.parametrize(("language", "source"), [("C", "main.c"), ("CXX", "main.cpp")])
def test_cmake_builds_a_program_that_passes_its_self_test(language, source, tmp_path):
    bare.require("cmake", "make")
    assert packaged(tmp_path / "my model", "cmake", "host") == ["CMakeLists.txt", "m.h", "m.o"]
    (tmp_path / source).write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.13)
        project(app {language})
        add_subdirectory("my model")
        add_executable(app {source})
        target_link_libraries(app snugnet::m m)
    """)

    bare.call("cmake", "-Werror=dev", "-S", ".", "-B", "build", folder=tmp_path)
    bare.call("cmake", "--build", "build", folder=tmp_path)
    bare.call(str(tmp_path / "build" / "app"))

    bare.call("cmake", "--build", "build", "--target", "clean", folder=tmp_path)
    assert (tmp_path / "my model" / "m.o").exists()


def test_arduino_finds_a_library_by_the_core(tmp_path):
    assert packaged(tmp_path, "arduino", "cortex-m4") == [
        "library.properties",
        "src/cortex-m4/libsnugnet_m.a",
        "src/m.h",
    ]
    fields = dict(line.split("=", 1) for line in (tmp_path / "library.properties").read_text().splitlines())

    assert all(fields[key] for key in ("name", "version", "author", "maintainer", "sentence", "paragraph", "url"))
    assert fields["precompiled"] == "true"
    link(tmp_path, "-Isrc", "-Lsrc/cortex-m4", fields["ldflags"])


def test_arduino_finds_a_risc_v_library_by_the_chip(tmp_path):
    assert "src/esp32c3/libsnugnet_m.a" in packaged(tmp_path, "arduino", "rv32imc")
    with pytest.raises(InputError, match="an Arduino library is for"):
        packaged(tmp_path / "other", "arduino", "cortex-a53")
    assert not (tmp_path / "other").exists()


def test_platformio_is_given_flags_that_link(tmp_path):
    packaged(tmp_path, "platformio", "cortex-m4")
    build = json.loads((tmp_path / "library.json").read_text())["build"]

    link(tmp_path, f"-I{build['includeDir']}", *build["flags"])


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_a_zephyr_module_names_files_that_exist(cpu, tmp_path):
    packaged(tmp_path, "zephyr", cpu)
    build = dict(re.findall(r"^  (\w+): (.*)", (tmp_path / "zephyr" / "module.yml").read_text(), re.MULTILINE))
    script, options = (
        (tmp_path / build["cmake"] / "CMakeLists.txt").read_text(),
        (tmp_path / build["kconfig"]).read_text(),
    )

    include, archive = re.findall(r'"\$\{ZEPHYR_CURRENT_MODULE_DIR\}/(.*)"', script)
    assert f"config {re.search(r'if.CONFIG_([A-Z_]+)', script)[1]}\n" in options
    assert ("imply FPU" in options) == (cpu == "cortex-m55")
    link(tmp_path, f"-I{include}", "-DM_ANY_CPU", archive, "-Wl,--no-warn-mismatch")


def test_a_package_replaces_its_own_build_files_and_no_others(tmp_path):
    snugnet.save(model_of(SMALL), source := tmp_path / "small.tflite")
    command = "export", source, "-o", tmp_path, "--cpu", "cortex-m4", "--package", "cmake"
    for _ in range(2):
        assert "CMakeLists.txt" in succeeds(*command)
    assert "CMakeLists.txt" in refusal(*command, "--name", "second")

    (tmp_path / "CMakeLists.txt").write_text("project(mine)")

    assert "a directory of its own" in refusal(*command)
    assert (tmp_path / "CMakeLists.txt").read_text() == "project(mine)" and not (tmp_path / "second.o").exists()


def test_an_unknown_package_is_named():
    with pytest.raises(InputError, match=r"cmake, zephyr, arduino, platformio.*'make'"):
        snugnet.export(model_of(SMALL), cpu="host", package="make")


@pytest.mark.parametrize("package", ["cmake", "zephyr", "arduino", "platformio"])
def test_a_package_replaces_no_file_that_it_did_not_write(package, tmp_path):
    exported = snugnet.export(model_of(SMALL), cpu="cortex-m4", name="m", package=package)
    exported.save(tmp_path)

    for path in exported.paths(tmp_path):
        ours = path.read_bytes()
        path.write_text("int mine;")
        with pytest.raises(InputError, match=f"{path.name} is not of this package"):
            exported.save(tmp_path)
        assert path.read_text() == "int mine;"
        path.write_bytes(ours)
        exported.save(tmp_path)
