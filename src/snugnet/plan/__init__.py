"""From a graph to kernel calls over one arena: fusion, storage, kernel choice and weight packing."""
