import html
import json
import os
import re
import shutil
import subprocess
from itertools import combinations

import numpy as np
import pytest
from support.cli import refusal, succeeds
from support.shared import model_path, unavailable

import snugnet
from snugnet.ir.text import parse
from snugnet.jobs.report.html.drawing import BOX_HEIGHT, BOX_WIDTH, draw

HOSTILE = "</script><img src=x onerror=document.title='ran'><!--$script"


def residual_model(blocks, name="y"):
    lines = ["x0 = input : i8[1,8,8,4] q(0.1, 0)", "w = const random(seed=1) : i8[4,3,3,4] q(0.002, 0)"]
    lines.append("b = const 0 : i32[4] q(0.0002, 0)")
    for n in range(blocks):
        lines.append(f"p{n} = pad x{n} widths=((0,0),(1,1),(1,1),(0,0))\nc{n} = conv p{n} w b")
        lines.append(f"t{n} = {'tanh' if n % 50 else 'sin'} c{n}\nx{n + 1} = add x{n} t{n}")
    lines.append(f"{json.dumps(name)} = relu x{blocks}\nreturn {json.dumps(name)}")
    return snugnet.Model(parse("\n".join(lines)), "tflite")


@pytest.fixture
def browse(tmp_path):
    """Open a page in Chromium, run some statements in it, and give what they return."""
    browser = shutil.which("chromium") or shutil.which("google-chrome") or unavailable("needs Chromium")

    def visit(page, statements):
        (tmp_path / "page.html").write_text(page, encoding="utf-8")
        # From a frame around the page, whose own policy allows no script of ours.
        (tmp_path / "frame.html").write_text(f"""<iframe src="page.html" width="1300" height="900"></iframe><script>
            onload = () => {{
                const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
                const fire = (element, type) => element.dispatchEvent(new Event(type));
                document.body.textContent = JSON.stringify((() => {{ {statements} }})());
            }}</script>""")
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-sync",
            "--disable-component-update",
            "--allow-file-access-from-files",
            "--enable-logging=stderr",
            "--dump-dom",
        ]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
        flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        address = (tmp_path / "frame.html").as_uri()
        done = subprocess.run([browser, *flags, address], capture_output=True, text=True, timeout=120)
        assert not [line for line in done.stderr.splitlines() if ":CONSOLE" in line]
        return json.loads(html.unescape(re.search(r"<body>(.*)</body>", done.stdout, re.DOTALL)[1]))

    return visit


def test_the_page_shows_a_real_model_before_and_after(browse, tmp_path):
    path, target = model_path("nxp_fastestdet_int8.tflite"), "ethos-u55-128"
    succeeds("report", path, "--target", target, "--html", tmp_path / "out.html", "--profile")
    report = snugnet.report(snugnet.load(path), target=target)
    on_cpu = [op for op in report.operators if op.placement == "cpu"]

    seen = browse(
        (tmp_path / "out.html").read_text(encoding="utf-8"),
        """
        const seen = { npu: all(".node.npu").length, cpu: all(".node.cpu").length };
        fire(all(".node.cpu").at(-1), "click");
        seen.details = all("#details")[0].textContent;
        seen.peak = all("#peak .name").map((name) => name.textContent);
        seen.charts = all("#charts")[0].textContent;
        all("#only-cpu")[0].click();
        seen.rows = all("#operators tbody tr").length;
        all("#views button")[1].click();
        return { ...seen, after: [all(".node.cpu").length, all(".node.npu").length > 0] };
        """,
    )

    assert (seen["npu"], seen["cpu"], seen["rows"]) == (report.delegation.delegated, len(on_cpu), len(on_cpu))
    assert on_cpu[-1].name in seen["details"] and on_cpu[-1].reason in seen["details"]
    assert seen["peak"] == [report.tensors[index].name for index in report.peak_tensors]
    assert "Measured time" in seen["charts"]
    assert seen["after"] == [0, True]


def test_a_page_of_2000_operators_can_be_searched_and_keeps_names_as_text(browse):
    page = snugnet.report(residual_model(500, HOSTILE)).to_html(title=HOSTILE)

    seen = browse(
        page,
        """
        const boxes = all(".node").length, search = all("#search")[0];
        search.value = "relu onerror";
        fire(search, "input");
        all("#operators tbody tr")[0].click();
        const frame = all("#canvas")[0].getBoundingClientRect(), box = all(".node.chosen")[0].getBoundingClientRect();
        const inView = frame.left <= box.left && box.right <= frame.right;
        const texts = all("h1, #details p.name").map((element) => element.textContent);
        return [boxes, all(".node:not(.faded)").length, inView, all("img").length, all("script").length, texts];
        """,
    )

    assert seen == [2003, 1, True, 0, 2, [HOSTILE, HOSTILE]]
    assert len(page) < 4 << 20
    assert not re.search(r"https?://(?!www.w3.org/2000/svg)", page)


def test_a_notebook_gets_the_same_page_in_a_frame():
    report = snugnet.report(residual_model(1, HOSTILE))

    assert html.unescape(re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"></iframe>', report._repr_html_())[1]) == (
        report.to_html()
    )


def test_the_model_is_not_overwritten_and_page_options_need_a_page(tmp_path):
    snugnet.save(residual_model(1), tmp_path / "m.tflite")

    assert "is the input file" in refusal("report", tmp_path / "m.tflite", "--html", tmp_path / "m.tflite")
    assert "--html" in refusal("report", tmp_path / "m.tflite", "--profile")


@pytest.mark.parametrize("seed", range(10))
def test_boxes_never_overlap_and_every_link_is_drawn(seed):
    rng = np.random.default_rng(seed)
    reach = rng.choice([2, 6, 80])
    sources = [rng.integers(max(n - reach, 0), n, rng.integers(0, 4)).tolist() if n else [] for n in range(120)]

    drawing = draw(sources)

    assert all(abs(a[0] - b[0]) > BOX_WIDTH or abs(a[1] - b[1]) > BOX_HEIGHT for a, b in combinations(drawing.boxes, 2))
    assert all(0 < x < drawing.width and 0 < y < drawing.height for x, y in drawing.boxes)
    assert {node for node, _ in drawing.lines} == {source for read in sources for source in read}


def test_a_graph_of_long_links_stays_small():
    drawing = draw([[], *([n] for n in range(2000)), list(range(2000))])

    assert drawing.cut_short
    assert sum(len(path) for _, path in drawing.lines) < 4 << 20


def test_the_page_shows_what_each_layer_takes_on_a_cpu(browse):
    model = snugnet.load(model_path("mlperf_kws_int8.tflite"))
    report = snugnet.report(model, cpu="cortex-m4")

    headings, figures, nodes = browse(
        report.to_html(),
        """
        const nodes = JSON.parse(all("#report")[0].textContent).views[0].nodes;
        return [all("#operators th").map((cell) => cell.textContent), all("#figures")[0].textContent, nodes];
        """,
    )

    assert {"flash", "arena in use", "instructions"} <= set(headings) and "RAM" in figures
    assert sum(node.get("instructions", 0) for node in nodes) == report.firmware.instructions
    assert sum(node.get("flash", 0) for node in nodes) == report.firmware.flash_bytes
