"""The viewer as one HTML page, for the report and for the app."""

import base64
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import medmrf
from medmrf.files.jsontext import to_json

if TYPE_CHECKING:
    from jinja2 import Template

VIEWER = Path(__file__).with_name("viewer")


def render(study: Mapping[str, Any], embedded: Mapping[str, Any], nonce: str = "") -> bytes:
    """Return the page. `embedded` holds the details of the cases that need no further file or request."""
    page = _template().render(
        study=study, embedded=embedded, modules=_modules(), nonce=nonce, version=medmrf.__version__
    )
    return page.encode(errors="replace")


def data_address(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@cache
def _template() -> "Template":
    from jinja2 import Environment, FileSystemLoader

    templates = Environment(loader=FileSystemLoader(VIEWER), autoescape=True)
    templates.policies.update({"json.dumps_function": to_json, "json.dumps_kwargs": {}})
    return templates.get_template("page.html")


@cache
def _modules() -> dict[str, str]:
    """A page on disk may import no file, so an import map holds each module's text."""
    modules = {path.relative_to(VIEWER.parent).as_posix(): path for path in sorted(VIEWER.rglob("*.js"))}
    return {
        name: data_address(
            path.read_bytes() + f"//# sourceURL={name}".encode(), "text/javascript;charset=utf-8"
        )
        for name, path in modules.items()
    }
