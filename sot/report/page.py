"""The report as one page that loads nothing: each function's source beside its graphs."""

import base64
import hashlib
import keyword
import os
import re
from collections.abc import Iterator, Sequence
from importlib import resources

from sot.graph.nodes import users_line
from sot.opcodes.exits.plans import Break
from sot.report.diagram import Kind
from sot.report.listings import Listing, distinct
from sot.report.markup import Content, Markup, joined, line_key, tag
from sot.report.notes import Note, counted, of_break, source
from sot.report.record import Record
from sot.report.summary import Summary, footnotes, placement_lines, rows_of

#: By this a page of ours is told from one that must not be overwritten.
SIGNATURE = '<meta name="generator" content="sot">'

_WORDS = {Kind.FUSED: "fused", Kind.NATIVE: "native", Kind.NUMPY: "NumPy", Kind.BREAK: "break"}
_LEGEND = {
    Kind.FUSED: "fused into a kernel",
    Kind.NATIVE: "compiled outside kernels",
    Kind.NUMPY: "left to NumPy",
    Kind.BREAK: "graph break",
}
_CLASSES = {"device": "fused", "native": "native", "NumPy": "numpy", "CPython": "break", "": "value"}
_TEXTS = {"before.txt": "Graph as traced", "after.txt": "Graph after the passes", "py": "As plain NumPy"}
_LONGEST_TEXT = 200_000
_TOKENS = re.compile(
    r"""(?P<comment>\#.*)|(?P<string>"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?)|(?P<number>\d[\w.]*)|(?P<word>\w+)|\W"""
)

Marks = dict[tuple[str, int], dict[Kind, list[str]]]


def _place(filename: str, lineno: int) -> str:
    return f"{os.path.basename(filename)}:{lineno}"


def render(records: Sequence[Record], summary: Summary | None, links: bool) -> str:
    """With `links`, the page refers to the files beside it."""
    functions: dict[str, list[Record]] = {}
    for record in records:
        functions.setdefault(record.origin.name, []).append(record)
    style, script = (resources.files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = Markup(
        f'<meta charset="utf-8">{SIGNATURE}<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    )
    title = f"sot report: {next(iter(functions)) if len(functions) == 1 else counted(len(functions), 'function')}"
    legend = [tag(f"li.{kind.value}", tag("i"), text) for kind, text in _LEGEND.items()]
    body = [
        tag("header", tag("h1", "sot report"), tag("ul.legend", legend)),
        _summary(summary) if summary else None,
        _overview(functions) if len(functions) > 1 else None,
        [_function(number, name, own, links) for number, (name, own) in enumerate(functions.items())],
        None if records else tag("p.note", "Nothing was traced."),
        tag("script", Markup(script)),
    ]
    page = tag(
        "html", tag("head", head, tag("title", title), tag("style", Markup(style))), tag("body", body), lang="en"
    )
    return f"<!doctype html>\n{page}\n"


def framed(records: Sequence[Record], summary: Summary) -> str:
    """The page for a notebook, in a frame that keeps its style and its script to itself."""
    style = "width: 100%; height: 720px; border: 0; resize: vertical"
    page = render(records, summary, links=False)
    return tag("iframe", srcdoc=page, sandbox="allow-scripts", style=style, title="sot report")


def _figures(records: Sequence[Record]) -> dict[str, int]:
    return {
        "graph": sum(bool(record.picture) for record in records),
        "kernel": sum(record.kernels for record in records),
        "break": len({each for record in records for each in record.breaks}),
        "retrace": sum(bool(record.origin.retraces) for record in records),
    }


def _duration(records: Sequence[Record]) -> str:
    return f"{1000 * sum(record.origin.seconds for record in records):,.0f} ms"


def _summary(summary: Summary) -> Markup:
    rows = [
        tag(
            f"tr.{_CLASSES[tier]}",
            [tag("td", share), tag("td", time), tag("td.mark", tier), tag("td", lines), tag("td", _code(code))],
        )
        for share, time, tier, lines, code in rows_of(summary.times)
    ]
    return tag(
        "section.summary",
        tag("p.verdict", summary.verdict),
        [tag("p.note", remark) for remark in summary.remarks],
        tag("table", rows) if rows else None,
        tag("p.note", " ".join(footnotes(summary.times))) if rows else None,
        tag("pre", "\n".join(placement_lines(summary.placements))) if summary.placements else None,
        map(_note, summary.notes),
    )


def _code(line: str) -> Markup:
    return tag("code", _highlighted(line))


def _note(note: Note) -> Markup:
    heading = tag("strong", f"{_place(note.filename, note.lineno)}: {note.title}: {note.reason}")
    return tag("div.cause", heading, tag("div", _code(source(note.filename, note.lineno))), _advice(note))


def _advice(note: Note) -> list[Markup]:
    return [tag("div", text) for text in (note.detail, note.hint and f"Hint: {note.hint}") if text]


def _overview(functions: dict[str, list[Record]]) -> Markup:
    rows = [tag("tr", [tag("th", word) for word in ("function", "graphs", "kernels", "breaks", "retraces", "compile")])]
    for number, (name, records) in enumerate(functions.items()):
        cells = [tag("td.bad" if noun == "break" and n else "td", str(n)) for noun, n in _figures(records).items()]
        rows.append(tag("tr", tag("td", tag("a", name, href=f"#f{number}")), cells, tag("td", _duration(records))))
    return tag("nav", tag("table", rows))


def _function(number: int, name: str, records: Sequence[Record], links: bool) -> Markup:
    marks: Marks = {}
    for record in records:
        for place, kinds in record.marks.items():
            for kind, names in kinds.items():
                marks.setdefault(place, {}).setdefault(kind, []).extend(names)
    breaks = list(dict.fromkeys(each for record in records for each in record.breaks))
    listings = sorted(distinct(x for record in records for x in record.listings), key=lambda x: x.is_library)
    figures = [
        tag("b.bad" if noun == "break" and n else "b", counted(n, noun)) for noun, n in _figures(records).items()
    ]
    return tag(
        "section.function",
        tag("div.title", tag("h2", name), figures, tag("b", f"compiled in {_duration(records)}")),
        tag("div.source", [_listing(x, marks, breaks, folded=x.is_library and x is not listings[0]) for x in listings]),
        tag("div.traces", [_trace(record, links) for record in records]),
        id=f"f{number}",
    )


def _highlighted(line: str) -> Iterator[Content]:
    for token in _TOKENS.finditer(line):
        kind = "keyword" if keyword.iskeyword(token[0]) else token.lastgroup
        yield token[0] if kind in (None, "word") else tag(f"span.{kind}", token[0])


def _listing(listing: Listing, marks: Marks, breaks: Sequence[Break], folded: bool) -> Markup:
    rows, broken = [], False
    for lineno, line in enumerate(listing.lines or ["# The source is not available."], listing.start):
        causes = [each for each in breaks if (each.filename, each.lineno) == (listing.filename, lineno)]
        found = marks.get((listing.filename, lineno), {})
        kinds = [kind for kind in Kind if kind in found or (causes and kind is Kind.BREAK)]
        calls = ", ".join(dict.fromkeys(found.get(Kind.NUMPY, ())))
        rows.append(
            tag(
                f"div.line.{kinds[0].value}" if kinds else "div.line",
                tag("span.lineno", str(lineno)),
                tag("span.mark", _WORDS[kinds[0]], title=", ".join(map(_LEGEND.__getitem__, kinds)))
                if kinds
                else tag("i"),
                tag("code", _highlighted(line), tag("span.calls", calls) if calls else None),
                data_line=line_key(listing.filename, lineno) if kinds else None,
            )
        )
        rows += map(_cause, causes)
        broken |= bool(causes)
    first = next((line for line in listing.lines if line.startswith("def ")), "")
    heading = tag(
        "summary",
        _place(listing.filename, listing.start),
        tag("em", first[4:].partition("(")[0]),
        title=listing.filename,
    )
    return tag("details.listing", heading, rows, open="" if broken or not folded else None)


def _cause(cause: Break) -> Markup:
    return tag("div.cause", tag("strong", cause.reason), _advice(of_break(cause)))


def _trace(record: Record, links: bool) -> Markup:
    origin = record.origin
    start = f"resumes at {_place(*users_line(origin.location)[:2])}" if origin.resumed else "from the call"
    facts = [start, f"{origin.backend or 'custom'} backend" if record.texts else "runs in CPython", _duration([record])]
    parts: list[Content] = [tag("h3", f"Trace {int(record.stem.partition('-')[0])}", tag("small", " · ".join(facts)))]
    if origin.retraces:
        *earlier, latest = origin.retraces
        parts.append(tag("p.retrace", tag("strong", "Retraced: "), f"{latest}."))
        if earlier:
            parts.append(_folded(f"Earlier retraces ({len(earlier)})", tag("ol", [tag("li", why) for why in earlier])))
    if record.picture:
        parts.append(tag("div.picture", Markup(record.picture)))
    elif not record.texts:
        parts += map(_cause, record.breaks)
    else:
        parts.append(tag("p.note", "There is nothing to compute here."))
    guards = tag("ul", [tag("li", guard) for guard in record.guards])
    parts.append(_folded(f"Guards ({len(record.guards)})", guards))
    parts += [_folded(title, _text(record.texts[suffix])) for suffix, title in _TEXTS.items() if suffix in record.texts]
    if links and record.texts:
        parts.append(tag("p.files", "Files", [tag("a", f".{x}", href=f"{record.stem}.{x}") for x in record.texts]))
    return tag("article", joined(parts))


def _folded(title: str, content: Markup) -> Markup:
    return tag("details", tag("summary", title), content)


def _text(text: str) -> Markup:
    return tag("pre", text[:_LONGEST_TEXT], "\n… The saved file has the rest." if len(text) > _LONGEST_TEXT else None)
