"""Runs the examples in the docs, and the scripts in examples/."""

import doctest
import inspect
import pathlib
import re
import runpy
import subprocess
import sys

import pytest
import tensorflow as tf

import specbridge as sb

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples_of(page):
    return "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


SET_UP = examples_of(ROOT / "docs/index.md")
GLOBALS = {"__name__": "__main__"}  # AutoGraph fails on a function that is in no module.


@pytest.fixture(autouse=True)
def _seeded():
    tf.keras.utils.set_random_seed(0)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```pycon" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    if page.stem == "reverb":
        pytest.importorskip("reverb")
    monkeypatch.chdir(tmp_path)
    text = ("" if page.stem in ("README", "index") else SET_UP) + examples_of(page)
    examples = doctest.DocTestParser().get_doctest(text, GLOBALS, page.name, str(page), 0)
    report = []
    result = doctest.DocTestRunner().run(examples, out=report.append)
    assert result.attempted
    assert not result.failed, "".join(report)


FUNCTIONS = [name for name in sb.__all__ if name.islower()]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_public_function_has_types_and_an_example_that_runs(name, tmp_path, monkeypatch):
    if "reverb" in name:
        pytest.importorskip("reverb")
    monkeypatch.chdir(tmp_path)
    function, report = getattr(sb, name), []
    assert "Example:" in function.__doc__
    assert not re.search(r"^def \w+\(\s*\w+: Any\b", inspect.getsource(function))
    text = f"{SET_UP}\n{inspect.getdoc(function)}"
    examples = doctest.DocTestParser().get_doctest(text, GLOBALS, name, None, 0)
    result = doctest.DocTestRunner().run(examples, out=report.append)
    assert result.attempted
    assert not result.failed, "".join(report)


def test_every_kind_of_mismatch_is_documented():
    page = (ROOT / "docs/diagnosis.md").read_text("utf-8")
    assert [kind for kind in sb.MismatchKind if f"`{kind}`" not in page] == []


def test_troubleshooting_page_is_that_of_the_table():
    made = runpy.run_path(str(ROOT / "docs/make_troubleshooting.py"))
    assert made["PAGE"].read_text("utf-8") == made["page"]()


def test_links_lead_somewhere_and_the_reference_has_every_name():
    for page in PAGES:
        for target in re.findall(r"(?<!\")\]\((?!https:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in sb.__all__ if f"specbridge.{name}" not in reference] == []


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/[!_]*.py")), ids=lambda p: p.name)
def test_script_reaches_its_target(script):
    if "reverb" in script.name:
        pytest.importorskip("reverb")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
