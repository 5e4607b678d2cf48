"""`demur_training.train`. torch is imported only when it runs, so that its help needs none."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal, Unpack, cast

import numpy as np
from pydantic import Field

from demur.progress import Progress, WarningRecorder
from demur.schema.errors import UsageError
from demur.schema.model_info import Device
from demur.workflows import arguments
from demur.workflows.arguments import Count, Numbers, OneOrMorePaths, Seed, Shape, StrPath
from demur.workflows.publishing import BuildResult
from demur_training.splits import USUAL_SPLIT, named_shares
from demur_training.workflows.options import ClassifierOptions


@arguments.checked
def train(
    data: OneOrMorePaths,
    *,
    out: StrPath,
    task: Literal["classify", "upscale"] = "classify",
    scale: Annotated[int, Field(ge=2, le=8)] | None = None,
    size: Shape | None = None,
    epochs: Count = 20,
    split: Numbers | None = None,
    window: Numbers | None = None,
    about: StrPath | None = None,
    torchscript: bool = False,
    seed: Seed = 0,
    device: Device = "auto",
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Unpack[ClassifierOptions],
) -> BuildResult:
    """Train a model, certify it on held-out images, and write its bundle to `out`.

    `data` is one data set, or a list of several. `set` lists options of the methods, such as
    "gem.variant=core". If the risk cannot be certified, the bundle is still written. Under
    torchrun, the first process reports and writes.
    """
    arguments.require_torch("train")
    from demur_training.job import TrainingJob
    from demur_training.loop.processes import find_worker, one_thread, torch_for_training
    from demur_training.upscale.train import train_upscaler
    from demur_training.workflows.train_classifier import train_classifier

    if window is not None and not (len(window) == 2 and -np.inf < window[0] < window[1] < np.inf):
        raise UsageError(f"--window takes two rising numbers, such as 0,4095; got {window}.")
    worker = find_worker(device)
    job = TrainingJob(
        out=Path(out),
        shares=named_shares(USUAL_SPLIT if split is None else split),
        may_change_shares=split is None,
        window=(window[0], window[1]) if window else None,
        about=_read_about(Path(about)) if about else None,
        shape=cast("tuple[int, int] | None", size),
        epochs=epochs,
        torchscript=torchscript,
        seed=seed,
        worker=worker,
        resume=resume,
        overwrite=overwrite,
        progress=WarningRecorder(progress if worker.leads else None),
    )
    with torch_for_training():
        if task == "upscale":
            arguments.refuse_classifier_options(**arguments.changed(options, ClassifierOptions))
            folder, *others = cast("list[str]", data)
            if others:
                raise UsageError("--task upscale takes one folder. Put the images in one.")
            return train_upscaler(job, Path(folder), scale=scale)
        if scale:
            raise UsageError("--scale is for super-resolution. Add --task upscale.")
        # ONNX Runtime reads a frozen backbone, on every core.
        with one_thread() if options["freeze"] else nullcontext():
            return train_classifier(job, data, options)


def _read_about(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"--about names {file}, which is not UTF-8. Save it as UTF-8.") from error
    except OSError as error:
        raise UsageError(
            f"--about takes a Markdown file, and {file} is not a file that can be read."
        ) from error
