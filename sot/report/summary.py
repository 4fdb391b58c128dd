"""What a report says of one call before it shows any graph: a verdict, the time by line, and notes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sot.backends.devices import Placement
from sot.graph import Location
from sot.report import notes
from sot.report.findings import Calls, Findings
from sot.report.notes import Note, counted, duration
from sot.report.stopwatch import Time
from sot.report.tiers import CPYTHON, DEVICE, NATIVE, NUMPY

if TYPE_CHECKING:
    from sot.runtime.method_calls import MethodCalls

#: The rows that the table has at most, and the least share of the time that is worth one.
_ROWS, _LEAST = 12, 0.005
#: How many lines of source the text has notes on.
_PLACES = 15
_PLACEMENTS = 40
_PLACED = {
    "kernel": "kernel on {1}: {0}",
    "upload": "{0} to {1}",
    "download": "{0} from {1}",
    "wait": "wait for the {0} of {1}",
    "cpu": "on the CPU: {0}",
}
_IN_WORDS = {DEVICE: "the device", NATIVE: "native code", NUMPY: "NumPy", CPYTHON: "CPython"}


@dataclass(frozen=True)
class Summary:
    verdict: str
    #: What else there is to say of the call as a whole.
    remarks: Sequence[str]
    times: Sequence[Time]
    notes: Sequence[Note]
    placements: Sequence[Placement] = ()


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def outcome(findings: Findings, exits: int, has_graphs: bool) -> str:
    """What follows the function's name in the verdict."""
    counts = {"break": len(findings.breaks), "side exit": exits}
    obstacles = _listed([counted(count, noun) for noun, count in counts.items() if count])
    if not obstacles and any(each.tier.reason for each in findings.methods):
        return "ran in CPython"
    if not obstacles:
        lines = len(findings.opaque_calls())
        return "is compiled whole" + f", and has CPython make calls at {counted(lines, 'line')}" * bool(lines)
    return f"is compiled in parts, with {obstacles}" if has_graphs else f"ran in CPython, because of {obstacles}"


def shares(times: Sequence[Time]) -> str:
    """The second sentence of the verdict."""
    if not (total := sum(each.seconds for each in times)):
        return ""
    spent = {words: sum(x.seconds for x in times if x.tier == tier) / total for tier, words in _IN_WORDS.items()}
    ordered = sorted(spent.items(), key=lambda item: -item[1])
    return f"Its {duration(total)} went {_listed([f'{x:.0%} to {words}' for words, x in ordered if x > _LEAST])}."


def about(calls: Iterable[Calls]) -> Iterator[str]:
    """A remark on each function that CPython has called."""
    for each in calls:
        place = f"{os.path.basename(each.location.filename)}:{each.location.lineno}"
        how = "through sot, although it has no decorator" if each.is_callee else "as a jitted function of its own"
        plain = f" Of those, {each.bypassed:,} ran uncompiled, as compiling gained nothing." * bool(each.bypassed)
        yield f"CPython called {each.name}() at {place} {counted(each.count, 'time')} {how}.{plain}"


def about_methods(calls: "MethodCalls") -> Iterator[str]:
    if calls.tier.has_given_up:
        yield f"Its loops over Python's objects run in CPython, because {calls.tier.reason}."
        return
    yield "Its work on Python's objects has no graph: the method compiler profiles one call, and later ones are native."
    for each in calls.opaque()[:_PLACES]:
        yield f"At {os.path.basename(each.filename)}:{each.lineno}, {each.reason}."


def _spans(lines: Sequence[Location]) -> str:
    """The first and last of each function's, as in "job.py:3-5, 9"."""
    by_function: dict[tuple[str, str], list[int]] = {}
    for line in lines:
        by_function.setdefault((line.filename, line.function), []).append(line.lineno)
    by_file: dict[str, list[list[int]]] = {lines[0].filename: []}
    for filename, first, last in sorted((name, min(found), max(found)) for (name, _), found in by_function.items()):
        spans = by_file.setdefault(filename, [])
        if spans and first <= spans[-1][1] + 1:
            spans[-1][1] = max(spans[-1][1], last)
        else:
            spans.append([first, last])
    words = [
        f"{os.path.basename(filename)}:" * (not k) + (f"{first}-{last}" if first < last else str(first))
        for filename, spans in by_file.items()
        for k, (first, last) in enumerate(spans)
    ]
    return ", ".join([*words[:3], *["..."] * (len(words) > 3)])


def _shown(times: Sequence[Time]) -> list[Time]:
    total = sum(each.seconds for each in times)
    return [each for each in times[:_ROWS] if each.seconds > _LEAST * total]


def rows_of(times: Sequence[Time]) -> Iterator[tuple[str, str, str, str, str]]:
    """The share, the time, the tier, the lines and their source."""
    total, shown = sum(each.seconds for each in times), _shown(times)
    for each in shown:
        source = notes.source(each.filename, each.lineno) + " ..." * (len(each.lines) > 1)
        yield f"{each.seconds / total:.0%}", duration(each.seconds), each.tier, _spans(each.lines), source
    if (rest := sum(each.seconds for each in times[len(shown) :])) > _LEAST * total:
        yield f"{rest / total:.0%}", duration(rest), "", "other lines", ""


def footnotes(times: Sequence[Time]) -> list[str]:
    tiers = {each.tier for each in _shown(times)}
    words = {
        "A range of lines is one graph or native loop, whose fused work cannot be told apart.": any(
            len(each.lines) > 1 for each in _shown(times)
        ),
        "device: a graph whose kernels ran there, with its transfers and its work on the host.": DEVICE in tiers,
        "NumPy: calls that have no native code, and graphs that are too small to repay it.": NUMPY in tiers,
        "CPython: as without sot, with all that the line calls, NumPy included.": CPYTHON in tiers,
    }
    return [sentence for sentence, applies in words.items() if applies]


def placement_lines(placements: Sequence[Placement]) -> list[str]:
    """Each kernel and each transfer, in the order in which they first happened."""

    def described(each: Placement) -> str:
        where = f"{os.path.basename(each.location.filename)}:{each.location.lineno}" if each.location else "at the end"
        what = _PLACED[each.kind].format(each.what, each.place) + f", {each.bytes:,} bytes" * bool(each.bytes)
        return notes.printable(f"  {where}  {what}  ({counted(each.count, 'time')})")

    more = len(placements) - _PLACEMENTS
    return [*map(described, placements[:_PLACEMENTS]), *[f"  ... and {more:,} more: see `placements`"] * (more > 0)]


def as_text(summary: Summary) -> Iterator[list[str]]:
    """The lines of each paragraph."""
    yield list(map(notes.printable, [summary.verdict, *summary.remarks]))
    if found := list(rows_of(summary.times)):
        widths = [max(map(len, column)) for column in zip(*found)]
        cells = ([f"{x:{'><'[k > 1]}{widths[k]}}" for k, x in enumerate(row)] for row in found)
        table = [notes.printable("  " + "  ".join(row).rstrip()) for row in cells]
        yield ["time by line:", *table, *(f"  ({each})" for each in footnotes(summary.times))]
    if summary.placements:
        yield ["placement:", *placement_lines(summary.placements)]
    places = list(notes.by_line(summary.notes))
    seconds = {line[:2]: each.seconds for each in summary.times[::-1] if each.tier == CPYTHON for line in each.lines}
    shown = sorted(places, key=lambda place: -seconds.get(place, 0))[:_PLACES]
    yield from notes.as_text((note for note in summary.notes if note[:2] in shown), "")
    if more := len(places) - len(shown):
        yield [f"... and {counted(more, 'line')} where CPython spent less: see `breaks`, `exits` and `loops`"]
