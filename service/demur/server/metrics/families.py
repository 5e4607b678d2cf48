"""Every metric that the server exports."""

import asyncio
from collections.abc import Iterable
from time import perf_counter

from demur.policy.drift import LOW_P_VALUE, WINDOW
from demur.server.metrics.instruments import Family, add_up
from demur.server.metrics.store import Readings

_SECONDS_A_TURN = 0.002
_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_NATS = (0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1, 1.5, 2.5)
_P_VALUES = (0.001, 0.01, LOW_P_VALUE, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)

FAMILIES = (
    DECISIONS := Family("demur_decisions", "counter", "Answers, by action."),
    DECISION_REASONS := Family("demur_reasons", "counter", "Reasons for not accepting an image."),
    PREDICTIONS := Family("demur_predictions", "counter", "Answers, by best guess."),
    TRIAGE := Family("demur_triage", "counter", "Answers, by triage call."),
    SERIES := Family("demur_series", "counter", "Verdicts on series, by action."),
    SERIES_FRAMES := Family("demur_series_frames", "counter", "Frames behind final verdicts."),
    SERIES_TRIAGE := Family("demur_series_triage", "counter", "Final calls on series."),
    UPSCALES := Family("demur_upscales", "counter", "Images upscaled, by their OOD flag."),
    P_VALUE := Family("demur_ood_p_value", "histogram", "OOD p-values.", _P_VALUES),
    ALEATORIC := Family("demur_aleatoric_nats", "histogram", "Aleatoric uncertainty.", _NATS),
    EPISTEMIC := Family("demur_epistemic_nats", "histogram", "Epistemic uncertainty.", _NATS),
    CLASS_DOUBT := Family("demur_class_uncertainty_nats", "counter", "C_k, summed over answers."),
    REQUEST := Family("demur_request_seconds", "histogram", "Time to answer a request.", _SECONDS),
    STAGE := Family("demur_stage_seconds", "histogram", "An image's time in a stage.", _SECONDS),
    BATCH := Family("demur_batch_size", "histogram", "Images a pass.", (1, 2, 4, 8, 16, 32, 64)),
    ERRORS := Family("demur_errors", "counter", "Failed requests, and failed images in batches."),
    QUEUE := Family("demur_queue_images", "gauge", "Images admitted and not yet answered."),
    IN_FLIGHT := Family("demur_in_flight_bytes", "gauge", "Uploads and large replies in memory."),
    WORKERS := Family("demur_workers", "gauge", "Workers that have loaded their models."),
    FAILING := Family("demur_workers_failing", "gauge", "Workers that fail a readiness check."),
    STARTS := Family("demur_worker_starts", "counter", "Workers started, replacements included."),
    RELOADS := Family("demur_reloads", "counter", "Reloads, by outcome."),
    RELOAD_FAILED := Family("demur_reload_failed", "gauge", "1 if the last reload failed."),
    INFO := Family("demur_model_info", "gauge", "A model in service, and its device.", merge=max),
    RISK := Family("demur_certified_risk", "gauge", "The default certificate's risk.", merge=max),
    BOUND := Family("demur_certified_bound", "gauge", "The level of a certified bound.", merge=max),
    WITHIN := Family("demur_certified_within", "gauge", "Grades a label may be off.", merge=max),
    ACCEPT_RATE := Family(
        "demur_expected_accept_rate", "gauge", "Share of calibration accepted.", merge=max
    ),
    STRATUM_RATE := Family(
        "demur_stratum_accept_rate", "gauge", "The same in a stratum; 0 if uncertified.", merge=max
    ),
    SERIES_RATE := Family(
        "demur_series_accept_rate", "gauge", "The same of series; 0 if uncertified.", merge=max
    ),
    CLASS_SHARE := Family(
        "demur_expected_class_share", "gauge", "The calibration set's class mix.", merge=max
    ),
    CLASS_LOW := Family(
        "demur_class_share_low", "gauge", "A lower share of best guesses is drift.", merge=max
    ),
    CLASS_HIGH := Family("demur_class_share_high", "gauge", "So is a higher one.", merge=max),
    DRIFT_LIMIT := Family(
        "demur_drift_limit",
        "gauge",
        f"Drift is a higher share of p <= {LOW_P_VALUE} among {WINDOW} or more answers.",
        merge=max,
    ),
    REVIEW_UP := Family("demur_review_store_up", "gauge", "1 if the store takes writes."),
    REVIEW_OPEN := Family("demur_review_open_cases", "gauge", "Cases that wait, by priority."),
    REVIEW_AGE := Family("demur_review_oldest_seconds", "gauge", "The age of the oldest of them."),
    REVIEW_BYTES := Family("demur_review_image_bytes", "gauge", "The size of the stored images."),
    REVIEW_LIMIT := Family("demur_review_limit_bytes", "gauge", "The most that they may take."),
    REVIEW_MISSED := Family("demur_review_missed", "counter", "Audit cases that were not stored."),
    REVIEW_DELETED := Family("demur_review_deleted", "counter", "Cases whose images were deleted."),
    MONITOR_VERDICT := Family("demur_monitor_verdict", "gauge", "1 for a bound's live verdict."),
    MONITOR_ALARM := Family("demur_monitor_alarm", "gauge", "1 after a recent rise in failures."),
    MONITOR_LABELS := Family("demur_monitor_labels", "gauge", "Audit labels that a bound counts."),
    MONITOR_ERRORS := Family("demur_monitor_errors", "gauge", "How many of those failed it."),
)


async def exposition(workers: Iterable[Readings]) -> bytes:
    """Return the body of a scrape. Many classes make it long, so requests get turns meanwhile."""
    lines, resumed = [], perf_counter()
    for line in add_up(FAMILIES, workers):
        if line:
            lines.append(line)
        if perf_counter() - resumed > _SECONDS_A_TURN:
            await asyncio.sleep(0)
            resumed = perf_counter()
    return "".join(lines).encode()
