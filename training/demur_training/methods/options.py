"""From `--methods` and `--set` to a checked list of methods and their options."""

import inspect
from collections.abc import Iterable, Sequence

from pydantic import TypeAdapter, ValidationError

from demur.schema.errors import UsageError
from demur_training.methods import DEFAULT_METHODS, METHODS


def resolve_methods(names: Sequence[str]) -> tuple[str, ...]:
    """Put the names in a fixed order, and add plain softmax where they need a classifier.

    >>> resolve_methods(["CUPID"])
    ('cupid', 'softmax')
    """
    chosen = {name.lower().replace("-", "_") for name in names or DEFAULT_METHODS}
    if unknown := sorted(chosen - set(METHODS)):
        raise UsageError(f"--methods names {', '.join(unknown)}. Choose from {', '.join(METHODS)}.")
    kinds = [METHODS[name] for name in chosen]
    lacks_logits = any(k.reads_logits for k in kinds) and not any(k.trains_logits for k in kinds)
    if lacks_logits or not any(kind.classifies for kind in kinds):
        chosen.add("softmax")
    return tuple(name for name in METHODS if name in chosen)


def parse_options(settings: Iterable[str], methods: Sequence[str]) -> dict[str, dict[str, object]]:
    """
    >>> parse_options(["gem.variant=core", "gem.gate=false"], ["gem"])
    {'gem': {'variant': 'core', 'gate': False}}
    """
    known = {
        f"{method}.{name}": parameter.annotation
        for method in methods
        for name, parameter in inspect.signature(METHODS[method]).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    options: dict[str, dict[str, object]] = {}
    for setting in settings:
        key, _, text = (part.strip() for part in setting.partition("="))
        if key not in known:
            raise UsageError(f"--set {key} is not an option of these methods: {', '.join(known)}.")
        try:
            value = TypeAdapter(known[key]).validate_strings(text)
        except ValidationError as error:
            raise UsageError(f"--set {setting}: {error.errors()[0]['msg']}.") from error
        method, _, name = key.partition(".")
        options.setdefault(method, {})[name] = value
    return options
