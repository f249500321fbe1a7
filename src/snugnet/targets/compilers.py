"""The compiler of each target."""

from __future__ import annotations

from snugnet.errors import InputError
from snugnet.targets.compiler import Compiler
from snugnet.targets.ethos_u.compiler import VelaCompiler
from snugnet.targets.target import Target


def compiler_for(target: Target) -> Compiler:
    return VelaCompiler(target, target.vela) if target.vela else Compiler(target)


def vela_for(target: Target) -> VelaCompiler:
    """For a job that only Vela can do."""
    if not isinstance(compiler := compiler_for(target), VelaCompiler):
        raise InputError(f"compile runs Arm's Vela, so it needs an Ethos-U target, not {target.name}")
    return compiler
