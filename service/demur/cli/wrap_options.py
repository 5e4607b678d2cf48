"""The options that describe a model made elsewhere, for `wrap` and `layers`."""

from fractions import Fraction
from typing import Annotated, Literal

import typer

from demur.schema.errors import UsageError
from demur.wrapping import conventions

Size = Annotated[int, typer.Option(min=8, max=1024, help="The side of its input, in pixels.")]
Classes = Annotated[
    str | None,
    typer.Option(metavar="A,..", help="In the order of its outputs. Default: the data's, sorted."),
]
Mean = Annotated[str, typer.Option(help="On the 0 to 1 scale, in the model's channel order.")]
Std = Annotated[str, typer.Option(help="Likewise. For input from 0 to 255, pass 1/255.")]
Layout = Annotated[conventions.Layout, typer.Option(case_sensitive=False, help="Of its input.")]
Channels = Annotated[
    conventions.ChannelOrder, typer.Option(case_sensitive=False, help="Of its input.")
]
Fit = Annotated[
    Literal["resize", "crop"], typer.Option(help="Stretch each image, or take its central square.")
]
Output = Annotated[conventions.OutputKind, typer.Option(help="What the model returns.")]


def numbers(text: str, *, option: str) -> tuple[float, ...]:
    """
    >>> numbers("[0.5, 1/4 .125]", option="--std")
    (0.5, 0.25, 0.125)
    """
    items = text.strip("[]() ").replace(",", " ").split()
    try:
        return tuple(float(Fraction(item) if "/" in item else item) for item in items)
    except (ValueError, ZeroDivisionError):
        raise UsageError(
            f"{option} takes numbers such as 0.485,0.456,0.406; got {text!r}."
        ) from None


def class_order(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]
