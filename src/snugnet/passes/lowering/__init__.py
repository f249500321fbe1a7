"""Making a graph from any front end into one that a format can hold and its runtimes run."""
