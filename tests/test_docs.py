import doctest
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import medmrf
from docs import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)")


def examples_in(page):
    """Return a page's Python as one script, each line at its number in the page."""
    text, script = page.read_text(encoding="utf-8"), ""
    for example in EXAMPLE.finditer(text):
        script += "\n" * (text.count("\n", 0, example.start(1)) - script.count("\n")) + example[1]
    return script


@pytest.mark.parametrize("page", list(filter(examples_in, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    script = tmp_path / f"{page.name}.py"
    script.write_text(examples_in(page), encoding="utf-8")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    runpy.run_path(str(script), run_name="__main__")


def anchors_in(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = [(page.parent / (name or page.name), anchor) for name, anchor in LOCAL_LINK.findall(prose)]
    assert [target.name for target, _ in links if not target.exists()] == []
    assert [anchor for target, anchor in links if anchor and anchor not in anchors_in(target)] == []


def public_things():
    for name in medmrf.__all__:
        thing = getattr(medmrf, name)
        yield name, thing
        if inspect.isclass(thing):
            yield from ((f"{name}.{member}", value) for member, value in reference.members_of(thing))


PUBLIC = dict(public_things())


def test_the_reference_is_written_from_the_docstrings_as_they_are():
    page = reference.PAGE.read_text(encoding="utf-8")
    assert page == reference.reference(), "run: python docs/reference.py"
    assert [name for name in medmrf.__all__ if f"### {name}\n" not in page] == []


@pytest.mark.parametrize(
    "name", [name for name, thing in PUBLIC.items() if "Examples" in reference.sections_of(thing)]
)
def test_the_docstrings_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = reference.sections_of(PUBLIC[name])["Examples"]
    examples = doctest.DocTestParser().get_doctest(text, {"medmrf": medmrf, "np": np}, name, None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert tried and not failed


@pytest.mark.parametrize("name", medmrf.__all__)
def test_each_public_name_documents_its_parameters_and_result(name):
    lacking = []
    for full_name, thing in PUBLIC.items():
        sections = reference.sections_of(thing)
        # A method without a docstring is not in the reference, and so not public.
        if full_name.partition(".")[0] != name or (full_name != name and not sections[""]):
            continue
        heads = [head for head, about in reference.entries_of(sections.get("Parameters", "")) if about]
        documented = {word.strip(" *") for head in heads for word in head.split(",")}
        if documented != {each.name for each in reference.parameters_of(thing) or ()}:
            lacking.append(f"{full_name}: Parameters differ from the signature")
        has_result = inspect.isfunction(thing) and thing.__annotations__.get("return") not in (None, "None")
        if has_result and not ({"Returns", "Yields"} & set(sections) or sections[""].startswith("Return")):
            lacking.append(f"{full_name}: no Returns")
        if not sections[""]:
            lacking.append(f"{full_name}: no summary")
    assert lacking == []
