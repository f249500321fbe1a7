"""Top-1 and top-5 of pretrained classifiers on labelled images: in float, and quantised by snugnet and by ONNX Runtime.

    python benchmarks/accuracy.py CORPUS --cifar10 CIFAR-10-images/ --imagenet imagenet-sample-images/

CIFAR-10 is a folder with `train` and `test`, each with a folder for each class. ImageNet is a folder of images whose
names start with their class's WordNet id, and which has all 1,000 classes. ResNet-18 is downloaded, which needs
`pip install huggingface_hub safetensors torch`. No image that calibrates is scored. A session runs every file.
With --checkout it exits with 1 if int8 is worse than that checkout's.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from onnxruntime.quantization import QuantType
from quantization_quality import by_onnx_runtime

import snugnet
from snugnet.data import Preprocessing, read_samples
from snugnet.ir.text import parse
from snugnet.jobs.evaluate.intervals import of_paired_drop

CALIBRATION_IMAGES = 50
SLACK_DB = 0.3
OURS = {"int8": {}, "int16": {"precision": "int16"}, "4-bit weights": {"weight_bits": 4}}
THEIRS = {
    "int8": {},
    "int16": {"opset": 21, "activation_type": QuantType.QInt16},
    "4-bit weights": {"opset": 21, "weight_type": QuantType.QInt4},
}


@dataclass
class Case:
    title: str
    model: snugnet.Model
    side: int
    normalisation: dict
    framing: dict
    calibration: list
    test: list
    """Pairs of a file and its class."""


def cifar10(folder):
    classes = sorted(path.name for path in (folder / "test").iterdir())
    files = {part: [sorted((folder / part / name).iterdir()) for name in classes] for part in ("train", "test")}
    calibration = [path for paths in files["train"] for path in paths[: CALIBRATION_IMAGES // len(classes)]]
    # Class by class in turn, so that --limit keeps them all.
    return calibration, [(path, index) for row in zip(*files["test"], strict=True) for index, path in enumerate(row)]


def imagenet(folder):
    files = sorted(folder.glob("n[0-9]*"))
    classes = {synset: index for index, synset in enumerate(sorted({path.name[:9] for path in files}))}
    calibration = files[:: len(files) // CALIBRATION_IMAGES]
    return calibration, [(path, classes[path.name[:9]]) for path in files if path not in calibration]


def resnet8(args):
    model = snugnet.load(args.corpus / "mlperf_resnet8_f32.tflite")
    return Case("ResNet-8, CIFAR-10", model, 32, {"mean": 0, "std": 1}, {}, *cifar10(args.cifar10))


def mobilenet(args):
    model = snugnet.load(args.corpus / "keras_mobilenet_v1_025_128_f32.tflite")
    normalisation = {"mean": 127.5, "std": 127.5}
    return Case("MobileNetV1 0.25, ImageNet", model, 128, normalisation, {"resize": 146}, *imagenet(args.imagenet))


def resnet18(args):
    import pretrained_resnets as timm

    name = "timm/resnet18.a1_in1k"
    network = timm.resnet(*timm.MODELS[name])
    network.load_state_dict(timm.load_file(timm.hf_hub_download(name, "model.safetensors")))
    model = snugnet.convert(snugnet.from_torch(network, timm.torch.zeros(1, 3, 224, 224)), format="onnx").model
    framing = {"resize": 235, "interpolation": "bicubic"}
    return Case("ResNet-18, ImageNet", model, 224, timm.IMAGENET, framing, *imagenet(args.imagenet))


def inputs_for(case, model):
    images = Preprocessing(**case.normalisation, **case.framing)
    return [sample.arrays[0] for sample in read_samples(case.calibration, model.graph.inputs, images)]


def by_snugnet(case, folder, **options):
    return snugnet.quantize(case.model, inputs_for(case, case.model), format="tflite", **options).model


def by_peer(case, folder, **settings):
    model = snugnet.convert(case.model, format="onnx").model
    snugnet.save(model, folder / "float.onnx")
    name = model.graph.inputs[0].name
    return snugnet.load(by_onnx_runtime(folder / "float.onnx", name, inputs_for(case, model), **settings))


def by_checkout(source, case, folder):
    given, samples, result = folder / f"given.{case.model.format}", folder / "samples.npy", folder / "other.tflite"
    snugnet.save(case.model, given)
    np.save(samples, np.concatenate(inputs_for(case, case.model)))
    command = [sys.executable, "-m", "snugnet", "quantize", given, "-o", result, "--calibration", samples]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": str(source)}, stdout=subprocess.DEVNULL, check=True)
    return snugnet.load(result)


def measure(case, makers, limit):
    """Each image is decoded once and the float model runs once: a metric keeps its outputs for the comparisons."""
    paths, labels = zip(*case.test[:limit], strict=True)
    picture = parse(f"x = input : u8[{case.side},{case.side},3]").inputs
    pixels = np.array([sample.arrays[0] for sample in read_samples(paths, picture, Preprocessing(**case.framing))])
    evaluate = partial(snugnet.evaluate, data=(pixels, labels), **case.normalisation)
    floats = []
    scores = evaluate(case.model, metric=lambda outputs, label: floats.append(outputs[0]))
    low, high = scores.intervals["top1"]
    top1 = f"{100 * scores.top1:.1f} ± {50 * (high - low):.1f}"
    print(f"| {case.title}, {scores.count:,} images | float | | {top1} | {100 * scores.top5:.1f} | | | |", flush=True)

    def beside_float(wanted, hits, outputs, label):
        want, got = next(wanted), outputs[0]
        drop = int(want.argmax() == label) - int(got.argmax() == label)
        hits.append(got.argmax() == label)
        energies = {"signal": np.square(want).sum(), "noise": np.square(want - got).sum()}
        return {"agreement": want.argmax() == got.argmax(), "drop": drop, **energies}

    results = {}
    for (form, maker), make in makers.items():
        hits = []
        with tempfile.TemporaryDirectory() as folder:
            try:
                scores = evaluate(make(case, Path(folder)), metric=partial(beside_float, iter(floats), hits))
            except snugnet.SnugnetError as error:
                print(f"| | {form} | {maker} | failed: {error} |", flush=True)
                continue
        means, (low, high) = scores.metrics, scores.intervals["drop"]
        cells = [f"{100 * share:.1f}" for share in (scores.top1, scores.top5)]
        cells += [f"{100 * means['drop']:.1f} ± {50 * (high - low):.1f}", f"{100 * means['agreement']:.1f}"]
        db = 10 * np.log10(means["signal"] / means["noise"])
        print(f"| | {form} | {maker} | {' | '.join(cells)} | {db:.1f} |", flush=True)
        results[form, maker] = np.array(hits), db
    return results


def loses_nothing(name, results):
    """Against the other checkout: no loss of top-1 beyond chance, and no more noise."""
    (ours, our_db), (theirs, their_db) = (results["int8", maker] for maker in ("snugnet", "other checkout"))
    lost, gained = int((theirs & ~ours).sum()), int((ours & ~theirs).sum())
    low, high = of_paired_drop(lost, gained, len(ours))
    change = f"top-1 changes by {-100 * high:+.1f} to {-100 * low:+.1f} points, and {our_db - their_db:+.2f} dB"
    print(f"{name}: {lost} images lost and {gained} gained; {change}")
    return low <= 0 and our_db > their_db - SLACK_DB


def main():
    cases = {case.__name__: case for case in (resnet8, mobilenet, resnet18)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="the folder with the two .tflite models")
    parser.add_argument("--cifar10", type=Path, required=True)
    parser.add_argument("--imagenet", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--forms", nargs="+", choices=OURS, default=list(OURS))
    parser.add_argument("--limit", type=int, help="score only so many images")
    parser.add_argument("--checkout", type=Path, help="also quantise to int8 with the snugnet in this `src` folder")
    args = parser.parse_args()
    logging.disable(logging.WARNING)

    makers = {("int8", "other checkout"): partial(by_checkout, args.checkout)} if args.checkout else {}
    for form in args.forms:
        makers[form, "snugnet"] = partial(by_snugnet, **OURS[form])
        makers[form, "ONNX Runtime"] = partial(by_peer, **THEIRS[form])
    print("| model and data | form | quantiser | top-1, % | top-5, % | drop, points | agreement, % | dB |")
    print("| --- | --- | --- | --: | --: | --: | --: | --: |")
    results = {name: measure(cases[name](args), makers, args.limit) for name in args.models}
    if args.checkout and "int8" in args.forms:
        print()
        passed = [loses_nothing(*each) for each in results.items()]
        sys.exit(not all(passed))


if __name__ == "__main__":
    main()
