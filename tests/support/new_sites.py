"""A small wrapped model, and sites whose images differ from those that it knows."""

from pathlib import Path

import numpy as np

import demur
from support import tiny
from support.foreign_models import save_model

BLOOD = Path(__file__).parents[2] / "models" / "blood"


def write_site(file, count, *, seed, centres=tiny.CENTRES, noise=15, classes=tiny.CLASSES):
    """An .npz of flat colours around each class's centre. The home site's are `tiny.CENTRES`."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % len(classes)
    colours = np.asarray(centres)[labels] + rng.normal(0, noise, (count, 3))
    images = colours[:, None, None] + rng.normal(0, 4, (count, tiny.SIZE, tiny.SIZE, 3))
    images = images.clip(0, 254).astype(np.uint8)
    np.savez(file, val_images=images, val_labels=labels, class_names=np.array(classes))
    return file


def wrapped(folder, *, saved=None, **policy):
    """Certified at the home site, whose images are then in `folder / "home.npz"`."""
    model = save_model(folder / "theirs.onnx", **saved or {})
    home = write_site(folder / "home.npz", 600, seed=1)
    options = {"size": tiny.SIZE, "classes": tiny.CLASSES, "risk": 0.05} | policy
    return demur.wrap(model, home, out=folder / "home", **options).folder
