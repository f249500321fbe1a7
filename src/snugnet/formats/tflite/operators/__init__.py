"""Each family of operators, from TFLite's terms to the IR's and back. Each module registers its own."""
