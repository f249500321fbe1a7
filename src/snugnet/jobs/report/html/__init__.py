"""A report as one page that works offline.

The page's script builds it from JSON, with text nodes only, and its content policy allows no other script or request.
"""

from __future__ import annotations

import base64
import hashlib
import html
import json
from importlib.resources import files
from string import Template

from snugnet import __version__
from snugnet.jobs.report.findings import Findings
from snugnet.jobs.report.html.content import page_content
from snugnet.jobs.report.text import as_text

_SCRIPTS = ("common.js", "graph.js", "charts.js", "tables.js", "main.js")


def as_html(report: Findings, title: str) -> str:
    style = _asset("page.css")
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    # Only "<" can end a script element or open a comment in it.
    data = json.dumps(page_content(report), separators=(",", ":")).replace("<", "\\u003c")
    machine = report.firmware.cpu if report.firmware and report.target == "cpu" else report.target
    texts = {
        "title": title,
        "subtitle": f"{report.format} model for {machine} · snugnet {__version__}",
        "summary": as_text(report),
    }
    return Template(_asset("page.html")).substitute(
        {name: html.escape(text).encode(errors="backslashreplace").decode() for name, text in texts.items()},
        style=style,
        style_hash=_policy_hash(style),
        script=script,
        script_hash=_policy_hash(script),
        data=data,
    )


def as_frame(page: str) -> str:
    """The page for a notebook, kept apart from the notebook's own styles and scripts."""
    style = "width: 100%; height: 900px; border: 0"
    return (
        f'<iframe title="snugnet report" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
    )


def _asset(name: str) -> str:
    return (files(__name__) / "assets" / name).read_text(encoding="utf-8")


def _policy_hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
