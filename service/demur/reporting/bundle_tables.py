"""A bundle in plain words and tables, for the model card, the terminal and reports.

Nothing here is escaped: class names are the user's text, which the caller must escape.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from demur.bundle.contents import backbone_of
from demur.certify.tuning import CRITERIA
from demur.schema.answer import Unit
from demur.schema.manifest import (
    Graph,
    Manifest,
    Precision,
    Preprocessing,
    Tuning,
)
from demur.scores.grades import WITHIN

NOT_COVERED = (
    "Any single image: the bound is on the average over accepted images.",
    "Images from another instrument, camera, stain or site.",
    "Another class mix than the one calibrated on, or any one class by itself.",
    "Pictures that are taken again until one is accepted.",
    "The best guess and the probabilities of an image that is not accepted.",
)
NEW_DATA = (
    "The certificate holds only if these images are new to the wrapped model: it was neither "
    "trained nor chosen on them, nor on others of their groups. demur cannot check that."
)
NO_QUALITY_GATE = (
    "There is no quality gate, as the model has no early layers. It never says retake."
)
_UNCONTESTED = {WITHIN: "the probability that the guess is no error"}


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, str]]) -> Self:
        """Build a table from rows that map headings to cells. A missing cell is a dash."""
        listed = list(rows)
        header = [*dict.fromkeys(name for row in listed for name in row)]
        return cls(header, [[row.get(name, "-") for name in header] for row in listed])


class Section(NamedTuple):
    title: str
    table: Table
    note: str = ""


def served_on_cpu(manifest: Manifest) -> Precision:
    return "int8" if "int8" in manifest.graphs else "float32"


def not_covered(manifest: Manifest) -> list[str]:
    series = "Series at another frame rate, or that are started again once referred."
    return [*NOT_COVERED, *[series] * bool(manifest.policy.series)]


def unit_note(unit: Unit) -> str:
    if unit == "group":
        return (
            "The unit is the group: one image was drawn from each, so a large group counts no "
            "more than a small one."
        )
    return (
        "The unit is the image. No groups were given, so the images are assumed to be "
        "independent; several from one patient, slide or track would weaken the claim."
    )


def class_mix_table(manifest: Manifest, graph: Graph) -> Table:
    counts = dict.fromkeys(manifest.policy.grades, 0) | graph.calibration.class_mix(
        manifest.classes
    )
    return Table.of(
        {
            "Class": f"{name} (critical)" if name in manifest.policy.critical else name,
            f"Calibration {graph.calibration.unit}s": f"{count:,}",
            "Share": f"{count / sum(counts.values()):.1%}",
        }
        for name, count in counts.items()
    )


def source_table(tuning: Tuning) -> Table:
    rows = []
    for field, source in tuning.sources.model_dump(exclude_none=True).items():
        criterion, results = CRITERIA[field], tuning.contest.get(field, {})
        ranked = sorted(results, key=results.__getitem__, reverse=not criterion.lower_is_better)
        if not ranked:
            rows.append(
                [field, source, _UNCONTESTED.get(source, "set when the policy changed"), "-"]
            )
            continue
        if len(ranked) == 1:
            why = "the only one"
        elif len(set(results.values())) == 1:
            why = "the tune split cannot tell them apart"
        elif results[source] == results[ranked[0]]:
            why = "the best"
        else:
            why = f"the usual one, and within {criterion.margin:g} of the best"
        scores = ", ".join(f"{name} {results[name]:.3f}" for name in ranked)
        rows.append([field, source, why, f"{criterion.measure}: {scores}"])
    return Table(["Field", "Source", "Why", "On the tune split"], rows)


def gate_table(tuning: Tuning) -> Table:
    gates, sources = tuning.gates, tuning.sources
    veto = ", or higher if the appearance is strange" if tuning.veto else ""
    rules = [
        ("out_of_distribution", f"{sources.ood}{veto}", gates.ood),
        ("poor_quality or out_of_distribution", "quality: spoilt + foreign", gates.quality),
        ("critical_class_doubt", f"{sources.deferral} of a safe guess", gates.critical),
    ]
    rows = [
        [reason, str(score), f"{gate:.6g}"] for reason, score, gate in rules if gate is not None
    ]
    return Table(["Reason", "Score", "Stops an image above"], rows)


def null_fields(manifest: Manifest, tuning: Tuning) -> list[str]:
    """The fields of the Answer that no head of this model supplies."""
    sources = tuning.sources
    sampled = sources.uncertainty not in (None, "gem")
    supplied = {
        "uncertainty": sources.uncertainty,
        "uncertainty.per_class": sampled or not sources.uncertainty,
        "uncertainty.critical": (sampled and manifest.policy.critical) or not sources.uncertainty,
        "ood": sources.ood,
        "quality": "quality" in manifest.methods,
        "selection.sync": "sync" in manifest.methods,
        "triage": manifest.policy.false_alarm_risk,
        "grade": manifest.policy.grades,
    }
    return [name for name, present in supplied.items() if not present]


def backbone_note(manifest: Manifest) -> str:
    """Empty if the bundle does not name its backbone, as a wrapped one cannot."""
    settings = backbone_of(manifest)
    if not (name := settings.pop("backbone", None)):
        return ""
    return f"Backbone: {name}{''.join(f', {key} {value}' for key, value in settings.items())}."


def preprocessing_note(preprocessing: Preprocessing) -> str:
    (height, width), window = preprocessing.shape, preprocessing.window
    size = f"{height}x{width} pixels" + (" (height by width)" if height != width else "")
    part = "central square" if height == width else "largest central part of the input's shape"
    fit = "stretched" if preprocessing.fit == "resize" else f"cut to its {part} and scaled"
    if scaling := preprocessing.scaling:
        how = "stretched to" if preprocessing.fit == "resize" else "scaled to cover"
        fit = f"{how} {scaling.height}x{scaling.width} ({scaling.interpolation}). Its centre is cut"
    depth = "from their full range"
    if window:
        depth = f"so that {window[0]:g} is black and {window[1]:g} is white"
    return (
        f"Each image is turned upright, converted to sRGB and {fit} to {size}. "
        f"Images of more than 8 bits are scaled {depth}."
    )
