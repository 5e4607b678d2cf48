"""Small charts as SVG. Each carries its own styles, so it works inline or as a file.

chart(
    [Series("aleatoric", [0, 1], [0.71, 0.84], "marked")],
    title="Error detection by depth",
    x=Axis.of_names("Layer", ["stage1", "stage2"]),
    y=Axis.spanning("AUROC", 0.5, 1),
)
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, cycle
from typing import Literal, NamedTuple, Self, TypeAlias

from demur.reporting.html.markup import Markup, tag
from demur.schema.arrays import Floats

Numbers: TypeAlias = Sequence[float] | Floats
_Scale: TypeAlias = Callable[[float], float]

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1c2430")
_INK, _GUIDE, _GRID = "#3c4654", "#7d8795", "#e3e6eb"
_LEFT, _RIGHT, _TOP = 58, 20, 14
_PLOT_HEIGHT = 200
_LINE = 17
# SVG cannot measure text, so room is kept for letters of this width.
_LETTER = 6.3
_LONGEST_NAME = 36


class Series(NamedTuple):
    """`marked` is a line with points, and `guide` a grey dashed one.

    `bins` is a histogram, whose `x` holds the edges: one more than `y`.
    """

    name: str
    x: Numbers
    y: Numbers
    style: Literal["line", "marked", "points", "guide", "bins"] = "line"
    labels: Sequence[str] = ()
    """Written above the points."""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def spanning(cls, title: str, low: float, high: float, *, percent: bool = False) -> Self:
        """Round ticks that take in `low` and `high`.

        >>> list(Axis.spanning("Risk", 0, 0.034, percent=True).ticks.values())
        ['0%', '1%', '2%', '3%', '4%']
        """
        rough = (high - low or abs(high) or 1) / 6
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
        first = math.floor(round(low / step, 6))
        last = max(math.ceil(round(high / step, 6)), first + 1)
        values = [each * step for each in range(first, last + 1)]
        ticks = {value: f"{value * 100:g}%" if percent else f"{value:g}" for value in values}
        return cls(title, values[0], values[-1], ticks)

    @classmethod
    def of_names(cls, title: str, names: Sequence[str]) -> Self:
        """The names stand at 0, 1, 2 and so on."""
        return cls(title, -0.5, len(names) - 0.5, dict(zip(count(), map(_short, names))))

    def scale(self, start: float, end: float) -> _Scale:
        return lambda value: start + (end - start) * (value - self.low) / (self.high - self.low)


def chart(series: Sequence[Series], *, title: str, x: Axis, y: Axis, width: int = 420) -> Markup:
    """`title` is what a screen reader says; the page around the chart shows its own."""
    right, bottom = width - _RIGHT, _TOP + _PLOT_HEIGHT
    across, up = x.scale(_LEFT, right), y.scale(bottom, _TOP)
    parts = []
    for value, text in y.ticks.items():
        parts.append(tag("path", d=f"M{_LEFT} {up(value):.1f}H{right}", stroke=_GRID))
        parts.append(_text(text, _LEFT - 7, up(value) + 4, "end"))
    parts.append(_text(y.title, 12, (_TOP + bottom) / 2, turn=-90))

    longest = _LETTER * max(map(len, x.ticks.values()))
    crowded = longest > (right - _LEFT) / len(x.ticks)
    for value, text in x.ticks.items():
        if crowded:
            parts.append(_text(text, across(value) + 4, bottom + 7, "end", turn=-90))
        else:
            parts.append(_text(text, across(value), bottom + _LINE))
    below = bottom + _LINE + (longest + 7 if crowded else _LINE)
    parts.append(_text(x.title, (_LEFT + right) / 2, below))

    palette = cycle(_COLOURS)
    colours = [_GUIDE if each.style == "guide" else next(palette) for each in series]
    for each, colour in zip(series, colours, strict=True):
        parts.append(tag("g", _marks(each, colour, across, up), data_series=each.name))
    legend, height = _legend(series, colours, top=below + _LINE + 4, right=width)
    return tag(
        "svg",
        tag("title", title),
        tag("rect", width="100%", height="100%", fill="#fff"),
        parts,
        legend,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height:.0f}",
        role="img",
        font_family="system-ui, sans-serif",
        font_size=11,
        fill=_INK,
    )


def _marks(series: Series, colour: str, across: _Scale, up: _Scale) -> Iterator[Markup]:
    xs, ys, style = list(series.x), list(series.y), series.style
    if style == "bins":
        xs = [edge for edge in xs for _ in range(2)]
        ys = [0, *(height for height in ys for _ in range(2)), 0]
    points = [(across(x), up(y)) for x, y in zip(xs, ys, strict=True)]
    if style != "points":
        yield tag(
            "polyline",
            points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points),
            fill=colour if style == "bins" else "none",
            fill_opacity=0.2,
            stroke=colour,
            stroke_width=1.2 if style in ("guide", "bins") else 1.8,
            stroke_dasharray="4 3" if style == "guide" else None,
            stroke_linejoin="round",
        )
    if style in ("points", "marked"):
        for x, y in points:
            yield tag("circle", cx=x, cy=y, r=3.6, fill=colour, stroke="#fff")
    for (x, y), label in zip(points, series.labels, strict=False):
        yield _text(label, x - 5, y - 5, "end")


def _legend(
    series: Sequence[Series], colours: Sequence[str], *, top: float, right: float
) -> tuple[list[Markup], float]:
    """The entries, in as many rows as they need, and where they end."""
    parts: list[Markup] = []
    x, y = float(_LEFT), top
    for each, colour in zip(series, colours, strict=True):
        name = _short(each.name)
        needed = 30 + _LETTER * len(name)
        if x > _LEFT and x + needed > right:
            x, y = _LEFT, y + _LINE
        if each.style == "points":
            sample = Series(name, [x + 9], [y - 4], "points")
        else:
            style: Literal["guide", "line"] = "guide" if each.style == "guide" else "line"
            sample = Series(name, [x, x + 14], [y - 4, y - 4], style)
        parts += [*_marks(sample, colour, float, float), _text(name, x + 19, y, "start")]
        x += needed
    return parts, y + 8


def _text(text: str, x: float, y: float, anchor: str = "middle", *, turn: int = 0) -> Markup:
    rotation = f"rotate({turn} {x:.1f} {y:.1f})" if turn else None
    return tag("text", text, x=x, y=y, text_anchor=anchor, transform=rotation)


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
