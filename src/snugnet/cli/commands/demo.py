from __future__ import annotations

from pathlib import Path

import click

import snugnet
from snugnet.cli import options, output
from snugnet.cli.commands.bench import show_latency
from snugnet.cli.commands.run import show_classes


@click.command()
@click.option(
    "--save", type=options.OUTPUT_FOLDER, metavar="DIR", help="Keep the network, its optimised form and its input."
)
def command(save: Path | None) -> None:
    """Build a small int8 network with explicit pads, as converters from PyTorch leave them; optimise and run it."""
    result = snugnet.demo(save=save)
    output.say(f"Built a small int8 MobileNetV2 with random weights: {len(result.model.graph)} operators.\n")
    output.heading("snugnet optimize demo.tflite -o demo_optimized.tflite --prefer memory")
    output.say(f"{result.optimized.report}\n")
    output.heading("snugnet run demo_optimized.tflite --input demo_input.npy --top 3")
    show_classes(result.inference.classes)
    output.say("These are bit for bit the scores of the original network.\n")
    output.heading("snugnet bench demo_optimized.tflite")
    show_latency(result.benchmark)
    output.say()
    if result.saved:
        output.say(f"Saved {', '.join(map(str, result.saved))}.")
    else:
        output.say("To try these commands yourself, 'snugnet demo --save .' writes their files.")
