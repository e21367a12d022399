"""Writes docs/python.md from the docstrings of the public names: `python docs/reference.py`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import medmrf

PAGE = Path(__file__).with_name("python.md")
INTRODUCTION = """\
# Python reference

<!-- Written by docs/reference.py. Edit the docstrings, not this page. -->

Every name here is an attribute of `medmrf`, and `help()` shows the same text. Each is imported on first use,
so `import medmrf` is quick. [Running a study](batches.md#commands) pairs each command with its functions.

- Arrays and indices are in NumPy's order, [slice,] row, column. World points are (x, y[, z]) in LPS
  millimetres. See [Coordinates](formats.md#coordinates).
- A path is a string or a `Path`. A file is written whole or not at all.
- `progress` is a function that gets a task's name, the steps done and the steps in all.
- The examples need `import medmrf` and `import numpy as np`.
"""
CHAPTERS = {
    "Images and shapes": ("imaging", "shapes"),
    "Segmentation": ("segmentation",),
    "Registration": ("registration",),
    "Cohorts": ("cohort",),
    "Scores": ("evaluation",),
    "Whole studies": ("batch", "review", "demonstration"),
    "Files": ("files",),
    "Energies": ("mrf",),
    "Solvers": ("solvers",),
    "Errors and threads": ("runtime",),
}
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^(\S.*)\n?((?:(?: +.*)?\n?)*)", re.MULTILINE)
LISTS = ("Parameters", "Attributes", "Returns", "Yields", "Raises")


def sections_of(thing: object) -> dict[str, str]:
    """Split a NumPy-style docstring at its headings. The text before the first stands under ""."""
    opening, *rest = SECTION.split(inspect.getdoc(thing) or "")
    return {"": opening.strip()} | {
        heading: text.strip("\n") for heading, text in zip(rest[::2], rest[1::2], strict=True)
    }


def entries_of(section: str) -> list[tuple[str, str]]:
    """Return each unindented line, less any type after a colon, with the text that is indented below it."""
    return [(head.split(" : ")[0].strip(), " ".join(text.split())) for head, text in ENTRY.findall(section)]


def members_of(owner: type) -> Iterator[tuple[str, object]]:
    for name in dir(owner):
        member = inspect.getattr_static(owner, name)
        function = getattr(member, "fget", None) or getattr(member, "func", None)
        function = function or getattr(member, "__func__", member)
        is_ours = inspect.isfunction(function) and function.__module__.startswith("medmrf")
        if is_ours and not name.startswith("_"):
            yield name, member if isinstance(member, property | cached_property) else function


def parameters_of(thing: object) -> list[inspect.Parameter] | None:
    """Return what a caller passes, or None for what is not called: a property, or a class of results."""
    if not callable(thing) or (inspect.isclass(thing) and "Parameters" not in sections_of(thing)):
        return None
    return [each for each in inspect.signature(thing).parameters.values() if each.name not in ("self", "cls")]


class _Shown(str):
    __repr__ = str.__str__


def _short_default(value: object) -> object:
    if value is inspect.Parameter.empty or isinstance(value, str | int | float | tuple | None):
        return value
    if inspect.isfunction(value):
        return _Shown(value.__name__)
    return _Shown(f"{type(value).__name__}()" if type(value).__module__.startswith("medmrf") else "...")


def call_of(name: str, thing: object) -> str:
    parameters = parameters_of(thing)
    if parameters is None:
        return name
    plain = [each.replace(annotation=each.empty, default=_short_default(each.default)) for each in parameters]
    return f"{name}{inspect.Signature(plain)}"


def described(thing: object) -> Iterator[str]:
    for heading, text in sections_of(thing).items():
        if heading in LISTS:
            items = (f"- `{head}`: {about}" if about else f"- {head}" for head, about in entries_of(text))
            yield f"*{heading}*\n\n" + "\n".join(items)
        elif heading == "Examples":
            yield f"```pycon\n{text}\n```"
        elif text:
            yield f"*{heading}.* {textwrap.dedent(text)}" if heading else text


def reference() -> str:
    layers = {name: getattr(medmrf, name).__module__.split(".")[1] for name in medmrf.__all__}
    blocks = [INTRODUCTION.rstrip()]
    chapters = {
        title: sorted((name for name in layers if layers[name] in wanted), key=str.lower)
        for title, wanted in CHAPTERS.items()
    }
    chapters = {title: names for title, names in chapters.items() if names}
    rows = (f"| {title} | {', '.join(f'`{name}`' for name in names)} |" for title, names in chapters.items())
    blocks.append("\n".join(["| chapter | names |", "|---|---|", *rows]))
    for title, names in chapters.items():
        blocks.append(f"## {title}")
        for name in names:
            thing = getattr(medmrf, name)
            blocks.append(f"### {name}")
            if parameters_of(thing) is not None:
                blocks.append(f"`{call_of(name, thing)}`")
            blocks += described(thing)
            for member_name, member in members_of(thing) if inspect.isclass(thing) else ():
                if inspect.getdoc(member):
                    blocks += [f"**`{call_of(f'{name}.{member_name}', member)}`**", *described(member)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
