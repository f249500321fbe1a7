"""ONNX files."""

from snugnet.formats.onnx.reader import read
from snugnet.formats.onnx.writer import refusal, save, write

__all__ = ["read", "refusal", "save", "write"]
