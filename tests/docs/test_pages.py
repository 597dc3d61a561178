"""The examples in the documentation run and produce the documented output."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

import xpmetrics as xpm

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [path for path in sorted(ROOT.glob("docs/examples/*.py")) if path.stem != "digit_data"]


def extract_pycon_blocks(page):
    return "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if extract_pycon_blocks(page)], ids=lambda page: page.name)
def test_pages(page):
    test = doctest.DocTestParser().get_doctest(extract_pycon_blocks(page), {}, page.name, str(page), 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(test).failed == 0


def test_the_reference_has_an_example_of_every_public_name():
    classes = (xpm.ConfusionMatrix, xpm.MultilabelCounts, xpm.ScoreCounts, xpm.SpanCounts, xpm.TopKCounts, xpm.Report)
    names = {*xpm.__all__, *xpm.plot.__all__, *xpm.distributed.__all__}
    names |= {name for cls in classes for name in dir(cls) if not name.startswith("_")}
    names |= {
        name
        for adapter in ("ignite", "lightning", "transformers")
        for name in getattr(xpm.integrations, adapter).__all__
    }
    assert names - set(re.findall(r"\w+", extract_pycon_blocks(ROOT / "docs/reference.md"))) == set()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_readme_links_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(re.findall(r"docs/[\w-]+\.md", PAGES[0].read_text()))


@pytest.mark.slow
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.stem)
def test_examples(script, tmp_path):
    process = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    accuracy = float(re.findall(r"accuracy\W+(?:tensor\()?(\d\.\d+)", process.stdout)[-1])
    assert accuracy > (0.2 if script.stem in ("language_model", "retrieval", "with_transformers", "with_trl") else 0.8)
