"""The model card: Markdown that travels in the bundle. It names no file and no path."""

from demur.bundle.contents import Bundle
from demur.policy.gates import FALSE_FLAG_RATE
from demur.reporting import bundle_tables, rule_tables
from demur.reporting.templating import render


def model_card(bundle: Bundle) -> str:
    return render(
        "card.md", bundle=bundle, tables=bundle_tables, rules=rule_tables, flag_rate=FALSE_FLAG_RATE
    )
