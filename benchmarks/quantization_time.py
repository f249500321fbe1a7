"""Compare the time that snugnet's quantiser takes with that of ONNX Runtime's, from float ONNX file to QDQ bytes.

Both get the same images, each time in a new process. The figures are processor seconds, the least of the interleaved
rounds. snugnet runs with an empty cache, and then again with the kernels that it has compiled.
"""

import argparse
import logging
import os
import tempfile
import time
import warnings
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

from quantization_quality import by_onnx_runtime

import snugnet
from snugnet.data import Preprocessing, read_samples
from snugnet.formats import to_bytes


def seconds(is_ours, path, name, images, cache):
    os.environ["SNUGNET_CACHE"] = cache
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    start = time.process_time()
    if is_ours:
        to_bytes(snugnet.quantize(snugnet.load(path), images).model)
    else:
        by_onnx_runtime(path, name, images)
    return time.process_time() - start


def one_round(path, name, images):
    # Other numbers the second time, or snugnet would find its integer sessions in the cache too.
    turns = (False, images), (True, images), (True, [0.98 * image for image in images])
    with tempfile.TemporaryDirectory() as cache, get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        return [pool.apply(seconds, (is_ours, path, name, given, cache)) for is_ours, given in turns]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of images, which are repeated as needed")
    parser.add_argument("models", type=Path, nargs="+", help="float ONNX models with one image input")
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    print("| model | ONNX Runtime, s | snugnet, s | ratio | with its kernels cached, s | ratio |")
    print("| --- | --: | --: | --: | --: | --: |")
    for path in args.models:
        inputs = snugnet.load(path).graph.inputs
        samples = islice(cycle(read_samples(args.images, inputs, Preprocessing())), args.samples)
        images = [sample.arrays[0] for sample in samples]
        rounds = [one_round(path, inputs[0].name, images) for _ in range(args.rounds)]
        theirs, *ours = map(min, zip(*rounds, strict=True))
        cells = " | ".join(f"{each:.1f} | {each / theirs:.2f}" for each in ours)
        print(f"| {path.stem} | {theirs:.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
