"""The manual's examples run, in order, in a folder with the files that they name."""

import re
import shlex
from pathlib import Path

import click
import numpy as np
import operator_table
import pytest
import tutorial
from PIL import Image
from support.bare import require
from support.cli import succeeds

import snugnet
from snugnet.cli.dispatch import _snugnet
from snugnet.ir.text import parse

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

CLASSIFIER = """
    image = input : f32[1,3,32,32]
    w1 = const random(seed=1, low=-0.3, high=0.3) : f32[8,3,3,3]
    b1 = const random(seed=2) : f32[8]
    w2 = const random(seed=3) : f32[10,8]
    border = pad image widths=((0,0),(0,0),(1,1),(1,1))
    sums = conv border w1 b1 strides=(2,2) channels_last=false weight_layout=OIK
    features = relu sums
    pooled = mean features axes=(2,3)
    logits = fully_connected pooled w2
    scores = softmax logits axis=1
    return scores
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    Path("images").mkdir()
    for name in ("photo.jpg", "images/a.png", "images/b.png"):
        Image.fromarray(rng.integers(0, 256, (40, 50, 3), np.uint8)).save(name)
    Path("labels.txt").write_text("\n".join("abcdefghij"))
    np.save("input.npy", rng.integers(-128, 128, (1, 32, 32, 3), np.int8))
    snugnet.save(snugnet.Model(parse(CLASSIFIER), "onnx"), "model.onnx")
    quantised = snugnet.quantize(snugnet.load("model.onnx"), "images", format="tflite", quantized_io=True)
    snugnet.save(quantised.model, "model.tflite")


def run_command(arguments):
    """A command on a file that only the reader has must at least parse."""
    if len(arguments) > 1 and Path(arguments[1]).suffix and not Path(arguments[1]).exists():
        context = click.Context(_snugnet)
        _snugnet.get_command(context, arguments[0]).make_context(arguments[0], arguments[1:])
    else:
        succeeds(*arguments)


def test_the_table_of_operators_is_current():
    assert operator_table.PAGE.read_text(encoding="utf-8") == operator_table.page(), "run tests/operator_table.py"


def test_the_manual_names_every_option():
    manual = "\n".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    context = click.Context(_snugnet)
    commands = (_snugnet.get_command(context, name) for name in _snugnet.list_commands(context))
    flags = {flag for command in commands for option in command.params for flag in option.opts if flag[:2] == "--"}

    assert "--target" in flags and flags <= set(re.findall(r"--[a-z][a-z0-9-]*", manual))


def test_the_tutorial_runs_as_written(tmp_path):
    pytest.importorskip("torch")
    require("arm-none-eabi-gcc", "qemu-system-arm")
    tutorial.follow(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if page != tutorial.PAGE], ids=lambda page: page.name)
def test_examples_run(page, folder):
    names = {"__name__": "example"}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        if language == "python":
            if "torch" in block:
                pytest.importorskip("torch")
            exec(compile(block, page.name, "exec"), names)
        elif language == "toml":
            Path("my.toml").write_text(block, encoding="utf-8")
        else:
            for line in re.findall(r"^(?:\$ )?snugnet ([a-z]+\b.*)", block.replace("\\\n", " "), re.M):
                is_synopsis = "[-" in line or "..." in line
                if not is_synopsis:
                    run_command(shlex.split(line, comments=True))


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
