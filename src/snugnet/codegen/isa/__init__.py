"""The back ends, behind one small interface."""

from snugnet.codegen.isa.base import Dot, Isa, Machine

__all__ = ["Dot", "Isa", "Machine"]
