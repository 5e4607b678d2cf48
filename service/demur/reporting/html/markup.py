"""HTML and SVG in which every plain string is text, whatever characters it holds."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

_VOID = {"img", "meta"}


class Markup(str):
    """A string that is already HTML or SVG."""


Content: TypeAlias = str | Iterable["Content"] | None


def tag(name: str, /, *children: Content, **attributes: str | float | None) -> Markup:
    """An element. None is left out; `class_` is `class`, and `font_size` is `font-size`.

    >>> print(tag("p", "a < b", [tag("b", "!")], None, class_="note"))
    <p class="note">a &lt; b<b>!</b></p>
    """
    named = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_attribute(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    if name in _VOID:
        return Markup(f"<{name}{named}>")
    return Markup(f"<{name}{named}>{_joined(children)}</{name}>")


def _attribute(value: str | float) -> str:
    return escape(value) if isinstance(value, str) else f"{round(value, 2):g}"


def _joined(content: Content) -> str:
    if content is None:
        return ""
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(content, quote=False)
    return "".join(map(_joined, content))
