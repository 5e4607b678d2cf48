"""Records errors, timings and answers. Only the event loop's thread may use these classes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, get_args

from demur.inference.classifier import Classifier
from demur.inference.task import AnswerDict, Task
from demur.inference.terms import Terms
from demur.policy.decision import REASONS
from demur.policy.drift import ALERT
from demur.schema.answer import Action, Call, SeriesAction
from demur.schema.errors import BundleError, DatasetError, DemurError, DeviceError, ModelError
from demur.schema.model_info import ModelInfo
from demur.server.metrics import families
from demur.server.metrics.instruments import Family, Histogram
from demur.server.metrics.store import Cells, MetricStore, Readings

STAGES = ("read", "decode", "queue", "inference")


class ServerMetrics:
    """Records into `store`, and reports its sum with `peers`, the other workers' stores."""

    def __init__(self, store: MetricStore, peers: Iterable[MetricStore]) -> None:
        self.store = store
        self._peers = [*peers]
        self.failing = families.FAILING.cells(store, {})
        self.failing[0] = 0
        for kind in request_errors():
            self._errors(kind)

    def count_start(self) -> None:
        families.WORKERS.cells(self.store, {})[0] = 1
        families.STARTS.cells(self.store, {})[0] += 1

    def count_error(self, error: DemurError) -> None:
        self._errors(type(error))[0] += 1

    def is_a_peer_failing(self) -> bool:
        return any(peer.gauge(families.FAILING.name) > 0 for peer in self._peers)

    async def exposition(self, *more: Readings) -> bytes:
        stores = self.store, *self._peers
        return await families.exposition(chain((store.read() for store in stores), more))

    def _errors(self, kind: type[DemurError]) -> Cells:
        return families.ERRORS.cells(self.store, {"code": kind.code, "status": str(kind.status)})


class ModelMetrics:
    """The series that a model has whatever its task."""

    def __init__(self, store: MetricStore, task: Task, sources: Sequence[str]) -> None:
        info = task.info
        model = {"model": info.name}
        self.labels = model | {"version": info.version}
        # None stands for a request that names no source.
        self.labels_by_source: dict[str | None, dict[str, str]] = {
            None: self.labels | ({"source": "unnamed"} if sources else {}),
            **{name: self.labels | {"source": name} for name in sources},
        }
        self.request = Histogram(families.REQUEST, store, model)
        self.stages = [Histogram(families.STAGE, store, model | {"stage": s}) for s in STAGES]
        placement = {"runtime": info.runtime, "device": info.device, "precision": info.precision}
        families.INFO.cells(store, self.labels | placement)[0] = 1
        if task.ood_reference is not None:
            families.DRIFT_LIMIT.cells(store, self.labels)[0] = task.drift_limit(chance=ALERT)


class ClassifierMetrics(ModelMetrics):
    def __init__(
        self, store: MetricStore, task: Classifier, sources: Sequence[str], terms: Terms
    ) -> None:
        super().__init__(store, task, sources)
        info, labels, used = task.info, self.labels, terms.certificate
        self.batch = Histogram(families.BATCH, store, {"model": info.name})
        by_source = self.labels_by_source.items()
        self.answers = {name: AnswerMetrics(store, info, each) for name, each in by_source}
        families.ACCEPT_RATE.cells(store, labels)[0] = used.expected_accept_rate if used else 0
        if used:
            families.RISK.cells(store, labels)[0] = used.risk
        if info.grades:
            families.WITHIN.cells(store, labels)[0] = info.within
        self._show_bounds(store, terms, "")
        self._sites = sites = task.policy.sites
        for name in info.stratum_names:
            own = used.strata.get(name) if used and used.strata else None
            rate = own.expected_accept_rate if own else 0
            where = self.labels_by_source[name] if sites else labels
            families.STRATUM_RATE.cells(store, where | {"stratum": name})[0] = rate
            if sites and task.ood_reference is not None:
                limit = task.drift_limit(site=name, chance=ALERT)
                families.DRIFT_LIMIT.cells(store, where)[0] = limit
        for site in (None, *sites):
            for name, (_, low, high) in task.class_mix(site=site, chance=ALERT).items():
                where = (self.labels_by_source[site] if site else labels) | {"class": name}
                families.CLASS_LOW.cells(store, where)[0] = low
                families.CLASS_HIGH.cells(store, where)[0] = high
        calibrated = sum(info.class_counts.values())
        for name, count in info.class_counts.items():
            families.CLASS_SHARE.cells(store, labels | {"class": name})[0] = count / calibrated

    def add_series(self, store: MetricStore, terms: Terms) -> None:
        by_source, used = self.labels_by_source.items(), terms.certificate
        self.series = {
            name: SeriesMetrics(store, each, bool(terms.triage)) for name, each in by_source
        }
        families.SERIES_RATE.cells(store, self.labels)[0] = used.accept_rate if used else 0
        for name in self._sites:
            own = used.strata.get(name) if used and used.strata else None
            families.SERIES_RATE.cells(store, self.labels_by_source[name])[0] = (
                own.accept_rate if own else 0
            )
        self._show_bounds(store, terms, "series_")

    def _show_bounds(self, store: MetricStore, terms: Terms, prefix: str) -> None:
        for claims in filter(None, (terms.labels, terms.triage)):
            for name, bound in claims[None].bounds.items():
                families.BOUND.cells(store, self.labels | {"bound": prefix + name})[0] = bound.level


class SeriesMetrics:
    """The verdicts on series of frames, for one model version and one source."""

    def __init__(self, store: MetricStore, labels: dict[str, str], has_triage: bool) -> None:
        self._calls = {
            call: families.SERIES_TRIAGE.cells(store, labels | {"call": call})
            for call in get_args(Call)
            if has_triage
        }
        self._frames = families.SERIES_FRAMES.cells(store, labels)
        self._actions = {
            action: families.SERIES.cells(store, labels | {"action": action})
            for action in get_args(SeriesAction)
        }

    def record(self, verdict: dict[str, Any]) -> None:
        action = verdict["decision"]["action"]
        self._actions[action][0] += 1
        if action != "more":  # Those frames will be sent again.
            self._frames[0] += verdict["frames"]
        if (triage := verdict["triage"]) and triage["final"]:
            self._calls[triage["call"]][0] += 1


class AnswerMetrics:
    """The series of one model version and one source."""

    def __init__(self, store: MetricStore, info: ModelInfo, labels: dict[str, str]) -> None:
        def by(family: Family, label: str, values: Iterable[str]) -> dict[str, Cells]:
            return {value: family.cells(store, labels | {label: value}) for value in values}

        self._actions = by(families.DECISIONS, "action", get_args(Action))
        self._reasons = by(families.DECISION_REASONS, "reason", REASONS)
        self._guesses = by(families.PREDICTIONS, "class", info.classes)
        self._class_doubt = by(families.CLASS_DOUBT, "class", info.classes)
        self._calls = by(families.TRIAGE, "call", get_args(Call) if info.triage else ())
        self._p_value = Histogram(families.P_VALUE, store, labels)
        self._aleatoric = Histogram(families.ALEATORIC, store, labels)
        self._epistemic = Histogram(families.EPISTEMIC, store, labels)

    def record(self, answer: AnswerDict) -> None:
        decision = answer["decision"]
        self._actions[decision["action"]][0] += 1
        for reason in decision["reasons"]:
            self._reasons[reason][0] += 1
        self._guesses[answer["best_guess"]][0] += 1
        if triage := answer["triage"]:
            self._calls[triage["call"]][0] += 1
        if ood := answer["ood"]:
            self._p_value.observe(ood["p_value"])
        if uncertainty := answer["uncertainty"]:
            self._aleatoric.observe(uncertainty["aleatoric"])
            self._epistemic.observe(uncertainty["epistemic"])
            if per_class := uncertainty["per_class"]:
                for name, cells in self._class_doubt.items():
                    cells[0] += per_class[name]["c"]


def request_errors(kind: type[DemurError] = DemurError) -> Iterator[type[DemurError]]:
    if kind not in (DatasetError, ModelError, BundleError, DeviceError):
        yield kind
    for subclass in kind.__subclasses__():
        yield from request_errors(subclass)
