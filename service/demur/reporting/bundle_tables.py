"""A bundle in plain words and tables, for the model card, the terminal and reports.

Nothing here is escaped: class names are the user's text, and whoever shows it must keep it so.
"""

from collections.abc import Sequence
from typing import NamedTuple

from demur.bundle.contents import Bundle
from demur.certify.calibration import count_outcomes
from demur.certify.tuning import CRITERIA
from demur.datasets.labelled import LabelledImages
from demur.policy.binomial import min_units
from demur.policy.certificate import certificate_at, likeliest_pass
from demur.policy.feasibility import outlooks, percent, risks_to_certify, shortfall
from demur.policy.units import share_of_group
from demur.schema.answer import Unit
from demur.schema.manifest import (
    Certificate,
    Graph,
    Manifest,
    Policy,
    Precision,
    Preprocessing,
    Tuning,
)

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
"""Among the notes of every wrapped model."""


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Section(NamedTuple):
    title: str
    table: Table
    note: str = ""


def served_on_cpu(manifest: Manifest) -> Precision:
    return "int8" if "int8" in manifest.graphs else "float32"


def claim(manifest: Manifest, precision: Precision, *, risk: float | None = None) -> str:
    """What holds at a certified `risk`, or for a request that names none."""
    policy, certificates = manifest.policy, manifest.graphs[precision].calibration.certificates
    if (certificate := certificate_at(certificates, risk or policy.risk)) is None:
        return (
            f"The risk asked for, {percent(policy.risk)}, is not certified, so every image is "
            "referred as uncertified"
            + (" unless the request names a certified risk." if certificates else ".")
        )
    text = (
        f"With {percent(certificate.confidence_level)} confidence over the draw of the calibration "
        f"set: among images drawn like it that the model accepts, at most "
        f"{percent(certificate.risk)} are misclassified."
    )
    if certificate.critical_risk is not None:
        text += (
            f" Also, of truly critical images ({', '.join(policy.critical)}), at most "
            f"{percent(certificate.critical_risk)} are accepted under a label that is not critical."
        )
    return text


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


def outlook(policy: Policy, data: LabelledImages) -> tuple[Section, list[str]]:
    """Say which risks the calibration split `data` is large enough to certify, with warnings."""
    weights = share_of_group(data.units)
    units = round(weights.sum())
    critical_units = round(weights[policy.critical_mask(data.classes)[data.labels]].sum())
    lines = outlooks(policy, units=units, critical_units=critical_units, unit=data.unit)
    warnings = []
    if policy.critical_risk and critical_units < min_units(risk=policy.critical_risk):
        warnings.append(
            "Every risk is tested together with the critical bound, so none can be certified. "
            "Add critical images, or raise --critical-risk."
        )
    title = f"What {units:,} calibration {data.unit}s can certify, at best"
    table = Table(["Bound", "Outlook"], list(lines.items()))
    return Section(title, table, unit_note(data.unit)), warnings


def certificate_table(certificates: Sequence[Certificate]) -> Table:
    header = ["Risk", "Threshold", f"Accepted {certificates[0].unit}s", "Answered", "Errors"]
    joint = certificates[0].critical_risk is not None
    rows = [
        [
            percent(each.risk),
            f"{each.threshold:.6g}",
            f"{each.accepted:,} of {each.units:,}",
            f"{each.accept_rate:.1%}",
            f"{each.errors:,}",
            *[f"{each.critical_misses:,} of {each.critical_units:,}"] * joint,
        ]
        for each in certificates
    ]
    return Table(header + ["Critical misses"] * joint, rows)


def shortfalls(bundle: Bundle, precision: Precision) -> list[str]:
    """One remark for each risk that was tested and failed."""
    manifest, policy = bundle.manifest, bundle.manifest.policy
    graph, critical = manifest.graphs[precision], policy.critical_mask(manifest.classes)
    passed = {each.risk for each in graph.calibration.certificates}
    found = count_outcomes(bundle.scores(precision, "calibration"), graph.tuning, critical)
    expected = count_outcomes(bundle.scores(precision, "tune"), graph.tuning, critical)
    remarks = []
    for risk in risks_to_certify(policy):
        if risk not in passed:
            # The first pass is already a certificate, so a failure is always at the start.
            step = likeliest_pass(
                expected, found.units, risk=risk, critical_risk=policy.critical_risk
            )
            why = shortfall(found, step=step, risk=risk, policy=policy, unit=graph.calibration.unit)
            remarks.append(f"{percent(risk)} is not certified. {why}")
    return remarks


def class_mix_table(manifest: Manifest, graph: Graph) -> Table:
    counts = graph.calibration.class_counts
    rows = [
        [
            f"{name} (critical)" if name in manifest.policy.critical else name,
            f"{count:,}",
            f"{count / sum(counts):.1%}",
        ]
        for name, count in zip(manifest.classes, counts, strict=True)
    ]
    return Table(["Class", f"Calibration {graph.calibration.unit}s", "Share"], rows)


def source_table(tuning: Tuning) -> Table:
    rows = []
    for field, source in tuning.sources.model_dump(exclude_none=True).items():
        criterion, results = CRITERIA[field], tuning.contest.get(field, {})
        ranked = sorted(results, key=results.__getitem__, reverse=not criterion.lower_is_better)
        if not ranked:
            rows.append([field, source, "kept when the critical classes changed", "-"])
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
    rules = [
        ("out_of_distribution", sources.ood, gates.ood),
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
    }
    return [name for name, present in supplied.items() if not present]


def preprocessing_note(preprocessing: Preprocessing) -> str:
    size, window = preprocessing.size, preprocessing.window
    fit = "stretched" if preprocessing.fit == "resize" else "cut to its central square and scaled"
    depth = "from their full range"
    if window:
        depth = f"so that {window[0]:g} is black and {window[1]:g} is white"
    return (
        f"Each image is turned upright, converted to sRGB and {fit} to {size}x{size} pixels. "
        f"Images of more than 8 bits are scaled {depth}."
    )
