"""Runs every example in the manual. A `text` block straight after Python code is what that code prints."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "rules/README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
COMMAND = re.compile(r"^\$ algsimp (simplify .*)\n((?:[^$`].*\n)*)", re.M)


def short_name(path):
    return str(path.relative_to(ROOT))


def pages_with(pattern):
    return [page for page in PAGES if pattern.search(page.read_text("utf-8"))]


@pytest.mark.parametrize("page", pages_with(PYTHON), ids=short_name)
def test_python_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    names = {"__name__": "manual"}
    for code, printed in PYTHON.findall(page.read_text("utf-8")):
        exec(code, names)
        assert capsys.readouterr().out.strip() == printed.strip(), code


@pytest.mark.parametrize("page", pages_with(COMMAND), ids=short_name)
def test_commands(page):
    for arguments, printed in COMMAND.findall(page.read_text("utf-8")):
        command = [sys.executable, "-m", "algsimp", *shlex.split(arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.stdout + done.stderr == printed


@pytest.mark.parametrize("page", PAGES, ids=short_name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=short_name)
def test_scripts(script, capsys):
    """Each one checks its own numbers."""
    runpy.run_path(str(script))
    assert capsys.readouterr().out
