"""Labelling tools' JSON as plain records, or a refusal that names the tool."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeAlias

from demur.datasets.headings import heading_key
from demur.schema.errors import DatasetError

Record: TypeAlias = dict[str, Any]
Records: TypeAlias = list[tuple[int, Record]]

WHAT_WORKS = "Export COCO JSON, a folder for each class, or a CSV with the columns path and label."
# Each by keys that its first entry has.
_UNREAD = {
    "a VGG Image Annotator project": {"_via_img_metadata"},
    "VGG Image Annotator's export": {"regions", "file_attributes"},
    "LabelMe's record of one image": {"shapes", "imagePath"},
    "Labelbox's export": {"data_row"},
    "Datumaro's export": {"items", "categories"},
    "FiftyOne's export": {"classes", "labels"},
    "Edge Impulse's export": {"version", "files"},
    "a SageMaker manifest": {"source-ref"},
    "Vertex AI's export": {"imageGcsUri"},
}
_FILE_NAME = re.compile(r".+\.(jpe?g|png|tiff?|bmp|webp|avif|heic|gif|p[pgb]m|dcm|npy)", re.I)


def as_records(entries: Records) -> Records:
    """Entries that are no tool's come back as they are."""
    first, is_alone = entries[0][1] if entries else {}, len(entries) == 1
    if {"images", "annotations"} <= first.keys() and is_alone:
        tool, records = "COCO", _coco(first)
    elif isinstance(first.get("data"), dict) and first.keys() & {"annotations", "completions"}:
        tool, records = "Label Studio", _label_studio(entries)
    else:
        inner = next(iter(first.values()), None)
        for tool, keys in _UNREAD.items():
            if keys <= first.keys() or (isinstance(inner, dict) and keys <= inner.keys()):
                raise DatasetError(f"The JSON is {tool}, which demur does not read. {WHAT_WORKS}")
        if is_alone and all(map(_FILE_NAME.fullmatch, first)):
            pairs = enumerate(first.items(), 1)
            return [(n, {"path": path, "label": label}) for n, (path, label) in pairs]
        return entries
    try:
        return list(records)
    except (LookupError, TypeError, AttributeError) as error:
        raise DatasetError(
            f"The JSON looks like {tool}'s, but a part is missing or of another form "
            f"({str(error)[:100]}). Export it again, or list path and label in a CSV."
        ) from error


def _coco(document: Record) -> Iterator[tuple[int, Record]]:
    """An image's label is the one category of its annotations."""
    names = {each["id"]: each["name"] for each in document["categories"]}
    labels, boxes = defaultdict(set), {}
    for each in document["annotations"]:
        labels[each["image_id"]].add(names[each["category_id"]])
        if each.get("bbox"):
            boxes = {"bbox": None}  # The table warns of such a column.
    ids = [image["id"] for image in document["images"]]
    if len(set(ids)) < len(ids) or len(names) < len(document["categories"]):
        raise DatasetError("The COCO file repeats an image's or a category's id. Export it again.")
    for number, image in enumerate(document["images"], 1):
        if len(own := sorted(labels[image["id"]])) > 1:
            raise DatasetError(
                f"In the COCO file, {image['file_name']!r} has the categories {own[0]!r} and "
                f"{own[1]!r}, but an image has one class. Crop each object to a file of its own."
            )
        yield number, _without_label(image) | boxes | {"label": own}


def _label_studio(tasks: Records) -> Iterator[tuple[int, Record]]:
    """A row for each annotation. A model's predictions are no labels."""
    answers = [[*filter(None, map(_choices, _annotations(task)))] for _, task in tasks]
    questions = {question for own in answers for each in own for question in each}
    if not questions:
        raise DatasetError(
            "The Label Studio export has no image with a choice. demur needs one class for each "
            "whole image, not boxes or masks: use Label Studio's Image Classification template."
        )
    headings = {each: each if len(questions) > 1 else "label" for each in sorted(questions)}
    for (number, task), own in zip(tasks, answers, strict=True):
        # A task that someone has skipped or left empty keeps its blank, which is refused.
        is_unseen = not (task.get("annotations") or task.get("completions"))
        for each in own or [dict.fromkeys(questions, "unlabelled" if is_unseen else None)]:
            cells = {heading: each.get(question) for question, heading in headings.items()}
            yield number, _without_label(task["data"]) | cells


def _annotations(task: Record) -> list[Record]:
    made = task.get("annotations") or task.get("completions") or []
    return [each for each in made if not each.get("was_cancelled")]


def _choices(annotation: Record) -> Record:
    """The answer to each question about the whole image. One about a region has its place."""
    values = {each.get("from_name") or "": each.get("value", {}) for each in annotation["result"]}
    return {
        question: value.get("choices") or [" > ".join(path) for path in value["taxonomy"]]
        for question, value in values.items()
        if (value.get("choices") or value.get("taxonomy")) and not value.keys() & {"x", "points"}
    }


def _without_label(fields: Record) -> Record:
    """Without a label that was imported with the image, and that the annotations supersede."""
    return {key: value for key, value in fields.items() if heading_key(key) != "label"}
