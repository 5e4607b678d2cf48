"""The bounds that a certificate can hold. To add one, write its module and list it here."""

from demur.policy.bounds.critical_misses import CriticalMisses
from demur.policy.bounds.errors import Errors
from demur.schema.manifest import Policy

BOUNDS = {bound.name: bound for bound in (Errors(), CriticalMisses())}


def levels(policy: Policy) -> dict[str, float]:
    """The level of each bound that `policy` asks for. Errors always come first."""
    return {name: level for name, bound in BOUNDS.items() if (level := bound.level(policy))}
