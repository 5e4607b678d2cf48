"""How the files of `demur review export` are known. Their names survive any copying."""

import re
from collections.abc import Iterable

from demur.datasets.headings import heading_key

TABLE = "labels.csv"
AUDIT_PREFIX = "audit-"
"""Starts the names of cases that were drawn at random."""
SELECTED_PREFIX = "reviewed-"
"""Starts the names of the others, which the model chose itself by referring them."""
_AUDIT = re.compile(AUDIT_PREFIX + "[0-9a-f]{32}")
_SELECTED = re.compile(SELECTED_PREFIX + "[0-9a-f]{32}")


def is_audit(name: str) -> bool:
    return _AUDIT.search(name) is not None


def is_selected(name: str) -> bool:
    return _SELECTED.search(name) is not None


def is_export_header(header: Iterable[str]) -> bool:
    return {"path", "label", "source", "audit", "case"} <= set(map(heading_key, header))
