"""Where a schedule's tensors and scratch lie in one block of memory."""
