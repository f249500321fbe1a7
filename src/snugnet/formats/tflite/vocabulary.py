"""TFLite's names for what the IR has, shared by the reader and the writer."""

from __future__ import annotations

import numpy as np

from snugnet.formats.tflite.schema import TENSOR_TYPES
from snugnet.ir.ops import Activation
from snugnet.ir.ops.arithmetic import BinaryFunction, Reduction, UnaryFunction
from snugnet.ir.ops.movement import PadMode

SAME, VALID = 0, 1
ACTIVATIONS = (Activation.NONE, Activation.RELU, Activation.RELU_N1_TO_1, Activation.RELU6)
MIRROR_MODES: tuple[PadMode, ...] = ("reflect", "symmetric")
DETECTION = "TFLite_Detection_PostProcess"
MEMORY_PLAN = b"OfflineMemoryAllocation"

INT4 = TENSOR_TYPES.index("INT4")
DTYPES = {
    TENSOR_TYPES.index(name.upper()): np.dtype(name)
    for name in (
        "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32",
        "float64", "complex64", "complex128",
    )
}  # fmt: skip
TYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}

UNARY: dict[str, UnaryFunction] = {
    "ABS": "abs", "CEIL": "ceil", "COS": "cos", "EXP": "exp", "FLOOR": "floor", "HARD_SWISH": "hard_swish",
    "LOG": "log", "LOGICAL_NOT": "not", "LOGISTIC": "sigmoid", "NEG": "neg", "RELU": "relu", "RELU6": "relu6",
    "RELU_0_TO_1": "relu_0_to_1", "RELU_N1_TO_1": "relu_n1_to_1", "ROUND": "round", "RSQRT": "rsqrt", "SIGN": "sign",
    "SIN": "sin", "SQRT": "sqrt", "SQUARE": "square", "TANH": "tanh",
}  # fmt: skip
BINARY: dict[str, BinaryFunction] = {
    "ADD": "add", "DIV": "div", "EQUAL": "equal", "FLOOR_DIV": "floor_div", "FLOOR_MOD": "floor_mod",
    "GREATER": "greater", "GREATER_EQUAL": "greater_equal", "LESS": "less", "LESS_EQUAL": "less_equal",
    "LOGICAL_AND": "and", "LOGICAL_OR": "or", "MAXIMUM": "maximum", "MINIMUM": "minimum", "MUL": "mul",
    "NOT_EQUAL": "not_equal", "POW": "pow", "PRELU": "prelu", "SQUARED_DIFFERENCE": "squared_difference", "SUB": "sub",
}  # fmt: skip
REDUCTIONS: dict[str, Reduction] = {
    "MEAN": "mean", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_PROD": "prod", "SUM": "sum",
}  # fmt: skip
FUNCTION_NAMES: dict[str, str] = {
    function: name for table in (UNARY, BINARY, REDUCTIONS) for name, function in table.items()
}
