"""The generators of float32 kernels. No code of theirs calls the C library."""
