"""Scores as one page with charts. It has no script, and its content policy allows no request."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template

from snugnet import __version__
from snugnet.errors import printable
from snugnet.jobs.evaluate.scores import Scores
from snugnet.jobs.evaluate.text import Figure, class_name, comparisons, figures, remarks, unit
from snugnet.wording import counted

_MOST_BARS = 20
_MOST_CELLS = 16
_MOST_ROWS = 15
_MOST_UNREADABLE = 1000


def as_html(scores: Scores, title: str, other: str) -> str:
    legend = f'<span class="key ours">{_text(title)}</span>'
    legend += f'<span class="key theirs">{_text(other)}</span>' if scores.against else ""
    share = "share that is right" if scores.mean_iou is None else "IoU"
    sections = [
        _section("With 95% confidence", legend, _whiskers(scores)),
        _section("Signal to noise", "samples in each decibel, by their noisiest output", _noise(scores)),
        _section("Worst classes", f"{share} {legend}", _class_bars(scores)),
        _section("Confusions", f"share of each row's {unit(scores)}s that got each column's class", _matrix(scores)),
        _section("All classes", f"classes by their {share}", _class_spread(scores)),
        _section("Commonest confusions", "", _confusions(scores)),
        _section("Not read", counted(len(scores.unreadable), "sample"), _unreadable(scores)),
    ]
    compared = f" · against {other}" if scores.against else ""
    return Template((files(__package__) / "page.html").read_text(encoding="utf-8")).substitute(
        common_style=(files("snugnet.jobs.report.html") / "assets" / "page.css").read_text(encoding="utf-8"),
        title=_text(title),
        subtitle=_text(f"{counted(scores.count, 'sample')}{compared} · snugnet {__version__}"),
        figures=_cards(scores),
        warnings="".join(f"<li>{_text(line)}</li>" for line in scores.warnings),
        notes=_text(" ".join(remarks(scores))),
        sections="\n".join(filter(None, sections)),
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _section(title: str, caption: str, body: str) -> str:
    bar = f'<div class="bar"><h2>{title}</h2><span class="quiet">{caption}</span></div>'
    return body and f'<section>{bar}<div class="body">{body}</div></section>'


def _cards(scores: Scores) -> str:
    cards = [(each.title, each.number(), each.range) for each in (*figures(scores).values(), *comparisons(scores))]
    cards += [("signal to noise", f"{db:.1f} dB", name) for name, db in scores.snr_db.items()]
    cards.append(("samples", f"{scores.count:,}", f"{len(scores.unreadable):,} could not be read"))
    return "".join(
        f'<div><span class="quiet">{_text(a)}</span><b>{_text(b)}</b><span class="quiet">{_text(c)}</span></div>'
        for a, b, c in cards
    )


def _row(name: str, marks: str, number: str) -> str:
    return f'<span title="{_text(name)}">{_text(name)}</span><div class="track">{marks}</div><span>{number}</span>'


def _whiskers(scores: Scores) -> str:
    """Each figure has its own axis, since the difference between the models is what matters."""
    theirs, rows = figures(scores.against) if scores.against else {}, []
    for figure in figures(scores).values():
        drawn = {"ours": figure} | ({"theirs": theirs[figure.title]} if figure.title in theirs else {})
        if ends := [end for each in drawn.values() for end in each.interval or ()]:
            for tone, each in drawn.items():
                marks = _whisker(each, min(ends), max(ends), tone)
                rows.append(_row(each.title if tone == "ours" else "", marks, each.number()))
            axis = _axis(figure.number(min(ends)), figure.number(max(ends)))
            rows.append(f"<span></span>{axis}<span></span>")
    return f'<div class="rows">{"".join(rows)}</div>' if rows else ""


def _whisker(figure: Figure, least: float, most: float, tone: str) -> str:
    ends = figure.interval or (figure.value, figure.value)
    low, high, at = ((number - least) / (most - least) if most > least else 0.5 for number in (*ends, figure.value))
    line = f'<i class="whisker {tone}" style="left:{low:.2%};width:{high - low:.2%}"></i>'
    return f'{line}<i class="dot {tone}" style="left:{at:.2%}" title="{figure.range}"></i>'


def _class_bars(scores: Scores) -> str:
    theirs, rows = {each.index: each.score for each in scores.against.classes} if scores.against else {}, []
    for each in scores.classes[:_MOST_BARS]:
        marks = f'<i class="fill ours" style="width:{each.score:.2%}"></i>'
        if each.index in theirs:
            marks += (
                f'<i class="tick theirs" style="left:{theirs[each.index]:.2%}" title="{theirs[each.index]:.1%}"></i>'
            )
        rows.append(_row(class_name(each.index, each.label), marks, f"{each.score:.1%} of {each.count:,}"))
    return f'<div class="rows">{"".join(rows)}</div>' if rows else ""


def _histogram(counts: Sequence[int], names: Sequence[str], left: str, right: str) -> str:
    bars = "".join(
        f'<i class="ours{" some" * bool(n)}" style="height:{n / max(counts):.2%}" title="{name}: {n:,}"></i>'
        for n, name in zip(counts, names, strict=True)
    )
    top = f'<div class="axis">{max(counts):,}</div>'
    return f'{top}<div class="columns">{bars}</div>{_axis(left, right)}'


def _axis(left: str, right: str) -> str:
    return f'<div class="axis"><span>{left}</span><span>{right}</span></div>'


def _noise(scores: Scores) -> str:
    if not (counts := scores.samples_by_snr_db):
        return ""
    steps = range(min(counts), max(counts) + 1)
    names = [f"{db} to {db + 1} dB" for db in steps]
    return _histogram([counts.get(db, 0) for db in steps], names, f"{steps.start} dB", f"{steps.stop} dB")


def _class_spread(scores: Scores) -> str:
    if len(scores.classes) <= _MOST_BARS:
        return ""
    counts = Counter(min(int(each.score * 20 + 1e-9), 19) for each in scores.classes)
    return _histogram([counts[n] for n in range(20)], [f"{5 * n} to {5 * n + 5}%" for n in range(20)], "0%", "100%")


def _matrix(scores: Scores) -> str:
    """Of all classes if they are few, and otherwise of those in the commonest confusions."""
    totals = {each.index: each.count for each in scores.classes}
    names = {each.index: each.label for each in scores.classes}
    cells, right = Counter[tuple[int, int]](), Counter(totals)
    for each in scores.confusions:
        right[each.true] -= each.count
        if each.predicted is not None:
            cells[each.true, each.predicted], names[each.predicted] = each.count, each.predicted_label
    if not cells:
        return ""
    shown = sorted(list(dict.fromkeys([*(n for pair in cells for n in pair), *names]))[:_MOST_CELLS])
    cells.update({(n, n): count for n, count in right.items()})

    def cell(true: int, said: int) -> str:
        if not (count := cells[true, said]):
            return "<td></td>"
        share, hint = (
            count / totals[true],
            f"{class_name(true, names[true])} as {class_name(said, names[said])}: {count:,}",
        )
        look = f'class="{"ours" if true == said else "wrong"}" style="--share:{0.75 * share**0.5:.1%}"'
        return f'<td {look} title="{_text(hint)}">{f"{100 * share:.0f}" if share > 0.005 else "·"}</td>'

    header = "".join(f"<th>{n}</th>" for n in shown)
    rows = (f"<tr><th>{_text(class_name(a, names[a]))}</th>{''.join(cell(a, b) for b in shown)}</tr>" for a in shown)
    return f'<table class="matrix"><tr><th>%</th>{header}</tr>{"".join(rows)}</table>'


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return body and f"<table><tr>{''.join(f'<th>{cell}</th>' for cell in header)}</tr>{body}</table>"


def _confusions(scores: Scores) -> str:
    rows = (
        (f"{c.count:,}", class_name(c.true, c.true_label), class_name(c.predicted, c.predicted_label), c.example)
        for c in scores.confusions[:_MOST_ROWS]
    )
    return _table((f"{unit(scores)}s", "of class", "taken for", "such as"), rows)


def _unreadable(scores: Scores) -> str:
    rest = len(scores.unreadable) - _MOST_UNREADABLE
    rows = [(each.reason,) for each in scores.unreadable[:_MOST_UNREADABLE]]
    return _table(("why",), [*rows, *([(f"{rest:,} more, which --json lists",)] if rest > 0 else [])])
