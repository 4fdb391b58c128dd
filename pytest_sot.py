"""The pytest plugin of `sot`. It stands outside the package, and imports it only for an option or a marker."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

#: A file, a line, a function and a reason.
Found = tuple[str, int, str, str]

_FROM_WORKERS = pytest.StashKey[list[Found]]()
_SHOWN = 10


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("sot")
    group.addoption("--sot-strict", action="store_true", help="fail any test in which a jitted function breaks")
    group.addoption("--sot-dump", metavar="FOLDER", help="save every trace there, with an index.html")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "no_breakgraph(enabled=True): fail if a function jitted with sot has a graph break or falls back. "
        "no_breakgraph(False) exempts a test from --sot-strict.",
    )
    if given := config.getoption("sot_dump"):
        from sot.report.folder import Folder

        worker = getattr(config, "workerinput", {}).get("workerid", "")
        try:
            folder = Folder(config.invocation_params.dir / given / worker)
        except OSError as error:
            raise pytest.UsageError(f"--sot-dump cannot use {given!r}: {error}") from error
        patch = pytest.MonkeyPatch()
        patch.setenv("SOT_DUMP", str(folder.path))
        config.add_cleanup(patch.undo)


def _is_strict(item: pytest.Item) -> bool:
    marker = item.get_closest_marker("no_breakgraph")
    if marker is None:
        return bool(item.config.getoption("sot_strict"))
    return bool(marker.args[0] if marker.args else marker.kwargs.get("enabled", True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """The test fails at its end, so that no handler in the code under test can swallow the error."""
    if not _is_strict(item):
        return (yield)
    from sot import BreakGraphError
    from sot.report.profile import Profile

    with Profile(in_full=True) as profile:
        yield
    causes = dict.fromkeys(cause for row in profile.rows.values() for cause in row.breaks)
    if errors := [BreakGraphError(x.reason, x.filename, x.lineno, x.hint, x.library) for x in causes]:
        pytest.fail("\n\n".join(f"BreakGraphError: {error}" for error in errors), pytrace=False)
    return None


def _traced_here() -> list[Found]:
    watching = sys.modules.get("sot.runtime.watching")
    breaks = dict(watching.breaks) if watching else {}
    return [(cause.filename, cause.lineno, name, cause.reason) for cause, name in breaks.items()]


def pytest_sessionfinish(session: pytest.Session) -> None:
    if dump := sys.modules.get("sot.report.dump"):
        dump.flush()
    if (output := getattr(session.config, "workeroutput", None)) is not None:
        output["sot_breaks"] = _traced_here()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Collects from a worker of pytest-xdist."""
    node.config.stash.setdefault(_FROM_WORKERS, []).extend(getattr(node, "workeroutput", {}).get("sot_breaks", ()))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    found = sorted({*_traced_here(), *config.stash.get(_FROM_WORKERS, [])})
    if not found:
        return
    terminalreporter.section(f"sot: {len(found)} graph break{'s' * (len(found) != 1)}")
    shown = found if config.get_verbosity() > 0 else found[:_SHOWN]
    for filename, lineno, name, reason in shown:
        line = f"{filename.removeprefix(os.path.join(config.rootpath, ''))}:{lineno}: in {name}: {reason}"
        terminalreporter.line("".join(c if c.isprintable() else "?" for c in line))
    if len(shown) < len(found):
        terminalreporter.line(f"and {len(found) - len(shown)} more, which -v shows")
