"""The words for all that CPython ran, which the text, the page and the command share."""

import linecache
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from sot.opcodes.exits.plans import Break
from sot.report.findings import OpaqueLine
from sot.report.hosted_loops import HostedLoop
from sot.report.side_exits import SideExit


class Note(NamedTuple):
    filename: str
    lineno: int
    title: str
    reason: str
    hint: str = ""
    detail: str = ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.{1 if seconds >= 0.001 else 3}f} ms"


def printable(text: str) -> str:
    """A file name or a line of source must not send the terminal commands."""
    return "".join(c if c.isprintable() else "?" for c in text)


def source(filename: str, lineno: int) -> str:
    return linecache.getline(filename, lineno).strip()


def _taken(count: int | None) -> str:
    return "" if count is None else f", taken {counted(count, 'time')}"


def of_break(cause: Break, count: int | None = None, where: str = "") -> Note:
    reason, detail = cause.reason, ""
    if library := cause.library:
        package = library.entrance.package
        _, found, inside = library.filename.rpartition(os.sep + package + os.sep)
        name = os.path.join(package, inside) if found else os.path.basename(library.filename)
        reason, _, inner = reason.partition(": ")
        detail = f"in {library.function}() at {name}:{library.lineno}, {inner}"
    kind = "side exit" if isinstance(cause, SideExit) else "break"
    return Note(cause.filename, cause.lineno, f"{kind}{where}{_taken(count)}", reason, cause.hint, detail)


def of_loop(loop: HostedLoop, where: str = "") -> Note:
    switches = counted(loop.switches, "time")
    title = "ran in CPython" if loop.is_whole else f"compiled, but went to CPython and back {switches}"
    return Note(loop.filename, loop.lineno, f"loop{where}", f"{title}, {loop.reason}")


def of_opaque(line: OpaqueLine, count: int, where: str = "") -> Note:
    title = f"opaque call{where}, made {counted(count, 'time')}"
    return Note(line.filename, line.lineno, title, "CPython runs it, and the graph goes on")


def of_all(
    breaks: Mapping[Break, int],
    exits: Mapping[SideExit, int],
    loops: Iterable[HostedLoop],
    calls: Mapping[OpaqueLine, int],
    where: str = "",
) -> list[Note]:
    return [
        *(of_break(cause, count, where) for cause, count in (*breaks.items(), *exits.items())),
        *(of_loop(loop, where) for loop in loops),
        *(of_opaque(line, count, where) for line, count in calls.items()),
    ]


def by_line(notes: Iterable[Note]) -> dict[tuple[str, int], list[Note]]:
    found: dict[tuple[str, int], list[Note]] = {}
    for note in notes:
        found.setdefault(note[:2], []).append(note)
    return found


def as_text(notes: Iterable[Note], folder: str) -> Iterator[list[str]]:
    """A paragraph for each line. Files in `folder` are named relative to it, and a hint is spelled out once."""
    spelled: dict[str, str] = {}
    for (filename, lineno), own in by_line(notes).items():
        place = f"{filename.removeprefix(os.path.join(folder, ''))}:{lineno}"
        hints = [note.hint for note in own if note.hint]
        lines = [f"{place}: {note.title}: {note.reason}" for note in own]
        lines += [f"    {code}"] if (code := source(filename, lineno)) else []
        lines += [f"  {note.detail}" for note in own if note.detail]
        lines += [f"  hint: as for {spelled[hint]}" if hint in spelled else f"  hint: {hint}" for hint in hints]
        spelled = dict.fromkeys(hints, os.path.basename(place)) | spelled
        yield list(dict.fromkeys(map(printable, lines)))
