"""The first step of a job: from its data and options to examples, classes and a policy."""

from collections.abc import Callable, Sequence

from demur.datasets import Columns, Example, class_names, read_dataset
from demur.progress import Progress
from demur.schema.manifest import Policy
from demur.workflows.arguments import StrPath, named_classes
from demur.workflows.options import CertifyOptions, DataOptions
from demur.workflows.policy import DEFAULT_POLICY, for_data, resolve_policy, strata_columns


def read_examples(
    data: StrPath,
    options: DataOptions,
    progress: Progress,
    *,
    parts: Sequence[str] = ("val",),
    other_columns: Sequence[str] = (),
) -> list[Example]:
    """`parts` are those of a MedMNIST .npz to read unless the user names one."""
    headings = options["path_column"], options["label_column"], options["group_column"]
    return read_dataset(
        data,
        columns=Columns(*headings, other=tuple(other_columns)),
        images=options["images"],
        part=options["part"],
        parts=parts,
        progress=progress,
    )


def read_with_policy(
    data: StrPath,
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
    examples = read_examples(data, options, progress, parts=parts, other_columns=columns)
    excluded = named_classes(exclude, class_names(examples), option="--exclude")
    examples = [example for example in examples if example.label not in excluded]
    classes = tuple(choose_classes(class_names(examples)))
    return examples, classes, for_data(resolve_policy(classes, options, previous), examples)
