"""`demur.evaluate`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Unpack

from pydantic import Field

from demur.bundle.seen import Seen
from demur.certify.guards import refuse_seen, selection_bias, unchecked_groups, without_repeats
from demur.datasets import Example, label_indices, with_other
from demur.datasets.loading import UNLABELLED, load_images, read_unlabelled
from demur.evaluation.assessment import assess, compare, findings
from demur.evaluation.class_mix import complete_mix
from demur.evaluation.concerns import Objection
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Findings
from demur.evaluation.subgroups import divisions
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.loading.opening import open_model
from demur.progress import SILENT, Progress, WarningRecorder
from demur.reporting.html.page import write_report
from demur.reporting.html.report_data import ReportData
from demur.schema.errors import DatasetError, DemurError, UsageError
from demur.schema.model_info import Device, PrecisionChoice, RuntimeName
from demur.upscale.evaluate import evaluate_upscaler
from demur.upscale.figures import UpscalerFindings
from demur.upscale.upscaler import Upscaler
from demur.workflows.arguments import (
    Names,
    Share,
    StrPath,
    checked,
    named_classes,
    refuse_classifier_options,
)
from demur.workflows.options import DataOptions
from demur.workflows.policy import check_series
from demur.workflows.reading import read_examples

AnyFindings = Findings | UpscalerFindings


class ReportError(DemurError):
    """The report could not be written. The figures are not lost: they are in `findings`."""

    def __init__(self, message: str, findings: Findings) -> None:
        super().__init__(message)
        self.findings = findings


@checked
def evaluate(
    model: StrPath,
    data: StrPath,
    *,
    ood: Mapping[str, StrPath] | None = None,
    by: Names | None = None,
    against: StrPath | None = None,
    risk: Share | None = None,
    allow_seen: bool = False,
    prevalence: Mapping[str, Annotated[float, Field(ge=0, le=1)]] | None = None,
    report: StrPath | None = None,
    thumbnails: bool = False,
    runtime: RuntimeName = "onnx",
    device: Device = "auto",
    precision: PrecisionChoice = "auto",
    progress: Progress | None = None,
    **options: Unpack[DataOptions],
) -> AnyFindings:
    """Measure a model on labelled images that it has never seen. `--json` prints the result.

    `ood` names folders of foreign images, and `prevalence` gives classes their shares at a site.
    `by` lists columns of the table, for whose values the figures are also given apart.
    """
    progress, ood = progress or SILENT, ood or {}
    if report and (Path(report).suffix.lower() not in (".html", ".htm") or Path(report).is_dir()):
        raise UsageError(f"--report takes a file name that ends in .html, not {str(report)!r}.")
    if thumbnails and not report:
        raise UsageError("--thumbnails are part of a report. Add --report FILE.html.")
    choice = RuntimeChoice(runtime, device, precision)
    if isinstance(task := open_model(model, choice), Upscaler):
        refuse_classifier_options(against=against, risk=risk, prevalence=prevalence, report=report)
        refuse_classifier_options(by=by, **options)
        return evaluate_upscaler(task, data, ood=ood, allow_seen=allow_seen, progress=progress)

    new = task.require(Classifier)
    old = None if against is None else open_model(against, choice).require(Classifier)
    models = [each for each in (new, old) if each]
    sites = {column: each.info.name for each in models if (column := _site_column(each))}
    classes = with_other(new.info.classes)
    recorder = WarningRecorder(progress)
    read = partial(read_examples, data, options, recorder, parts=["test"])
    examples = _with_sites(read, by or (), sites)
    cautions = []
    if bias := selection_bias(each.name for each in examples):
        progress.warn(bias)
        cautions.append(Objection("selected", "stop", bias))
    by = list(examples[0].values)
    foreign = {name: read_unlabelled(folder) for name, folder in ood.items()}
    for each in models:  # Refuse what can be refused before the long wait.
        for_images = any(c.risk <= (risk or 0) for c in each.info.certificates)
        each.terms(risk, series=bool(each.info.series_certificates) and not for_images)
        if each.info.series and examples[0].group is not None:
            check_series(each.policy, examples)
        label_indices(examples, with_other(each.info.classes))
        if warning := unchecked_groups(Seen.of(each.bundle), each.info.name):
            progress.warn(warning)
            cautions += [Objection("unchecked", "note", warning)] * (each is new)
    for column in by:
        divisions(column, [each.values[column] for each in examples], are_names=column in sites)
    if prevalence:
        named_classes(prevalence, classes, option="--prevalence")
        complete_mix(prevalence, classes=classes, labels=label_indices(examples, classes))

    def run(classifier: Classifier, chosen: Sequence[Example], names: Sequence[str]) -> ModelRun:
        told = recorder if classifier is new and chosen is examples else progress
        loaded = load_images(chosen, names, classifier.info.preprocessing, told)
        seen, name = Seen.of(classifier.bundle), classifier.info.name
        kept = without_repeats(seen, loaded, told, model=name, keep_seen=allow_seen)
        if not allow_seen:
            fix = "Use other images, or pass --allow-seen for figures that flatter it."
            refuse_seen(seen, kept, model=name, fix=fix)
        return ModelRun.of(classifier, kept, risk, progress, by=by, name=Path(data).resolve().name)

    def run_all(classifier: Classifier) -> tuple[ModelRun, dict[str, ModelRun]]:
        known = run(classifier, examples, with_other(classifier.info.classes))
        return known, {name: run(classifier, each, UNLABELLED) for name, each in foreign.items()}

    known, others = run_all(new)
    comparison = None
    if old:
        old_known, old_others = run_all(old)
        comparison = compare(known, old_known, old_figures=assess(old_known, ood=old_others))
    found = findings(
        known,
        ood=others,
        prevalence=prevalence,
        against=comparison,
        left_out=recorder.left_out,
        cautions=cautions,
    )
    if report:
        page = ReportData(found, known, others, pictured=examples if thumbnails else None)
        try:
            write_report(page, Path(report))
        except DemurError as error:
            raise ReportError(str(error), found) from error
        progress.note(f"Wrote {report}")
    return found


def _with_sites(
    read: Callable[..., list[Example]], by: Sequence[str], sites: Mapping[str, str]
) -> list[Example]:
    """Read the columns `by`, and the site columns, which `sites` maps to their models' names."""
    try:
        return read(other_columns=by, sites=[*sites])
    except (DatasetError, UsageError) as error:
        if not sites:
            raise
        read(other_columns=by)  # Raises whatever has another cause.
        needs = " and ".join(f"{name} is certified for each {c}" for c, name in sites.items())
        fix = error if isinstance(error, DatasetError) else "Name a CSV."
        raise DatasetError(f"{needs}, so the data must have that column. {fix}") from error


def _site_column(model: Classifier) -> str | None:
    return model.policy.strata if model.policy.sites else None
