"""Makes today's manifest from an older one, on reading. Nothing else knows their shapes.

Format 2 only added fields to format 1, so one step serves both.
"""

import hashlib
from collections.abc import Iterator
from typing import Any, TypeAlias

from demur.schema.manifest import FORMAT_VERSION

_Json: TypeAlias = dict[str, Any]
_RISKS_TESTED = (0.005, 0.01, 0.02, 0.05, 0.1)
_SEE_CARD = "The model card says why."


def migrated(document: _Json) -> _Json:
    if document.get("task") == "upscale" or document["format_version"] not in (1, 2):
        return document
    graphs = {
        name: graph
        | {"version": _version(document, graph)}
        | {"calibration": _calibration(graph["calibration"], document["policy"])}
        for name, graph in document["graphs"].items()
    }
    provenance = document["provenance"]
    if "plugin" in (splits := provenance.get("splits", ())) and "train" not in splits:
        provenance = {"wrapped": True} | provenance
    return document | {"format_version": FORMAT_VERSION, "graphs": graphs, "provenance": provenance}


def _calibration(old: _Json, policy: _Json) -> _Json:
    new, claims, shortfalls = dict(old), list[_Json](), list[_Json]()
    for series, field in enumerate(("certificates", "series_certificates")):
        certificates, scope = new.pop(field, ()), {"rule": "label", "series": bool(series)}
        claims += [scope | claim for each in certificates for claim in _label_claims(each)]
        if policy.get("series") or not series:
            failed = {*_RISKS_TESTED, policy["risk"]} - {each["risk"] for each in certificates}
            shortfalls += [scope | {"risk": risk, "reason": _SEE_CARD} for risk in sorted(failed)]
    if triage := new.pop("triage", None):
        cuts = _set(triage, "clear_below", "urgent_above")
        units = sum(triage["critical_calls"].values()) + sum(triage["safe_calls"].values())
        kept = _set(triage, "unit", "bounds", "critical_calls", "safe_calls")
        claims.append({"rule": "triage", "cuts": cuts, "units": units} | kept)
        if len(cuts) < 2:
            shortfalls.append({"rule": "triage", "reason": _SEE_CARD})
    return new | {"claims": claims, "shortfalls": shortfalls}


def _label_claims(old: _Json) -> Iterator[_Json]:
    bounds = {"errors": {"level": old["risk"], "failures": old["errors"], "units": old["accepted"]}}
    if old["critical_risk"] and "stratum" not in old:
        counts = {"failures": old["critical_misses"], "units": old["critical_units"]}
        bounds["critical_misses"] = {"level": old["critical_risk"], **counts}
    kept = _set(old, "risk", "stratum", "unit", "units", "image_accept_rate", "mean_frames")
    cuts = {} if "strata" in old else {"accept_from": old["threshold"]}
    yield kept | {"bounds": bounds, "cuts": cuts}
    for each in old.get("strata", {}).values():
        yield from _label_claims(each)


def _version(document: _Json, graph: _Json) -> str:
    """The hash that those releases gave. Callers pin it, and stored answers name it."""
    tuning, calibration = graph["tuning"], graph["calibration"]
    certificates, triage = calibration["certificates"], calibration.get("triage")
    parts = (
        document["files"][graph["file"]],
        tuple(document["classes"]),
        _changed(document["preprocessing"], fit="resize"),
        _changed(document["policy"], risk=0.01),
        {
            "sources": _set(tuning["sources"], *tuning["sources"]),
            "temperature": tuning["temperature"],
            "gates": _set(tuning["gates"], *tuning["gates"]),
        },
        [(each["risk"], each["threshold"]) for each in certificates],
        calibration["set_threshold"],
    )
    added = [
        triage and (triage["clear_below"], triage["urgent_above"]),
        [
            (each["risk"], name, stratum["threshold"])
            for each in certificates
            for name, stratum in each.get("strata", {}).items()
        ],
        [(each["risk"], each["threshold"]) for each in calibration.get("series_certificates", ())],
    ]
    return hashlib.sha256(ascii((*parts, *filter(None, added))).encode()).hexdigest()[:8]


def _set(fields: _Json, *names: str) -> _Json:
    return {name: fields[name] for name in names if fields.get(name) is not None}


def _changed(fields: _Json, **defaults: object) -> _Json:
    return {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in fields.items()
        if value and value != defaults.get(name)
    }
