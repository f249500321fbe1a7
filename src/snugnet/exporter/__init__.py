"""An image as an object file and a C header."""
