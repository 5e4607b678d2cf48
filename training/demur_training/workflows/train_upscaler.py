"""`demur train --task upscale`: its steps, and what it says along the way."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import JsonValue

from demur.bundle.store import write_bundle
from demur.cli.data import beside
from demur.cli.output import progress, say, warn
from demur.cli.tables import csv_writer, show_heading, show_table, show_text
from demur.cli.upscaling import images_in
from demur.images import read_pixels
from demur.reporting.upscaler_card import METHOD, figure_table
from demur.schema.arrays import Ints
from demur.schema.errors import UsageError
from demur.schema.manifest import Preprocessing
from demur_training.loop.checkpoint import Checkpoint
from demur_training.loop.processes import find_place
from demur_training.splits import parse_shares
from demur_training.superres.export import release
from demur_training.superres.fit import BaseTrainer, add_plug_in
from demur_training.superres.patches import Patches, cut_patches, usual_side
from demur_training.workflows.train_classifier import parse_window, prepare_destination

if TYPE_CHECKING:
    from demur_training.cli.train import Train

_DEFAULT_SCALE = 4
_MAX_SIZE = 64
_OPTIONS = {
    *("data", "out", "task", "scale", "size", "epochs", "split", "window", "about"),
    *("torchscript", "seed", "device", "resume", "overwrite"),
}


def train_upscaler(call: "Train") -> None:
    _refuse_classifier_options(call)
    place, shares = find_place(call.device), parse_shares(call.split)
    if place.processes > 1:
        raise UsageError("--task upscale trains in one process. Start it without torchrun.")
    preprocessing = Preprocessing(size=None, window=parse_window(call.window))
    checkpoint_path = beside(call.out, ".checkpoint")
    prepare_destination(call, checkpoint_path)
    patches = _read_patches(call, preprocessing, cache_dir=checkpoint_path.parent)
    parts = patches.deal(shares, seed=call.seed)
    rows = {name: patches.rows_of(images) for name, images in parts.items()}
    show_heading("Images in each split")
    show_table(list(parts), [[f"{len(images):,}" for images in parts.values()]])

    settings = {
        "scale": patches.scale,
        "size": patches.large.shape[1] // patches.scale,
        "epochs": call.epochs,
        "seed": call.seed,
    }
    digests = hashlib.sha256(b"".join(patches.digests[image] for image in parts["train"]))
    identity = {name: str(value) for name, value in settings.items()}
    trainer = BaseTrainer(
        patches=patches,
        rows=rows["train"],
        epochs=call.epochs,
        seed=call.seed,
        device=place.device,
        checkpoint=Checkpoint(checkpoint_path, identity | {"data or splits": digests.hexdigest()}),
    )
    _run_epochs(trainer)
    say("Fitting the plug-in")
    network = add_plug_in(
        trainer.base,
        patches,
        fit=rows["plugin"],
        check=rows["tune"],
        seed=call.seed,
        device=place.device,
    )

    provenance: dict[str, JsonValue] = {
        "training": {**settings, "device": place.device.type},
        "splits": {name: len(images) for name, images in parts.items()},
    }
    if call.about:
        provenance["about"] = call.about.read_text(encoding="utf-8-sig", errors="replace")
    with progress("Calibrating", len(parts["calibration"])) as advance:
        bundle, held_out = release(
            network,
            (read_pixels(patches.files[image], preprocessing) for image in parts["calibration"]),
            preprocessing=preprocessing,
            fitted_on=(patches.digests[i] for n in ("train", "plugin", "tune") for i in parts[n]),
            torchscript=call.torchscript,
            provenance=provenance,
            on_progress=advance,
        )
    record = beside(call.out, ".splits.csv")  # First: writing may replace the working directory.
    write_bundle(bundle, call.out, overwrite=call.overwrite)
    _write_splits(record, patches, parts, root=call.data)
    checkpoint_path.unlink()
    show_heading(f"Wrote {call.out}")
    show_table(*figure_table({"Calibration split": held_out}))
    show_text(METHOD)
    if held_out.psnr <= held_out.bicubic_psnr:
        warn("The model is no better than bicubic enlargement. Add images, or raise --epochs.")


def _refuse_classifier_options(call: "Train") -> None:
    for field in fields(call):
        if field.name not in _OPTIONS and getattr(call, field.name) != field.default:
            flag = "set" if field.name == "settings" else field.name.replace("_", "-")
            raise UsageError(f"--{flag} applies only to a classifier. Leave it out.")


def _read_patches(call: "Train", preprocessing: Preprocessing, *, cache_dir: Path) -> Patches:
    files, scale = images_in(call.data), call.scale or _DEFAULT_SCALE
    if call.size and call.size > _MAX_SIZE:
        raise UsageError(
            f"Here --size is the side of a training patch before it is enlarged, {_MAX_SIZE} at "
            "most. The model takes images of any size, so you can leave it out."
        )
    side = call.size or usual_side(files, preprocessing, scale=scale)
    with progress("Reading images", len(files)) as advance:
        patches = cut_patches(
            files,
            preprocessing,
            scale=scale,
            side=side,
            seed=call.seed,
            cache_dir=cache_dir,
            on_progress=advance,
        )
    if small := patches.too_small:
        warn(
            f"Images under {side * scale} pixels a side, left out: {len(small):,}, such as "
            f"{str(small[0])!r}. A lower --size would use more of them."
        )
    if copies := len(files) - len(small) - len(patches.files):
        say(f"Exact copies of other images, dropped: {copies:,}.")
    return patches


def _run_epochs(trainer: BaseTrainer) -> None:
    epochs, steps = trainer.epochs, trainer.steps_per_epoch
    show_heading(f"Training on {trainer.device.type}")
    if trainer.epochs_done:
        say(f"Resuming after epoch {trainer.epochs_done}.")
    with progress("Training", epochs * steps, done=trainer.epochs_done * steps) as advance:
        trainer.run(
            on_step=advance, on_epoch=lambda n, psnr: say(f"Epoch {n}/{epochs}: {psnr:.2f} dB")
        )


def _write_splits(record: Path, patches: Patches, parts: Mapping[str, Ints], *, root: Path) -> None:
    with record.open("w", encoding="utf-8") as file:
        write = csv_writer(file)
        write(["path", "split"])
        for name, images in parts.items():
            for image in images:
                write([patches.files[image].relative_to(root).as_posix(), name])
