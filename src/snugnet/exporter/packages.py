"""An export laid out as a library of CMake, Zephyr, Arduino or PlatformIO.

Of the model, only its `name`, which is a C identifier, and its hash go into build files.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from snugnet.errors import InputError
from snugnet.exporter.header import MAKER

Files = dict[str, str | bytes]
"""By their paths within the package. The text files are the build's."""

_VERSION = "1.0.0"
_ARDUINO_CHIPS = {
    "cortex-m0": ("cortex-m0plus",),
    "cortex-m7": ("imxrt1062",),
    "ilp32": ("rv32imac", "esp32c2", "esp32c3", "esp32c5", "esp32c6", "esp32h2"),
    "ilp32f": ("esp32p4",),
}
"""Values of `build.mcu` that are not the core's name, by the core or by RISC-V's ABI."""


class Contents(NamedTuple):
    name: str
    model_hash: str
    object_code: bytes
    header: bytes
    symbols: Sequence[str]
    """Those that the object defines for others."""
    core: str
    abi: str
    needs_fpu: bool

    @property
    def library(self) -> str:
        """With a prefix, or a model named `m` would hide the maths library."""
        return f"snugnet_{self.name}"

    @property
    def archive(self) -> bytes:
        """The object as a static library, with the index that linkers insist on."""
        names = b"".join(symbol.encode() + b"\0" for symbol in self.symbols)
        magic, count = b"!<arch>\n", len(self.symbols)
        start = len(magic + _member("", bytes(4 * (count + 1)) + names))
        index = struct.pack(f">{count + 1}I", count, *[start] * count) + names
        return magic + _member("", index) + _member(f"{self.name[:13]}.o", self.object_code)


def _member(name: str, content: bytes) -> bytes:
    heading = f"{name + '/':16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n"
    return heading.encode() + content + b"\n" * (len(content) % 2)


def signature(name: str) -> str:
    """Every build file has this, and one that lacks it is not ours to replace."""
    return f"The model {name}, exported by snugnet."


def refuse_foreign(path: Path, name: str) -> None:
    """An earlier export's header is known by its first line, and its object or library by a function."""
    marks = {".h": MAKER, ".o": f"{name}_init", ".a": f"{name}_init"}
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if content and marks.get(path.suffix, signature(name)).encode() not in content:
        raise InputError(f"{path} is not of this package, and would be lost; give the package a directory of its own")


def plain(contents: Contents) -> Files:
    return {f"{contents.name}.h": contents.header, f"{contents.name}.o": contents.object_code}


def _cmake(contents: Contents) -> Files:
    name, library = contents.name, contents.library
    script = f"""\
# {signature(name)} Use add_subdirectory, and link with snugnet::{name}.
cmake_minimum_required(VERSION 3.13...3.31)
add_library({library} STATIC "${{CMAKE_CURRENT_LIST_DIR}}/{name}.o")
add_library(snugnet::{name} ALIAS {library})
set_source_files_properties("${{CMAKE_CURRENT_LIST_DIR}}/{name}.o" PROPERTIES EXTERNAL_OBJECT TRUE)
if(CMAKE_C_COMPILER_LOADED)
    set_target_properties({library} PROPERTIES LINKER_LANGUAGE C)
else()
    set_target_properties({library} PROPERTIES LINKER_LANGUAGE CXX)
endif()
target_include_directories({library} INTERFACE "${{CMAKE_CURRENT_LIST_DIR}}")
"""
    return {**plain(contents), "CMakeLists.txt": script}


def _zephyr(contents: Contents) -> Files:
    name, library, option = contents.name, contents.library, contents.library.upper()
    module = f"""\
# {signature(name)}
name: {library}
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
"""
    script = f"""\
# {signature(name)}
if(CONFIG_{option})
  zephyr_include_directories("${{ZEPHYR_CURRENT_MODULE_DIR}}/include")
  zephyr_library_import({library} "${{ZEPHYR_CURRENT_MODULE_DIR}}/lib/lib{library}.a")
endif()
"""
    options = [f"config {option}", f'bool "The model {name}"', "default y", *["imply FPU"] * contents.needs_fpu]
    return {
        f"include/{name}.h": contents.header,
        f"lib/lib{library}.a": contents.archive,
        "zephyr/module.yml": module,
        "zephyr/CMakeLists.txt": script,
        "zephyr/Kconfig": f"# {signature(name)}\n" + "\n\t".join(options) + "\n",
    }


def _arduino(contents: Contents) -> Files:
    """One folder serves a core with any float ABI, since the object links with them all."""
    name, core, archive = contents.name, contents.core, contents.archive
    chips = [core] * core.startswith("cortex-m") + [*_ARDUINO_CHIPS.get(contents.abi or core, ())]
    if not chips:
        raise InputError("an Arduino library is for Cortex-M, or for 32-bit RISC-V without doubles")
    properties = {
        "name": name,
        "version": _VERSION,
        "author": "snugnet",
        "maintainer": "snugnet",
        "sentence": signature(name),
        "paragraph": f"Its hash is {contents.model_hash}.",
        "category": "Data Processing",
        # It must be there, and Arduino's tools take any text.
        "url": "about:blank",
        "architectures": "*",
        "includes": f"{name}.h",
        "precompiled": "true",
        "ldflags": f"-l{contents.library}",
    }
    return {
        f"src/{name}.h": contents.header,
        **{f"src/{chip}/lib{contents.library}.a": archive for chip in chips},
        "library.properties": "".join(f"{key}={value}\n" for key, value in properties.items()),
    }


def _platformio(contents: Contents) -> Files:
    manifest = {
        "name": contents.name,
        "version": _VERSION,
        "description": signature(contents.name),
        "headers": f"{contents.name}.h",
        "frameworks": "*",
        "platforms": "*",
        "build": {"includeDir": "include", "flags": ["-Llib", f"-l{contents.library}"]},
    }
    return {
        f"include/{contents.name}.h": contents.header,
        f"lib/lib{contents.library}.a": contents.archive,
        "library.json": json.dumps(manifest, indent=2) + "\n",
    }


PACKAGES: dict[str, Callable[[Contents], Files]] = {
    "cmake": _cmake,
    "zephyr": _zephyr,
    "arduino": _arduino,
    "platformio": _platformio,
}
"""Each gives the header first, and its build files last."""
