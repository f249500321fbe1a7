"""What each operator computes, in NumPy: the constant folder, the verifier's engine and the runtime's fallback."""

from snugnet.reference.interpreter import evaluate, evaluate_all, evaluate_op
from snugnet.reference.refusals import refusal

__all__ = ["evaluate", "evaluate_all", "evaluate_op", "refusal"]
