"""The compiler of each target."""

from __future__ import annotations

from snugnet.targets.compiler import Compiler
from snugnet.targets.ethos_u.compiler import VelaCompiler
from snugnet.targets.target import Target


def compiler_for(target: Target) -> Compiler:
    return VelaCompiler(target, target.vela) if target.vela else Compiler(target)
