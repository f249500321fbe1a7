"""Bounds on what a model may ask for, far above any real edge model's needs."""

MAX_FILE_BYTES = 2 << 30
MAX_OPERATORS = 1_000_000
MAX_NESTING = 32
MAX_RANK = 12
MAX_TENSOR_BYTES = 2 << 30
MAX_REFERENCE_CELLS = 1 << 26
"""In a tensor that the reference computes: it holds several copies of 8 bytes a cell."""
MAX_TENSORS = 4_000_000
MAX_STRUCTURE_BYTES = 256 << 20
"""What a file's tables, names and scales may come to, without its weights."""
MAX_SPARSE_CELLS = 1 << 27
MAX_WINDOW = 1 << 20
"""The cells of a window, a stride or a window's padding, along one axis."""
