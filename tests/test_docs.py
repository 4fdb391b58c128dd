"""The manual's examples run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
OPTIONAL = "scipy sklearn onnx onnxruntime safetensors dask distributed joblib threadpoolctl".split()


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n\n".join(EXAMPLE.findall(page.read_text())))
    for package in OPTIONAL:
        if re.search(rf"\b{package}\b", script.read_text()):
            pytest.importorskip(package)
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_quickstart_prints_both_times_and_the_graph():
    done = subprocess.run([sys.executable, ROOT / "examples/quickstart.py"], capture_output=True, text=True, check=True)
    assert re.search(r"NumPy: .* ms.*\nsot: .* ms", done.stdout)
    assert "settle() is compiled whole" in done.stdout and "graph spread:" in done.stdout
    assert len(done.stdout.splitlines()) < 40
