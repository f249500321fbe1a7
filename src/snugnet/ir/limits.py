"""Bounds on what a model may ask for, far above any real edge model's needs."""

MAX_FILE_BYTES = 2 << 30
MAX_OPERATORS = 1_000_000
MAX_TENSORS = 1_000_000
MAX_NESTING = 32
MAX_RANK = 12
MAX_TENSOR_BYTES = 2 << 30
MAX_RUN_BYTES = 2 << 30
"""The arena, the inputs and the outputs of one run."""

MAX_STRUCTURE_BYTES = 128 << 20
"""What a file's tables, names and scales may come to, without its weights."""
MAX_UNPACKED_CELLS = 1 << 27
"""In all of a file's sparse and 4-bit tensors."""
MAX_WINDOW = 1 << 20
"""The cells of a window, a stride or a window's padding, along one axis."""
MAX_RESIZED_AXIS = 1 << 24
"""Resizing finds its source cells in float32, which counts no further."""
MAX_REFERENCE_CELLS = 1 << 26
"""In a tensor that the reference computes: it holds several copies of 8 bytes a cell."""
