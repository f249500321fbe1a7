import json
from pathlib import Path

import pytest
from support.cli import refusal, succeeds
from support.equivalence import kinds

import snugnet
from snugnet.errors import InputError
from snugnet.ir import Model
from snugnet.ir.text import parse
from snugnet.targets import find_target
from snugnet.targets.measures import MEASURES

NO_PADDING = """
name = "plain"
operators = ["conv", "pad", "slice"]

[[limits]]
operators = ["conv"]
when = { zero_point = { min = 1 } }
require = { padding = 0 }
reason = "it pads with 0, not with the zero point"

[[limits]]
operators = ["conv"]
require = { stride = { max = 2 } }
reason = "it steps by 1 or 2"
"""


def write(tmp_path, content):
    path = tmp_path / "mine.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def padded_conv(zero_point, stride=1):
    graph = parse(f"""
        x = input : i8[1,9,9,2] q(0.5, {zero_point})
        w = const random(seed=1) : i8[4,3,3,2] q(0.01, 0)
        y = conv x w strides=({stride},{stride}) padding=same_upper : q(2.0, 0)
        return y
    """)
    return Model(graph, "tflite")


def test_the_package_lists_every_configuration_when_called():
    names = [target.name for target in snugnet.targets()]

    assert len(names) == 13 and {"cpu", "ethos-u55-32", "ethos-u65-512", "ethos-u85-2048", "neutron-c"} <= set(names)
    assert snugnet.targets("Ethos_U55_128") == [find_target("ethos-u55-128")]
    assert all(limit.reason for target in snugnet.targets() for limit in target.limits)


def test_the_manual_names_every_measure():
    manual = (Path(__file__).parents[2] / "docs/targets.md").read_text(encoding="utf-8")

    assert [name for name in MEASURES if f"`{name}`" not in manual] == []


def test_the_command_prints_limits_with_reasons(tmp_path):
    assert "stride <= 3" in succeeds("targets") and "not measured" in succeeds("targets", "neutron-c")
    (described,) = json.loads(succeeds("targets", write(tmp_path, NO_PADDING), "--json"))
    assert described["limits"][0]["rule"] == "padding = 0 if zero_point >= 1"
    assert "did you mean 'ethos-u55-128'" in refusal("targets", "ethos-u55-127")
    assert "choose from ethos-u65-256, ethos-u65-512" in refusal("targets", "ethos-u65")
    assert json.loads(succeeds("targets", "--measures", "--json")).keys() == MEASURES.keys()
    assert "cannot read absent.toml" in refusal("targets", "absent.toml")


def test_a_target_that_cannot_pad_gets_explicit_pads(tmp_path):
    path = write(tmp_path, NO_PADDING)

    (operator,) = snugnet.report(padded_conv(5), target=path).operators
    assert (operator.placement, operator.reason) == ("cpu", "it pads with 0, not with the zero point (padding is 1)")
    result = snugnet.optimize(padded_conv(5), target=str(path), require_npu=True).model
    assert kinds(result.graph) == ["pad", "conv"] and result.graph.ops[0].fill == 5
    assert kinds(snugnet.optimize(result, target=path).model.graph) == ["pad", "conv"]
    assert kinds(snugnet.optimize(padded_conv(0), target=path).model.graph) == ["conv"]
    assert [pad.folds for pad in snugnet.report(result, target=path).pads] == [False]
    assert [pad.folds for pad in snugnet.report(result).pads] == [True]


def test_rewrites_combine_to_meet_two_limits(tmp_path):
    result = snugnet.optimize(padded_conv(5, stride=4), target=write(tmp_path, NO_PADDING), require_npu=True)

    assert kinds(result.model.graph) == ["pad", "conv", "slice"]


def test_a_target_extends_a_built_in_one(tmp_path):
    content = '\ufeffextends = "ethos-u55-128"\r\nwithout = ["transpose"]\r\n'
    for encoding in ("utf-8", "utf-16-le"):
        target, base = find_target(write(tmp_path, content.encode(encoding))), find_target("ethos-u55-128")

        assert (target.name, target.vela, target.limits) == ("mine", base.name, base.limits)
        assert set(base.operators) - set(target.operators) == {"transpose"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('name = "', 'name = "" # ', "name: it is empty"),
        ("name =", "nmae =", "nmae: unknown key; did you mean 'name'?"),
        ('"plain"', "3", "name: it must be a string, not 3"),
        ('name = "plain"', 'extends = "ethos-u56"', "extends: unknown target 'ethos-u56'"),
        ('name = "plain"', 'vela = "u55"', "vela: 'u55' is not one of ethos-u55-32"),
        ('name = "plain"', "channel_alignment = 0", "channel_alignment: it must be from 1"),
        ('"pad"', '"CONV_2D"', "operators: unknown operator 'CONV_2D'; did you mean 'conv'?"),
        ('["conv", "pad", "slice"]', "[]", "operators: the NPU takes no operator"),
        ('["conv", "pad", "slice"]', '"conv"', "operators: it must be a list"),
        ("stride =", "strides =", "limits[2].require.strides: unknown key; did you mean 'stride'?"),
        ("max = 2", 'max = "2"', "limits[2].require.stride.max: it must be a whole number, not '2'"),
        ("max = 2", "max = 2, min = 3", "limits[2].require.stride: it needs a min, a max"),
        ("max = 2", "most = 2", "limits[2].require.stride.most: unknown key"),
        ("padding = 0", "padding = true", "limits[1].require.padding: it must be a whole number"),
        ("padding = 0", 'dtype = "i8"', "limits[1].require.dtype: 'i8' is not one of"),
        ("padding = 0", "scale_factor = 2", "limits[1].require.scale_factor: conv has no scale_factor"),
        ('reason = "it steps by 1 or 2"', "", "limits[2].reason: it is missing"),
        ("[[limits]]", "[[limits]", "is not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_key(tmp_path, old, new, message):
    path = write(tmp_path, NO_PADDING.replace(old, new, 1))

    with pytest.raises(InputError) as caught:
        find_target(path)
    assert str(caught.value).startswith(str(path)) and message in str(caught.value)
