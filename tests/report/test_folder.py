import html
import os
import re
import runpy
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import sot
from sot.report import dump

ODD = '</script><img src=x onerror="document.title=1"> & """ \\ \n import os \u2028 \ud800'


def relax(x, steps):
    x = x * 2 + 1  # <b>not bold</b>
    for _ in range(steps):
        if x[0] > 1:
            x[1:] = 0.5 * (x[1:] + x[:-1])
    y = np.linalg.svdvals(np.outer(x, x))
    sot.psdb.breakgraph()
    return np.tanh(y).sum()


def marks(page):
    """The class of each marked line of source, by its text."""
    rows = re.findall(r'<div class="line (\w+)".*?<code>(.*?)(?:<span class="calls">|</code>)', page)
    return {html.unescape(re.sub("<.*?>", "", code)).strip(): kind for kind, code in rows}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    jitted = sot.jit(relax)
    jitted(np.ones(12, np.float32), 10)
    report = sot.explain(jitted, np.ones(12), 10)
    return report, report.save(tmp_path_factory.mktemp("report") / "new")


def test_every_format_is_written(saved):
    report, index = saved
    suffixes = ("before.txt", "trace.txt", "after.txt", "py", "dot", "loops.txt", "ll")
    assert set(os.listdir(index.parent)) == {"index.html", *(f"00{k}-relax.{x}" for k in (1, 2) for x in suffixes)}
    texts = {x: (index.parent / f"001-relax.{x}").read_text("utf-8") for x in suffixes}
    assert texts["before.txt"] == f"{report.graphs[0]}\n"
    assert "# fuse\nprogram relax(" in texts["loops.txt"] and "# vectorize\n" in texts["loops.txt"]
    assert "kernel" in texts["after.txt"] and "define" in texts["ll"] and "subgraph cluster" in texts["dot"]


def test_the_page_marks_lines_and_explains(saved):
    page = saved[1].read_text("utf-8")
    found = marks(page)
    assert found["x = x * 2 + 1  # <b>not bold</b>"] == found["return np.tanh(y).sum()"] == "fused"
    assert found["y = np.linalg.svdvals(np.outer(x, x))"] == "numpy"
    assert found["sot.psdb.breakgraph()"] == "break"
    assert "breakgraph() was called" in page and "Hint: remove the call" in page
    assert "an earlier trace needed that x is an array float32[?], and now x is an array float64[?]" in page
    assert "steps is an int of 64 bits" in page
    picture = ElementTree.fromstring(re.search("<svg.*?</svg>", page, re.S)[0])
    assert {"kernel 1", "loop", "if", "np.linalg.svdvals"} <= {text.text for text in picture.iter("text")}


def test_no_boxes_overlap(saved):
    picture = ElementTree.fromstring(re.search("<svg.*?</svg>", saved[1].read_text("utf-8"), re.S)[0])
    for parent in picture.iter():
        boxes = []
        for group in parent.findall("g"):
            x, y = map(float, re.findall(r"-?\d+", group.get("transform")))
            right, bottom = x + float(group.find("rect").get("width")), y + float(group.find("rect").get("height"))
            assert all(right <= a or c <= x or bottom <= b or d <= y for a, b, c, d in boxes)
            boxes.append((x, y, right, bottom))


def test_a_notebook_gets_a_sandboxed_frame(saved):
    frame = saved[0]._repr_html_()
    assert frame.startswith("<iframe") and frame.count("<") == 2 and 'sandbox="allow-scripts"' in frame
    assert marks(html.unescape(frame))["sot.psdb.breakgraph()"] == "break"


def test_the_python_file_computes_the_same_without_sot(tmp_path, capsys):
    def mixed(x, n):
        y = np.sort(x[::2] * np.float32(1.5))[: n // 2] + np.array([1j, np.inf, np.nan])
        for k in range(n):
            y[k % 3] += abs(k - 2.5)
        return np.where(np.isnan(y), 0, y.real).cumsum()

    x = np.linspace(1, 0, 20)
    sot.explain(sot.jit(mixed, backend="numpy"), x, 6).save(tmp_path)
    assert not re.search("(import|from) sot", (tmp_path / "001-mixed.py").read_text("utf-8"))
    script = runpy.run_path(tmp_path / "001-mixed.py", run_name="__main__")
    assert "array([" in capsys.readouterr().out
    np.testing.assert_array_equal(script["run"](x, 6)[1], mixed(x, 6))


def test_names_and_strings_stay_text(tmp_path, capsys):
    def function(table):
        print(ODD.encode(errors="replace").decode())
        return table[ODD] + 1

    function.__name__ = "../../" + ODD
    sot.explain(function, {ODD: np.ones(3)}).save(tmp_path / "a" / "b")
    printed = capsys.readouterr().out
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {tmp_path / "a" / "b"}
    (script,), (dot,), (page,) = (list(tmp_path.rglob(f"*.{suffix}")) for suffix in ("py", "dot", "html"))
    runpy.run_path(script, run_name="__main__")
    assert capsys.readouterr().out.startswith(printed)
    assert "img" not in re.sub(r'"(?:[^"\\\n]|\\.)*"', "", dot.read_text("utf-8"))
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.append(name)
    parser.feed(page.read_text("utf-8"))
    assert "img" not in tags and tags.count("script") == 1


def test_other_files_are_safe(tmp_path):
    report, outside = sot.explain(sot.jit(abs, backend="numpy"), np.ones(3)), tmp_path / "index.html"
    outside.write_text("mine")
    with pytest.raises(FileExistsError, match="not a report"):
        report.save(tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "001-abs.py").symlink_to(outside)
    for _ in range(2):
        report.save(tmp_path / "out")
    assert outside.read_text() == "mine"


def test_sot_dump_saves_every_trace(tmp_path, monkeypatch):
    monkeypatch.setenv("SOT_DUMP", str(tmp_path))
    monkeypatch.setattr(dump, "_dumps", {})
    jitted = sot.jit(lambda x, n: x + 1 if n > 0 else x - 1, backend="numpy")
    for n in (1, 2, -1):
        jitted(np.ones(3), n)
    assert sorted(path.name for path in tmp_path.glob("*.py")) == ["001-lambda.py", "002-lambda.py"]
    assert "a condition on sizes, numbers" in (tmp_path / "index.html").read_text("utf-8")


def test_a_dump_that_fails_spares_the_call(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SOT_DUMP", str(tmp_path / "file"))
    monkeypatch.setattr(dump, "_dumps", {})
    assert sot.jit(lambda x: x + 1, backend="numpy")(1) == 2
    assert "cannot dump traces" in caplog.text


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_in_a_browser(saved, tmp_path):
    probe = """
        const line = document.querySelector(".line.fused"), box = (x) => x.getBoundingClientRect();
        line.dispatchEvent(new MouseEvent("mouseover", {bubbles: true}));
        const picture = box(document.querySelector("svg"));
        document.title = [
            picture.left > box(line).right && picture.height > 100,
            document.documentElement.scrollWidth <= innerWidth,
            document.querySelectorAll(".box.lit").length > 0,
            new Set([...document.querySelectorAll(".line")].map((x) => getComputedStyle(x).backgroundColor)).size > 3,
        ].join();
    """
    # The page's policy must admit its own script, so the probe is admitted beside it.
    page = saved[1].read_text("utf-8").replace("script-src ", "script-src 'nonce-probe' ")
    (tmp_path / "page.html").write_text(page.replace("</body>", f'<script nonce="probe">{probe}</script>'), "utf-8")
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
        --disable-component-update --disable-sync --window-size=1300,900 --dump-dom""".split()
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert re.findall("<title>(.*?)</title>", dom)[0] == "true,true,true,true"
