"""Compare the time that snugnet's quantiser takes with that of ONNX Runtime's, from float ONNX file to QDQ bytes.

Both use one thread and the same images. The figures are processor seconds, the least of the interleaved rounds, so
snugnet's kernels are in its cache; `first` is its first round.
"""

import argparse
import logging
import time
from pathlib import Path

from quantization_quality import by_onnx_runtime

import snugnet
from snugnet.data import Preprocessing, read_samples
from snugnet.formats import to_bytes


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def by_snugnet(path, images):
    return to_bytes(snugnet.quantize(snugnet.load(path), images).model)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of images, which are repeated as needed")
    parser.add_argument("models", type=Path, nargs="+", help="float ONNX models with one image input")
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| model | ONNX Runtime, s | snugnet, s | ratio | first, s |\n| --- | --: | --: | --: | --: |")
    for path in args.models:
        inputs = snugnet.load(path).graph.inputs
        images = [sample.arrays[0] for sample in read_samples(args.images, inputs, Preprocessing())]
        rounds = []
        for number in range(args.rounds):
            # Other numbers in each round, or snugnet would find its integer sessions in the cache.
            given = [images[n % len(images)] * (1 - number / 50) for n in range(args.samples)]
            rounds.append((seconds(by_onnx_runtime, path, inputs[0].name, given), seconds(by_snugnet, path, given)))
        theirs, ours = map(min, zip(*rounds, strict=True))
        print(f"| {path.stem} | {theirs:.1f} | {ours:.1f} | {ours / theirs:.1f} | {rounds[0][1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
