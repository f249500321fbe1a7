"""For each kind of operator, its kernel, its packed constants and its calls. Each module registers its lowerings."""
