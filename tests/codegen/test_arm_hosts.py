"""What a session does on an AArch64 machine, as far as another machine can tell."""

import ctypes
import platform
from types import SimpleNamespace

import pytest
from llvmlite import binding

from snugnet.codegen import compiler, host
from snugnet.codegen.dispatch import Enter, RunCalls, Work
from snugnet.codegen.isa import arm

TRIPLES = {"Linux": "aarch64-unknown-linux-gnu", "Darwin": "arm64-apple-darwin23", "Windows": "aarch64-pc-windows-msvc"}


@pytest.fixture
def pretend(monkeypatch):
    def become(system, **library):
        monkeypatch.setattr(binding, "get_process_triple", lambda: TRIPLES[system])
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(**library))
        monkeypatch.setattr(host, "back_ends", host.back_ends.__wrapped__)
        monkeypatch.delenv("SNUGNET_ISA", raising=False)

    return become


@pytest.mark.parametrize(
    ("system", "library", "expected"),
    [
        ("Linux", {"getauxval": lambda _: 0x119FFF}, "neondot"),
        ("Linux", {"getauxval": lambda _: 0x887}, "neon"),
        ("Linux", {}, "neon"),
        ("Darwin", {}, "neondot"),
        ("Windows", {"IsProcessorFeaturePresent": lambda feature: feature == 43}, "neondot"),
        ("Windows", {"IsProcessorFeaturePresent": lambda _: 0}, "neon"),
    ],
)
def test_the_operating_system_says_whether_there_is_a_dot_product(pretend, system, library, expected):
    pretend(system, **library)

    assert host.best_isa().name == expected


@pytest.mark.parametrize(("cap", "expected"), [("neon", "neon"), ("generic", "generic"), ("avx2", "neondot")])
def test_a_cap_holds_within_its_family(pretend, monkeypatch, cap, expected):
    pretend("Darwin")
    monkeypatch.setenv("SNUGNET_ISA", cap)

    assert host.best_isa().name == expected


@pytest.mark.parametrize("triple", TRIPLES.values())
def test_the_dispatcher_compiles_without_outside_symbols(triple):
    functions = [source.generate(f"f{n}", arm.NEON) for n, source in enumerate((Enter(16), RunCalls(), Work()))]

    code = compiler.assembly(compiler.module_text(functions), arm.NEON.machine._replace(triple=triple))

    assert "\tblr\t" in code and "\tstlxr\t" in code and "\tbl\t" not in code
