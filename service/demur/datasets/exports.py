"""How the files of `demur review export` are known. Their names survive any copying."""

import re

AUDIT_PREFIX = "audit-"
"""Starts the names of cases that were drawn at random."""
_AUDIT = re.compile(AUDIT_PREFIX + "[0-9a-f]{32}")


def is_audit(name: str) -> bool:
    return _AUDIT.search(name) is not None
