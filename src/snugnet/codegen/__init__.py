"""Kernels written in Python and emitted through LLVM."""
