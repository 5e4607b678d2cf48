"""The one way to open a model."""

import os
from collections.abc import Callable

from demur.bundle.contents import AnyBundle
from demur.bundle.locate import find_bundle
from demur.bundle.store import read_bundle
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.inference.task import Task
from demur.upscale.upscaler import Upscaler

_TASKS: dict[str, Callable[..., Task]] = {"classify": Classifier, "upscale": Upscaler}


def open_model(model: str | os.PathLike[str], choice: RuntimeChoice) -> Task:
    """Open a bundle folder, or a shipped model by its name."""
    name, folder = find_bundle(model)
    return open_bundle(read_bundle(folder), name=name, choice=choice)


def open_bundle(bundle: AnyBundle, *, name: str, choice: RuntimeChoice) -> Task:
    """The second half of `open_model`, for a bundle that is already in memory."""
    return _TASKS[bundle.manifest.task](bundle, name=name, choice=choice)
