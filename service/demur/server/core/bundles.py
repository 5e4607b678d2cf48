"""Reads the bundles to serve into memory, so that what happens on disk later changes nothing."""

import os
from pathlib import Path
from typing import NamedTuple, TypeAlias

from demur.bundle.contents import AnyBundle
from demur.bundle.locate import find_bundles, shipped_models
from demur.bundle.store import read_bundle
from demur.schema.errors import UsageError
from demur.schema.manifest import Precision
from demur.server.settings import Settings


class BundleCopy(NamedTuple):
    contents: AnyBundle
    precision: Precision | None = None
    """The graph that other workers already serve, if any do."""


Bundles: TypeAlias = dict[str, BundleCopy]


def bundle_paths(settings: Settings) -> list[Path]:
    """Turn each model into an absolute path, which cannot be mistaken for a shipped name."""
    shipped = shipped_models()
    if not (settings.models or shipped):
        raise UsageError("This copy of demur has no shipped models. Name a bundle folder.")
    paths = []
    for model in (os.fspath(each) for each in settings.models):
        is_shipped = find_bundles([model]) == {model: shipped.get(model)}
        paths.append(shipped[model] if is_shipped else Path(model).absolute())
    return paths or [*shipped.values()]


def read_bundles(paths: list[Path]) -> Bundles:
    return {name: BundleCopy(read_bundle(path)) for name, path in find_bundles(paths).items()}
