"""Finds the bundle folders that a path or a shipped model's name stands for."""

import os
from collections.abc import Iterable
from pathlib import Path

from demur.bundle.contents import MANIFEST
from demur.schema.errors import BundleError, UnknownModelError, UsageError

_PACKAGE = Path(__file__).parents[1]
SAMPLED_MODEL = "fashion"


def shipped_models() -> dict[str, Path]:
    return _bundles_in(_shipped_folder())


def sample_images() -> list[Path]:
    """Pictures to try `SAMPLED_MODEL` on."""
    return sorted(_shipped_folder().glob("samples/*.png"))


def _shipped_folder() -> Path:
    """The wheel carries the models inside the package; a checkout has them in `models/`."""
    packaged = _PACKAGE / "shipped"
    return packaged if packaged.is_dir() else _PACKAGE.parents[1] / "models"


def find_bundles(models: Iterable[str | os.PathLike[str]]) -> dict[str, Path]:
    """Resolve bundle folders, folders of bundles and shipped names, keyed by served name."""
    found: dict[str, Path] = {}
    for model in models:
        for name, folder in _resolve(model).items():
            if found.setdefault(name, folder).resolve() != folder.resolve():
                raise UsageError(
                    f"{found[name]} and {folder} would both be called {name!r}. Rename one folder."
                )
    return found


def find_bundle(model: str | os.PathLike[str]) -> tuple[str, Path]:
    found = _resolve(model)
    if len(found) > 1:
        raise UsageError(f"{model} holds several bundles ({', '.join(found)}). Name one of them.")
    return found.popitem()


def _resolve(model: str | os.PathLike[str]) -> dict[str, Path]:
    path = Path(model)
    if (path / MANIFEST).is_file():
        # Not `resolve`: a link named `current` is served as `current`.
        return {Path(os.path.normpath(path.absolute())).name: path}
    if inside := _bundles_in(path):
        return inside
    shipped = shipped_models()
    if (name := os.fspath(model)) in shipped:
        return {name: shipped[name]}
    if path.exists():
        raise BundleError(f"{path} is not a bundle or a folder of bundles: no {MANIFEST} is there.")
    raise UnknownModelError(
        f"There is no folder or shipped model named {name!r}. Shipped: {', '.join(shipped)}."
    )


def _bundles_in(folder: Path) -> dict[str, Path]:
    manifests = sorted(folder.glob(f"[!.]*/{MANIFEST}"))
    return {manifest.parent.name: manifest.parent for manifest in manifests}
