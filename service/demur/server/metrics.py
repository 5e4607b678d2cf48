"""What the server measures. Only the event loop's thread records."""

from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from prometheus_client import generate_latest

from demur.inference.classifier import Classifier
from demur.inference.task import AnswerDict
from demur.inference.upscaler import Upscaler
from demur.policy.decision import REASONS
from demur.policy.drift import LOW_P_VALUE, WINDOW, drift_limit
from demur.schema.answer import Action
from demur.schema.errors import BundleError, DatasetError, DemurError, DeviceError, ModelError
from demur.schema.manifest import Certificate
from demur.server.instruments import Family, Histogram, Totals
from demur.server.tally import Cells, Tally

UNNAMED_SOURCE = "unnamed"
STAGES = ("read", "decode", "queue", "inference")
# The Server-Timing header, to be filled in with milliseconds.
TIMING = b", ".join(b"%b;dur=%%.2f" % name.encode() for name in (*STAGES, "total"))

_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_NATS = (0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1, 1.5, 2.5)
_P_VALUES = (0.001, 0.01, LOW_P_VALUE, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)

FAMILIES = (
    DECISIONS := Family("demur_decisions", "counter", "Answers, by action."),
    DECISION_REASONS := Family("demur_reasons", "counter", "Reasons for not accepting an image."),
    PREDICTIONS := Family("demur_predictions", "counter", "Answers, by best guess."),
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
    IN_FLIGHT := Family("demur_in_flight_bytes", "gauge", "Request bodies held in memory."),
    WORKERS := Family("demur_workers", "gauge", "Workers that have loaded their models."),
    STARTS := Family("demur_worker_starts", "counter", "Workers started, replacements included."),
    INFO := Family("demur_model_info", "gauge", "A model in service, and its device.", merge=max),
    RISK := Family("demur_certified_risk", "gauge", "The default certificate's risk.", merge=max),
    ACCEPT_RATE := Family(
        "demur_expected_accept_rate", "gauge", "Share of calibration accepted.", merge=max
    ),
    CLASS_SHARE := Family(
        "demur_expected_class_share", "gauge", "The calibration set's class mix.", merge=max
    ),
    DRIFT_LIMIT := Family(
        "demur_drift_limit",
        "gauge",
        f"Drift is a higher share of p <= {LOW_P_VALUE} among {WINDOW} or more answers.",
        merge=max,
    ),
)


class Metrics:
    """Records into `tally`, and reports its sum with `peers`, the other workers' tallies."""

    def __init__(self, tally: Tally, peers: Iterable[Tally]) -> None:
        self.tally = tally
        self._peers = peers
        for kind in _request_errors():
            self._errors(kind)

    def count_start(self) -> None:
        WORKERS.cells(self.tally, {})[0] = 1
        STARTS.cells(self.tally, {})[0] += 1

    def count_error(self, error: DemurError) -> None:
        self._errors(type(error))[0] += 1

    def exposition(self) -> bytes:
        return generate_latest(Totals(FAMILIES, [self.tally, *self._peers]))

    def _errors(self, kind: type[DemurError]) -> Cells:
        return ERRORS.cells(self.tally, {"code": kind.code, "status": str(kind.status)})


class CommonMetrics:
    """The series that a model has whatever its task."""

    def __init__(self, tally: Tally, classifier: Classifier | Upscaler) -> None:
        info = classifier.info
        model = {"model": info.name}
        self.labels = model | {"version": info.version}
        self.request = Histogram(REQUEST, tally, model)
        self.stages = [Histogram(STAGE, tally, model | {"stage": stage}) for stage in STAGES]
        placement = {"runtime": info.runtime, "device": info.device, "precision": info.precision}
        INFO.cells(tally, self.labels | placement)[0] = 1
        if (reference := classifier.ood_reference) is not None:
            DRIFT_LIMIT.cells(tally, self.labels)[0] = drift_limit(calibration_size=len(reference))


class ModelMetrics(CommonMetrics):
    def __init__(
        self,
        tally: Tally,
        classifier: Classifier,
        *,
        certificate: Certificate | None,
        sources: Sequence[str],
    ) -> None:
        super().__init__(tally, classifier)
        info, labels = classifier.info, self.labels
        self.batch = Histogram(BATCH, tally, {"model": info.name})
        self.answers = {
            source: AnswerMetrics(tally, classifier, each)
            for source, each in labels_by_source(labels, sources).items()
        }
        ACCEPT_RATE.cells(tally, labels)[0] = certificate.accept_rate if certificate else 0
        if certificate:
            RISK.cells(tally, labels)[0] = certificate.risk
        calibrated = sum(info.class_counts.values())
        for name, count in info.class_counts.items():
            CLASS_SHARE.cells(tally, labels | {"class": name})[0] = count / calibrated


class AnswerMetrics:
    """The series of one model version and one source."""

    def __init__(self, tally: Tally, classifier: Classifier, labels: dict[str, str]) -> None:
        def by(family: Family, label: str, values: Iterable[str]) -> dict[str, Cells]:
            return {value: family.cells(tally, labels | {label: value}) for value in values}

        self._actions = by(DECISIONS, "action", get_args(Action))
        self._reasons = by(DECISION_REASONS, "reason", REASONS)
        self._guesses = by(PREDICTIONS, "class", classifier.info.classes)
        self._class_doubt = by(CLASS_DOUBT, "class", classifier.info.classes)
        self._p_value = Histogram(P_VALUE, tally, labels)
        self._aleatoric = Histogram(ALEATORIC, tally, labels)
        self._epistemic = Histogram(EPISTEMIC, tally, labels)

    def record(self, answer: AnswerDict) -> None:
        decision = answer["decision"]
        self._actions[decision["action"]][0] += 1
        for reason in decision["reasons"]:
            self._reasons[reason][0] += 1
        self._guesses[answer["best_guess"]][0] += 1
        if ood := answer["ood"]:
            self._p_value.observe(ood["p_value"])
        if uncertainty := answer["uncertainty"]:
            self._aleatoric.observe(uncertainty["aleatoric"])
            self._epistemic.observe(uncertainty["epistemic"])
            if per_class := uncertainty["per_class"]:
                for name, cells in self._class_doubt.items():
                    cells[0] += per_class[name]["c"]


def labels_by_source(
    labels: dict[str, str], sources: Sequence[str]
) -> dict[str | None, dict[str, str]]:
    """None stands for a request that names no source."""
    unnamed = {"source": UNNAMED_SOURCE} if sources else {}
    return {None: labels | unnamed, **{name: labels | {"source": name} for name in sources}}


def _request_errors(kind: type[DemurError] = DemurError) -> Iterator[type[DemurError]]:
    if kind not in (DatasetError, ModelError, BundleError, DeviceError):
        yield kind
    for subclass in kind.__subclasses__():
        yield from _request_errors(subclass)
