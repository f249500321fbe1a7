"""ONNX files."""

from snugnet.formats.onnx.reader import read

__all__ = ["read"]
