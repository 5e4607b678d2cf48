"""Lay out small SVG charts. Each carries its own styles, so it works inline or as a file."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal, NamedTuple, Self, TypeAlias

from demur.reporting.templating import render
from demur.schema.arrays import Floats

Numbers: TypeAlias = Sequence[float] | Floats
_Scale: TypeAlias = Callable[[float], float]

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 20, 14, 214
_LINE = 17
# SVG cannot measure text, so room is kept for letters of this width.
_LETTER = 6.3
_LONGEST_NAME = 36


class Curve(NamedTuple):
    """Values to draw. `marked` is a line with points, and `guide` a grey dashed one.

    `bins` is a histogram, whose `x` holds the edges: one more than `y`.
    """

    name: str
    x: Numbers
    y: Numbers
    style: Literal["line", "marked", "points", "guide", "bins"] = "line"
    labels: Sequence[str] = ()
    """Written above the points."""

    def points(self, across: _Scale, up: _Scale) -> list[tuple[float, float]]:
        xs, ys = list(self.x), list(self.y)
        if self.style == "bins":
            xs = [edge for edge in xs for _ in range(2)]
            ys = [0, *(height for height in ys for _ in range(2)), 0]
        return [(across(x), up(y)) for x, y in zip(xs, ys, strict=True)]

    def captions(self, across: _Scale, up: _Scale) -> list[tuple[str, float, float]]:
        """Each label, and where it ends. Labels that would overprint are joined."""
        placed: list[tuple[str, float, float]] = []
        for text, (x, y) in sorted(
            zip(self.labels, self.points(across, up), strict=False), key=lambda pair: pair[1]
        ):
            while near := [c for c in placed if _overlap(c, (text, _end(text, x), y))]:
                placed.remove(near[-1])
                text = f"{near[-1][0]}, {text}"
            placed.append((text, _end(text, x), y))
        return placed


def _end(text: str, x: float) -> float:
    """Left of its point, but not on the axis."""
    return max(x - 5, _LEFT + _LETTER * len(text))


def _overlap(a: tuple[str, float, float], b: tuple[str, float, float]) -> bool:
    (_, left_end, left_y), (text, end, y) = sorted((a, b), key=lambda each: each[1])
    return end - 1.2 * _LETTER * len(text) - _LETTER < left_end and abs(y - left_y) < _LINE


class Chart(NamedTuple):
    title: str
    svg: str
    width: int
    height: int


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
        """An axis with the names at 0, 1, 2 and so on."""
        return cls(title, -0.5, len(names) - 0.5, dict(zip(count(), map(short, names))))

    def scale(self, start: float, end: float) -> _Scale:
        step = (end - start) / (self.high - self.low)
        return lambda value: round(float(start + step * (value - self.low)), 2)


def chart(title: str, series: Sequence[Curve], *, x: Axis, y: Axis, width: int = 380) -> Chart:
    """Draw `series`. `title` is for screen readers; the page around the chart shows its own."""
    longest = _LETTER * max(map(len, x.ticks.values()))
    crowded = longest > (width - _RIGHT - _LEFT) / len(x.ticks)
    below = _BOTTOM + _LINE + (longest + 7 if crowded else _LINE)
    legend, left, line = [], float(_LEFT), below + _LINE + 4
    for name in (short(each.name) for each in series):
        needed = 30 + _LETTER * len(name)
        if left > _LEFT and left + needed > width:
            left, line = _LEFT, line + _LINE
        legend.append((name, round(left, 2), round(line, 2)))
        left += needed
    size = {"width": width, "height": round(line + 8)}
    scales = {"across": x.scale(_LEFT, width - _RIGHT), "up": y.scale(_BOTTOM, _TOP)}
    layout = {"crowded": crowded, "below": below, "entries": zip(series, legend, strict=True)}
    svg = render("chart.svg", title=title, x=x, y=y, **size, **scales, **layout)
    return Chart(title, svg, **size)


def short(name: str) -> str:
    """Cut in the middle, because names that are alike often differ only at their ends."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
