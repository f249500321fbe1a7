"""Whether two graphs compute the same: whole, tensor by tensor, or in an outside runtime."""
