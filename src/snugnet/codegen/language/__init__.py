"""The kernel language: typed values and structured control flow that become LLVM assembly."""

from snugnet.codegen.language.expr import Expr, Index, Numeric, concat
from snugnet.codegen.language.function import Function, Variable
from snugnet.codegen.language.types import BOOL, F32, F64, I8, I16, I32, I64, POINTER, U8, U16, U32, U64, Type

__all__ = [
    "BOOL",
    "F32",
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "POINTER",
    "U8",
    "U16",
    "U32",
    "U64",
    "Expr",
    "Function",
    "Index",
    "Numeric",
    "Type",
    "Variable",
    "concat",
]
