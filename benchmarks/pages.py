"""Where a benchmark puts its results: JSON beside it, and tables inside a page of docs/."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
_RESULTS = ROOT / "benchmarks" / "results"


def read_results(name: str) -> dict[str, Any]:
    path = _RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def write_results(name: str, results: object) -> None:
    text = json.dumps(results, indent=1)
    # A list of numbers reads best on one line.
    text = re.sub(r"\[[-+\de.,\s]+\]", lambda found: json.dumps(json.loads(found[0])), text)
    (_RESULTS / f"{name}.json").write_text(f"{text}\n")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def fill_page(name: str, parts: Mapping[str, str]) -> None:
    """Replace what stands between `<!-- part -->` and `<!-- /part -->` in docs/NAME.md."""
    page = ROOT / "docs" / f"{name}.md"
    text = page.read_text()
    for part, content in parts.items():
        before, opening, rest = text.partition(f"<!-- {part} -->")
        _, closing, after = rest.partition(f"<!-- /{part} -->")
        if not closing:
            raise ValueError(f"{page} has no place for {part!r}.")
        text = f"{before}{opening}\n{content}\n{closing}{after}"
    page.write_text(text)
