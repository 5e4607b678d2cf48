"""The pieces that every part of the report is made of."""

from collections.abc import Sequence

from demur.evaluation.results import ClassResult
from demur.reporting.bundle_tables import Section
from demur.reporting.html.markup import Content, Markup, tag


def section(title: str, *content: Content, note: str = "", kind: str | None = None) -> Markup:
    remark = tag("p", _signed(note), class_="note") if note else None
    return tag("section", tag("h2", title), content, remark, class_=kind)


def table(
    header: Sequence[Content], rows: Sequence[Sequence[Content]], *, kind: str = "table"
) -> Markup:
    """The first cell of a row names it."""
    head = tag("tr", (tag("th", text, scope="col") for text in header))
    body = (
        tag("tr", tag("th", name, scope="row"), (tag("td", _signed(each)) for each in cells))
        for name, *cells in rows
    )
    return tag("div", tag("table", tag("thead", head), tag("tbody", body)), class_=kind)


def tabulated(figures: Section, *charts: Content) -> Markup | None:
    """A table of `demur evaluate`, under the charts that go with it."""
    if not figures.table.rows:
        return None
    return section(
        figures.title, tag("div", charts, class_="charts"), table(*figures.table), note=figures.note
    )


def class_name(of: ClassResult) -> str:
    return f"◆ {of.name}" if of.critical else of.name


def _signed(content: Content) -> Content:
    """The terminal's tables keep to ASCII."""
    return content.replace("(<=", "(≤") if type(content) is str else content
