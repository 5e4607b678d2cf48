"""The first step of a job: from its data and options to examples, classes and a policy."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from demur.datasets import Columns, Example, class_names, read_dataset
from demur.datasets.merging import read_datasets
from demur.progress import Progress
from demur.schema.answer import OTHER
from demur.schema.manifest import Policy
from demur.workflows.arguments import OneOrMorePaths, named_classes
from demur.workflows.grades import asks_for_grades, show_grades
from demur.workflows.options import CertifyOptions, DataOptions
from demur.workflows.policy import DEFAULT_POLICY, for_data, resolve_policy, strata_columns


def read_examples(
    data: OneOrMorePaths,
    options: DataOptions,
    progress: Progress,
    *,
    parts: Sequence[str] = ("val",),
    other_columns: Sequence[str] = (),
    sites: Sequence[str] = (),
) -> list[Example]:
    """`parts` are those of a MedMNIST .npz to read unless the user names one."""
    paths = [data] if isinstance(data, str | os.PathLike) else data
    headings = options["path_column"], options["label_column"], options["group_column"]
    columns = Columns(*headings, tuple(other_columns), tuple(sites), options["independent"])
    read = partial(read_dataset, paths[0]) if len(paths) == 1 else partial(read_datasets, paths)
    images, part = options["images"], options["part"]
    return read(columns=columns, images=images, part=part, parts=parts, progress=progress)


def read_with_policy(
    data: OneOrMorePaths,
    options: CertifyOptions,
    progress: Progress,
    *,
    choose_classes: Callable[[Sequence[str]], Sequence[str]],
    parts: Sequence[str] = ("val",),
    exclude: Sequence[str] = (),
    previous: Policy = DEFAULT_POLICY,
) -> tuple[list[Example], tuple[str, ...], Policy]:
    """Return the examples, the model's classes, and a policy that suits both.

    `choose_classes` takes the classes of the data, and returns those of the model.
    """
    columns = strata_columns(options, previous)
    if columns and options["strata"] is None:
        progress.note(
            f"The model is certified by {columns[0]!r}, so the data needs that column. To certify "
            "all of it together, pass --strata ''."
        )
    examples = read_examples(data, options, progress, parts=parts, sites=columns)
    excluded = named_classes(exclude, class_names(examples), option="--exclude")
    progress.leave_out("images of excluded classes", sum(e.label in excluded for e in examples))
    examples = [example for example in examples if example.label not in excluded]
    is_graded = asks_for_grades(options, previous)
    classed = (e for e in examples if not (e.label == OTHER and (e.is_exported or is_graded)))
    classes = tuple(choose_classes(class_names(classed)))
    policy = for_data(resolve_policy(classes, options, previous), examples)
    show_grades(policy, progress)
    return examples, classes, policy
