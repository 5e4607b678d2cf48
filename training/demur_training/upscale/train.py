"""The steps of training a super-resolution model."""

import hashlib
from pathlib import Path

from demur.images import read_pixels
from demur.schema.errors import UsageError
from demur.schema.manifest import Preprocessing
from demur.upscale.card import figure_section
from demur.upscale.evaluate import images_in
from demur.workflows.publishing import BuildResult, write_model
from demur_training.job import TrainingJob
from demur_training.loop.checkpoint import Checkpoint
from demur_training.upscale.export import export_bundle
from demur_training.upscale.fit import add_plug_in, train_base
from demur_training.upscale.patches import Patches, cut_patches, usual_side

_DEFAULT_SCALE = 4
_MAX_SIZE = 64


def train_upscaler(job: TrainingJob, data: Path, *, scale: int | None) -> BuildResult:
    progress, device, seed = job.progress, job.worker.device, job.seed
    if job.worker.processes > 1:
        raise UsageError("--task upscale trains in one process. Start it without torchrun.")
    if job.shape and job.shape[0] != job.shape[1]:
        raise UsageError("An upscaler trains on square patches. Give --size one number.")
    size = job.shape[0] if job.shape else None
    preprocessing = Preprocessing(size=None, window=job.window)
    job.prepare_destination()
    patches = _read_patches(job, data, preprocessing, scale=scale or _DEFAULT_SCALE, size=size)
    parts = patches.split(job.shares, seed=seed)
    rows = {name: patches.rows_of(images) for name, images in parts.items()}
    sizes = {name: len(images) for name, images in parts.items()}
    progress.table("Images in each split", list(sizes), [[f"{n:,}" for n in sizes.values()]])

    side = patches.large.shape[1] // patches.scale
    settings = {"scale": patches.scale, "size": side, "epochs": job.epochs, "seed": seed}
    digests = hashlib.sha256(b"".join(patches.digests[image] for image in parts["train"]))
    identity = {name: str(value) for name, value in settings.items()}
    checkpoint = Checkpoint(job.checkpoint, identity | {"data or splits": digests.hexdigest()})
    base = train_base(job, patches, rows["train"], checkpoint)
    progress.note("Fitting the plug-in")
    network = add_plug_in(
        base, patches, fit=rows["plugin"], check=rows["tune"], seed=seed, device=device
    )
    with progress.steps("Calibrating", sizes["calibration"]) as advance:
        bundle, held_out = export_bundle(
            network,
            (read_pixels(patches.files[image], preprocessing) for image in parts["calibration"]),
            preprocessing=preprocessing,
            fitted_on=(patches.digests[i] for n in ("train", "plugin", "tune") for i in parts[n]),
            torchscript=job.torchscript,
            provenance=job.provenance(settings, sizes),
            on_progress=advance,
        )
    names = [file.relative_to(data).as_posix() for file in patches.files]
    listing = [["path", "split"], *([names[i], n] for n in parts for i in parts[n])]
    folder = write_model(bundle, listing, job.out, overwrite=job.overwrite)
    job.checkpoint.unlink()
    if held_out.psnr <= held_out.bicubic_psnr:
        progress.warn(
            "The model is no better than bicubic enlargement. Add images, or raise --epochs."
        )
    return BuildResult(
        splits=sizes,
        warnings=progress.warnings,
        folder=folder,
        version=bundle.version(),
        summary=[figure_section(f"Wrote {job.out}", {"Calibration split": held_out})],
    )


def _read_patches(
    job: TrainingJob, data: Path, preprocessing: Preprocessing, *, scale: int, size: int | None
) -> Patches:
    files = images_in(data)
    if size and size > _MAX_SIZE:
        raise UsageError(
            f"Here --size is the side of a training patch before it is enlarged, {_MAX_SIZE} at "
            "most. The model takes images of any size, so you can leave it out."
        )
    side = size or usual_side(files, preprocessing, scale=scale)
    with job.progress.steps("Reading images", len(files)) as advance:
        patches = cut_patches(
            files,
            preprocessing,
            scale=scale,
            side=side,
            seed=job.seed,
            cache_dir=job.checkpoint.parent,
            on_progress=advance,
        )
    if small := patches.too_small:
        job.progress.warn(
            f"Images under {side * scale} pixels a side, left out: {len(small):,}, such as "
            f"{str(small[0])!r}. A lower --size would use more of them."
        )
    if copies := len(files) - len(small) - len(patches.files):
        job.progress.note(f"Exact copies of other images, dropped: {copies:,}.")
    return patches
