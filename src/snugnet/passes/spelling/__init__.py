"""Rules that spell an operator by others, for a format, a runtime or the kernels, which lack it."""
