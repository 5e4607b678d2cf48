"""The model card."""

from demur.bundle.contents import Bundle


def model_card(bundle: Bundle) -> str:
    return f"# Model card\n\nClasses: {len(bundle.manifest.classes)}\n"
