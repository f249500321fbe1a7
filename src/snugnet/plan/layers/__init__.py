"""Kernel choice: each function turns one kind of operator into steps, or gives None where no kernel serves."""
