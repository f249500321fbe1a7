"""For each kind of operator, its kernel, its packed constants and its steps. Each module registers its lowerings."""
