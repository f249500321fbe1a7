"""`compile` gives only a file that the emulator has proved, and within the SRAM."""

import json
import re

import numpy as np
import pytest
from support import hunting, oracles
from support.cli import refusal, succeeds
from support.equivalence import noise_for
from support.shared import model_path
from support.vela import emulated, forked, model_of

import snugnet
from snugnet.consumers.vela import defects
from snugnet.errors import InputError, VerificationError
from snugnet.formats import to_bytes
from snugnet.formats.tflite.variables import stored_form
from snugnet.ir.text import parse
from snugnet.jobs.compile.check import Checker, Fault
from snugnet.targets.ethos_u import vela

pytest.importorskip("ethosu")
U55, U85 = "ethos-u55-128", "ethos-u85-256"
WIDE = """x = input : i8[1,48,48,3] q(0.05, 3); w = const random(seed=1) : i8[48,3,3,3] q(0.002, 0)
    v = const random(seed=2) : i8[4,3,3,48] q(0.001, 0); a = conv x w padding=same_upper : q(0.05, -5)
    y = conv a v strides=(2,2) : q(0.1, 0)"""
BOARD = """; My board
[System_Config.Mine]
core_clock = 400e6   ; in Hz
axi0_port = Sram
axi1_port = OffChipFlash
Sram_clock_scale = 1.0
OffChipFlash_clock_scale = 0.001

[Memory_Mode.Plain]
const_mem_area = Axi1
arena_mem_area = Axi0
cache_mem_area = Axi0
"""


@pytest.fixture(autouse=True)
def quick_vela(monkeypatch):
    monkeypatch.setattr(vela, "execute", forked)


@pytest.fixture
def unknown_faults(monkeypatch):
    monkeypatch.setattr(defects, "miscompiles", lambda op, accelerator: ())


@pytest.fixture
def wide_file(tmp_path):
    snugnet.save(model_of(WIDE), tmp_path / "wide.tflite")
    return tmp_path / "wide.tflite"


def assert_exact(model, compiled):
    inputs = noise_for(model.graph)
    oracles.assert_agree(emulated(compiled, inputs), oracles.tflite(to_bytes(model))(inputs))


def test_the_command_fits_the_sram_and_shows_the_trade(wide_file, tmp_path):
    output = tmp_path / "wide_vela.tflite"
    facts = json.loads(succeeds("compile", wide_file, "-o", output, "--sram", "40K", "--json"))
    compiled = snugnet.load(output)

    assert (
        compiled.graph.ops[0].inputs[2].type.nbytes
        <= facts["sram_bytes"]
        <= 40 << 10
        < facts["trade"][-1]["sram_bytes"]
    )
    assert (facts["system_config"], facts["verification"]["agrees"]) == ("Ethos_U55_High_End_Embedded", True)
    assert_exact(model_of(WIDE), compiled)


def test_where_nothing_fits_it_says_what_would():
    with pytest.raises(VerificationError, match="does not fit in 2,048 bytes") as caught:
        snugnet.compile(model_of(WIDE), sram=2048)
    least = int(re.search(r"needs is ([\d,]+)", str(caught.value))[1].replace(",", ""))

    assert snugnet.compile(model_of(WIDE), sram=least).report.sram_bytes <= least


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_boards_file_decides_the_cycles(encoding, tmp_path):
    (tmp_path / "my board.ini").write_text(BOARD, encoding, newline="\r\n")
    report = snugnet.compile(model_of(WIDE), vela_config=tmp_path / "my board.ini").report

    assert (report.system_config, report.memory_mode) == ("Mine", "Plain")
    assert report.cycles > 2 * vela.compile_in_vela(to_bytes(model_of(WIDE)), U55).cycles


def test_tuning_takes_the_board_too():
    tuned = (snugnet.optimize(model_of(WIDE), target=U85, tune=True, memory_mode=mode) for mode in (None, "Sram_Only"))
    in_dram, in_sram = (each.report.npu.vela.cycles for each in tuned)

    assert in_sram < in_dram
    with pytest.raises(InputError, match="need --tune"):
        snugnet.optimize(model_of(WIDE), target=U85, memory_mode="Sram_Only")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "neutron-c"], "needs an Ethos-U target"),
        (["--sram", "much"], "not a size"),
        (["--sram", "0"], "above 0"),
        (["--memory-mode", "Shared"], "no --memory-mode 'Shared'; choose from Sram_Only"),
        (["--vela-config", "absent.ini"], "cannot read absent.ini"),
        (["--memory-mode", "Dedicated_Sram"], "Vela refuses the system"),
    ],
)
def test_a_wrong_option_gets_one_line(flags, message, wide_file, tmp_path):
    assert message in refusal("compile", wide_file, "-o", tmp_path / "out.tflite", *flags)
    assert not (tmp_path / "out.tflite").exists()


def test_a_fault_that_is_not_known_is_found_and_rewritten(unknown_faults):
    model = model_of(
        "x = input : i8[1,3,9,8] q(0.1, 0); a = relu x; b = reduce_max a axes=(2); y = add b b : q(0.2, 0)"
    )
    result = snugnet.compile(model)

    assert re.match(r"reduce_max 'b': .* differs in .*; rewritten by keep_reduced_axes", result.report.steered[0])
    assert_exact(model, result.model)


def test_a_fault_of_two_operators_together_is_found(unknown_faults):
    model = model_of(
        "x = input : i8[1,8,8,4] q(0.1, 3); s = slice x ranges=((0,1,1),(0,8,2),(0,8,2),(0,4,1)); "
        "p = max_pool s window=(3,3) padding=same_upper; y = softmax p axis=3 : q(0.00390625, -128)"
    )
    result = snugnet.compile(model)

    assert result.report.steered[0].startswith("max_pool 'p'")
    assert_exact(model, result.model)


def test_a_fault_with_no_way_round_is_an_error_that_names_the_operator(unknown_faults):
    model = model_of("x = input : i8[1,64] q(0.0625, -20); a = abs x; y = relu6 a : q(0.03, -128)")

    with pytest.raises(VerificationError, match=r"^relu6 'y': what Vela wrote .* nothing is written"):
        snugnet.compile(model)


def test_single_steps_from_velas_multipliers_are_reported_and_are_no_fault():
    model = model_of("x = input : i8[1,9,64] q(0.1, 3); y = reduce_sum x axes=(1) : q(0.4, 1)")
    report = snugnet.compile(model).report

    assert [each.operator for each in report.single_steps] == ["reduce_sum 'y'"]
    assert "right but for single steps in 1 operator" in str(report)
    assert "by up to 1" in report.drift
    assert "within a step" in report.to_json()["verification"]["checked"]


def test_single_steps_that_only_the_state_brings_are_found():
    graph = parse("""
        x = input : i8[1,9,64] q(0.1, 3)
        first = const 3 : i8[1,9,64] q(0.1, 3)
        old = read_state first variable=last
        y = reduce_sum old axes=(1) : q(0.4, 1)
        new = relu x
        kept = write_state new variable=last
        return y
    """)
    report = snugnet.compile(snugnet.load(to_bytes(stored_form(snugnet.Model(graph, "tflite"))))).report

    assert [each.operator for each in report.single_steps] == ["reduce_sum 'y'"]
    assert "Verified" not in str(report).partition("Compiled by Vela")[2]


def test_a_difference_that_no_operator_accounts_for_is_a_fault():
    original, model = (model_of(f"x = input : i8[1,8] q(0.1, 3); y = {name} x") for name in ("relu", "relu6"))
    settings = vela.VelaSettings(U55)
    outcome = Checker(model, settings, snugnet.verify).check(original, vela.run_vela(to_bytes(model), settings))

    assert isinstance(outcome, Fault)
    assert "no operator's rounding accounts for it" in str(outcome)


def test_a_model_that_is_cut_is_not_compared_with_the_whole():
    model = model_of("x = input : i8[1,8] q(0.1, 3); a = relu x; y = add a x : q(0.1, 3)")
    result = snugnet.compile(model, outputs=iter(["a"]))

    assert "bit for bit" in result.report.verification.checked
    assert_exact(model_of("x = input : i8[1,8] q(0.1, 3); y = relu x"), result.model)


def test_samples_from_a_generator_serve_every_form_that_is_tried():
    graph = parse("x = input : f32[1,64]\ny = relu x\nreturn y")
    samples = (np.full((1, 64), n, np.float32) for n in range(3))

    with pytest.raises(VerificationError, match="does not fit"):
        snugnet.compile(snugnet.Model(graph, "onnx"), calibration=samples, quantized_io=True, sram=8)


def test_an_onnx_model_is_quantised_and_converted_first():
    graph = parse("""
        x = input : f32[1,3,8,8]
        w = const random(seed=1) : f32[4,3,3,3]
        y = conv x w channels_last=false weight_layout=OIK
        return y
    """)
    samples = np.random.default_rng(0).normal(size=(8, 3, 8, 8)).astype(np.float32)
    result = snugnet.compile(snugnet.Model(graph, "onnx"), target=U85, calibration=samples, quantized_io=True)

    assert [op.kind for op in result.model.graph] == ["CUSTOM:ethos-u"]
    assert result.report.to_json()["preparation"]["quantization"]
    with pytest.raises(InputError, match="already"):
        snugnet.compile(result.model)


def test_the_report_names_its_system_and_the_sram_that_will_do():
    notes = " ".join(snugnet.report(snugnet.load(model_path("yolo_fastest_192_face_int8.tflite")), target=U55).notes)

    assert "Ethos_U55_High_End_Embedded with the memory mode Shared_Sram" in notes
    assert 80 <= int(re.search(r"at best about (\d+) KiB", notes)[1]) <= 125


@pytest.mark.parametrize("number", range(15))
def test_a_short_hunt(number):
    """tests/hunt.py is the long one."""
    if (case := hunting.draw_case(number)) is None or hunting.is_known_refusal(case[0], case[1]["target"]):
        return
    model, options = case
    result = snugnet.compile(model, **options)

    assert not hunting.new_faults(result.report)
    assert result.report.single_steps or snugnet.verify(model, result.model, seed=1, runs=1)
