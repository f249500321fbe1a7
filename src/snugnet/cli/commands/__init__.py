"""One module for each command, named after it, whose click command is called `command`.

A module is imported only when its command is chosen. It imports its job inside the function, so that its own
`--help` is quick too. It raises SnugnetError to fail, takes shared options from `cli.options` and prints through
`cli.output`.
"""

SUMMARIES = {
    "demo": "Optimise and run a small built-in network.",
    "run": "Run a model on images or arrays.",
    "bench": "Measure a model's latency.",
    "evaluate": "Measure a model's accuracy on labelled data, or against another model.",
    "optimize": "Fold pads, fit a model to a target, and verify the result.",
    "report": "Show where each operator runs, and the pads, MACs and memory.",
    "verify": "Check that two models give the same outputs.",
    "unfold": "Make every padding an explicit pad.",
    "quantize": "Turn a float model into an int8 one.",
    "convert": "Convert a model to another format.",
    "compile": "Compile a model for an Ethos-U with Vela, and check the result.",
    "export": "Compile a model to an object file and a C header.",
    "targets": "List the targets and their limits.",
    "cache": "Show or clear the cache of compiled kernels.",
}
