"""A loaded classifier: decoded pixels to Answers, a batch at a time."""

import logging
from collections.abc import Sequence

import numpy as np

from demur.bundle.contents import Bundle
from demur.images import Channels, ImageSource, read_pixels
from demur.inference.answers import AnswerWriter
from demur.inference.graph_choice import AUTO, RuntimeChoice, open_graph
from demur.inference.scorer import Scorer
from demur.inference.series import SeriesState
from demur.inference.task import AnswerDict, Query, Task
from demur.policy.certificate import certificate_at
from demur.schema.arrays import Floats, Pixels
from demur.schema.errors import BundleError, InferenceError, RiskError, UsageError
from demur.schema.manifest import BY_LABEL, Certificate
from demur.schema.model_info import ModelInfo
from demur.scores import METHODS
from demur.scores.combine import combine

logger = logging.getLogger("demur")


class Classifier(Task):
    action, verb, batch_size = "predict", "classifies", 32
    bundle: Bundle
    info: ModelInfo

    def __init__(self, bundle: Bundle, *, name: str, choice: RuntimeChoice = AUTO) -> None:
        self.bundle, manifest = bundle, bundle.manifest
        if unknown := [method for method in manifest.methods if method not in METHODS]:
            raise BundleError(f"{name} uses methods that this demur lacks: {unknown}. Upgrade it.")
        chosen, opened = open_graph(bundle, choice)
        self.graph = manifest.graphs[chosen]
        self.scorer = Scorer(opened, manifest.methods)
        self.critical = manifest.policy.critical_mask(manifest.classes)
        self._calibration_scores = bundle.scores(chosen, "calibration")
        ood = self._calibration_scores.evidence.ood
        self.ood_reference = None if ood is None else np.sort(ood)
        calibration = self.graph.calibration
        policy = manifest.policy
        self.info = ModelInfo(
            name=name,
            version=bundle.version(chosen),
            task=manifest.task,
            classes=list(manifest.classes),
            critical=list(manifest.policy.critical),
            methods=list(manifest.methods),
            sources=self.graph.tuning.sources,
            preprocessing=manifest.preprocessing,
            risk=manifest.policy.risk,
            certificates=list(calibration.certificates),
            class_counts=calibration.class_mix(manifest.classes),
            runtime=choice.runtime,
            device=opened.device,
            precision=chosen,
            triage=calibration.triage,
            strata=policy.strata,
            stratum_names=list(policy.stratum_names),
            series=policy.series,
            series_certificates=list(calibration.series_certificates),
        )
        self._default = certificate_at(calibration.certificates, manifest.policy.risk)
        self._writer = AnswerWriter(
            name,
            self.info.version,
            manifest.classes,
            self.critical,
            self.graph,
            self.ood_reference,
            has_label_strata=policy.strata == BY_LABEL,
        )

    def read(self, image: ImageSource, *, channels: Channels | None, frame: int | None) -> Pixels:
        return read_pixels(image, self.info.preprocessing, channels=channels, frame=frame)

    def certificate(self, risk: float | None = None) -> Certificate | None:
        """None if no risk is named and the bundle's own is not certified."""
        return self._default if risk is None else self._at_risk(self.info.certificates, risk)

    def for_source(self, certificate: Certificate | None, source: str | None) -> Certificate | None:
        """The part of `certificate` for the stratum that a request names, if it has one."""
        if source is None:
            return certificate
        if source not in (known := self.bundle.manifest.policy.sources):
            raise UsageError(
                f"{self.info.name} has no stratum named {source[:50]!r}. "
                + (f"It has: {', '.join(known)}." if known else "Leave the source out.")
            )
        return certificate.strata.get(source) if certificate and certificate.strata else None

    def series(self, risk: float | None = None) -> SeriesState:
        """Start a series. If no risk is named and the bundle's own is not certified, it refers."""
        info = self.info
        if not info.series:
            raise UsageError(
                f"{info.name} is not certified for series. Run demur calibrate with --series N."
            )
        if risk is None:
            certificate = certificate_at(info.series_certificates, info.risk)
        else:
            certificate = self._at_risk(
                info.series_certificates, risk, what="certificate for series"
            )
        return SeriesState(
            classes=info.classes,
            cap=info.series,
            certificate=certificate,
            frame_certificate=certificate_at(info.certificates, risk or info.risk),
        )

    def _familiar(self, source: str | None) -> tuple[Floats, float]:
        table = self._calibration_scores
        assert table.evidence.ood is not None
        # A site that is always the odd one out is certified as it is, and has not drifted.
        own = [row for row, name in enumerate(table.sources or ()) if name == source]
        return table.evidence.ood[own or slice(None)], self.graph.calibration.group_size

    def _at_risk(
        self, certificates: Sequence[Certificate], risk: float, what: str = "certificate"
    ) -> Certificate:
        if not 0 < risk < 1:
            raise UsageError(f"risk must be between 0 and 1, got {risk}. For 5%, pass 0.05.")
        if certificate := certificate_at(certificates, risk):
            return certificate
        certified = ", ".join(f"{each.risk:g}" for each in certificates) or "none"
        raise RiskError(
            f"{self.info.name} has no {what} at or below a risk of {risk:g}. "
            f"Certified risks: {certified}."
        )

    def answer(
        self, images: Sequence[Pixels], queries: Sequence[Query]
    ) -> list[AnswerDict | InferenceError]:
        try:
            by_method = self.scorer.score(np.asarray(images))
        except InferenceError as error:
            if len(queries) == 1:
                logger.error("Inference failed in model %r", self.info.name, exc_info=error)
                return [error]
            return [self.answer(images[i : i + 1], [query])[0] for i, query in enumerate(queries)]
        tuning = self.graph.tuning
        scores = combine(
            by_method,
            sources=tuning.sources,
            temperature=tuning.temperature,
            critical=self.critical,
        )
        return [*self._writer.write(scores, queries)]
