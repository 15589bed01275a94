"""Runs the examples in the docs, and the scripts in examples/."""

import doctest
import pathlib
import re
import subprocess
import sys

import pytest

import specbridge as sb

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```pycon" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    if page.stem == "reverb":
        pytest.importorskip("reverb")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```pycon\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, page.name, str(page), 0)
    report = []
    result = doctest.DocTestRunner().run(examples, out=report.append)
    assert result.attempted
    assert not result.failed, "".join(report)


def test_links_lead_somewhere_and_the_reference_has_every_name():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in sb.__all__ if f"`{name}" not in reference] == []


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/[!_]*.py")), ids=lambda p: p.name)
def test_script_reaches_its_target(script):
    if "reverb" in script.name:
        pytest.importorskip("reverb")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
