"""The job behind `demur explain`: an Explanation for each file, and its overlays."""

import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from demur.explain import explanation
from demur.images import Channels, open_image
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.inference.task import Query
from demur.loading.opening import open_model
from demur.schema.errors import DemurError, ImageError, InferenceError
from demur.schema.explanation import Overlays
from demur.schema.model_info import Device, PrecisionChoice, RuntimeName
from demur.workflows.arguments import Paths, Share, StrPath, checked
from demur.workflows.predict import Predictions, listed_files, picture_files


@checked
def explain(
    model: StrPath,
    images: Paths,
    *,
    class_: str | None = None,
    out: StrPath | None = None,
    overwrite: bool = False,
    risk: Share | None = None,
    source: str | None = None,
    frame: Annotated[int, Field(ge=0)] | None = None,
    channels: Channels | None = None,
    runtime: RuntimeName = "onnx",
    device: Device = "auto",
    precision: PrecisionChoice = "auto",
) -> Predictions:
    task = open_model(model, RuntimeChoice(runtime, device, precision)).require(Classifier)
    terms = task.terms(risk, source)
    explanation.check_class(task, class_)
    (files, unlisted), targets = listed_files(images), {}
    if out:
        tags = {name: name for name in Overlays.model_fields}
        targets = picture_files(files, Path(out), tags, overwrite=overwrite)
        files = list(targets)

    def explained(file: Path) -> dict[str, Any]:
        open = partial(open_image, file, channels=channels, frame=frame)
        subject = explanation.read_subject(open, task.info.preprocessing, overlays=bool(out))
        query = Query(uuid.uuid4().hex, terms)
        found = explanation.explain(task, subject, query, class_name=class_).model_dump()
        for name, target in targets.get(file, {}).items():
            if png := found["overlays"][name]:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(png)
                found["overlays"][name] = str(target)
        return found

    def results() -> Iterator[tuple[Path, dict[str, Any] | DemurError]]:
        for file in files:
            try:
                yield file, explained(file)
            except (ImageError, InferenceError) as error:
                yield file, error

    return Predictions(task.info, files, unlisted, results())
