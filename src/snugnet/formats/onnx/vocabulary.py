"""ONNX's names for the IR's functions."""

from snugnet.ir.ops.arithmetic import BinaryFunction, Reduction, UnaryFunction
from snugnet.ir.ops.indexing import Combination

MICROSOFT = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""

UNARY: dict[str, UnaryFunction] = {
    "Abs": "abs", "Ceil": "ceil", "Cos": "cos", "Elu": "elu", "Erf": "erf", "Exp": "exp", "Floor": "floor",
    "HardSigmoid": "hard_sigmoid", "HardSwish": "hard_swish", "LeakyRelu": "leaky_relu", "Log": "log", "Neg": "neg",
    "Not": "not", "Reciprocal": "reciprocal", "Relu": "relu", "Round": "round", "Sigmoid": "sigmoid", "Sign": "sign",
    "Sin": "sin", "Softplus": "softplus", "Sqrt": "sqrt", "Tanh": "tanh",
}  # fmt: skip
UNARY_DEFAULTS = {"elu": {"alpha": 1.0}, "leaky_relu": {"alpha": 0.01}, "hard_sigmoid": {"alpha": 0.2, "beta": 0.5}}
BINARY: dict[str, BinaryFunction] = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Min": "minimum", "Max": "maximum", "Pow": "pow",
    "PRelu": "prelu", "And": "and", "Or": "or",
}  # fmt: skip
COMPARISONS: dict[str, BinaryFunction] = {
    "Equal": "equal", "Less": "less", "LessOrEqual": "less_equal", "Greater": "greater",
    "GreaterOrEqual": "greater_equal", "Xor": "not_equal",
}  # fmt: skip
REDUCTIONS: dict[str, Reduction] = {
    "ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "max", "ReduceMin": "min", "ReduceProd": "prod",
}  # fmt: skip
COMBINATIONS: dict[str, Combination] = {
    "none": "replace", "add": "add", "mul": "mul", "max": "maximum", "min": "minimum",
}  # fmt: skip


def axes_input_since(op_type: str) -> int:
    """The opset from which a reduction's axes are an input."""
    return 13 if op_type == "ReduceSum" else 18
