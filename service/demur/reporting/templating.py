"""Render the files in `templates/`. Every value is escaped, for Markdown or for HTML and SVG."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from demur.text import percent

# An underscore inside a word means nothing to Markdown, and class names are full of them.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def _escape_markdown(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    return Markup(_SPECIAL.sub(r"\\\g<0>", " ".join(str(value).split())))


_HTML = Environment(
    loader=PackageLoader("demur.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_HTML.filters |= {"percent": percent, "thousands": "{:,}".format}
_MARKDOWN = _HTML.overlay(finalize=_escape_markdown)


def render(template: str, /, **fields: object) -> str:
    environment = _MARKDOWN if template.endswith(".md") else _HTML
    return environment.get_template(template).render(fields)
