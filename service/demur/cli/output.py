"""The terminal. Results go to standard output; progress and remarks go to standard error."""

from pydantic import BaseModel
from rich.console import Console
from rich.text import Text

from demur.schema.model_info import AnyInfo
from demur.text import printable

# No markup or emoji codes: class names and file names are the user's text.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def placement(info: AnyInfo) -> str:
    return f"{info.name} {info.version}: {info.runtime}, {info.device}, {info.precision}"


def say(message: str) -> None:
    err.print(printable(message))


def warn(message: str) -> None:
    err.print(Text.assemble(("Warning: ", "bold yellow"), printable(message)))


def fail(message: str) -> None:
    err.print(Text.assemble(("Error: ", "bold red"), printable(message)))


def show_json(document: BaseModel) -> None:
    print(document.model_dump_json(indent=2, ensure_ascii=True))
