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
from demur.inference.terms import Terms
from demur.policy.drift import ONE_LOOK, class_limits, class_shares
from demur.schema.arrays import Bools, Floats, Pixels
from demur.schema.certificates import Certificate, TriageCertificate
from demur.schema.errors import BundleError, InferenceError, RiskError, UsageError
from demur.schema.manifest import BY_LABEL, Certified
from demur.schema.model_info import ModelInfo
from demur.scores import METHODS
from demur.scores.combine import Scores, tuned_scores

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
        self.policy = policy = manifest.policy
        if policy.sites and len(calibration.in_force("triage")) == 1:
            logger.warning(
                "%s has one triage for all its sites together. To certify it for each, run "
                "demur calibrate.",
                name,
            )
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
            certificates=[*map(Certificate.of, calibration.certified("label"))],
            class_counts=calibration.class_mix(manifest.classes),
            runtime=choice.runtime,
            device=opened.device,
            precision=chosen,
            triage=_triage(calibration.in_force("triage")),
            strata=policy.strata,
            stratum_names=list(policy.stratum_names),
            series=policy.series,
            series_certificates=[*map(Certificate.of, calibration.certified("label", series=True))],
            series_triage=_triage(calibration.in_force("triage", series=True)),
            grades=list(policy.grades),
            within=policy.within,
        )
        self._terms: dict[object, Terms] = {}
        self._writer = AnswerWriter(
            name,
            self.info.version,
            manifest.classes,
            policy,
            self.critical,
            self.graph,
            self.ood_reference,
        )

    def read(self, image: ImageSource, *, channels: Channels | None, frame: int | None) -> Pixels:
        return read_pixels(image, self.info.preprocessing, channels=channels, frame=frame)

    def terms(
        self,
        risk: float | None = None,
        site: str | None = None,
        *,
        series: bool = False,
        usual_risk: float | None = None,
    ) -> Terms:
        """Choose a request's claims. This is the only place that does.

        A `risk` that is named must be certified. Without one, `usual_risk` or else the model's own
        applies, and if that is not certified every image is referred.
        """
        name, policy, calibration = self.info.name, self.policy, self.graph.calibration
        if series and not policy.series:
            raise UsageError(
                f"{name} is not certified for series. Run demur calibrate with --series N."
            )
        if site is not None and site not in policy.sites:
            known = (
                f"It has: {', '.join(policy.sites)}." if policy.sites else "Leave the source out."
            )
            raise UsageError(f"{name} has no stratum named {site[:50]!r}. {known}")
        if risk is not None and not 0 < risk < 1:
            raise UsageError(f"risk must be between 0 and 1, got {risk}. For 5%, pass 0.05.")
        labels = calibration.in_force("label", risk or usual_risk or policy.risk, series=series)
        if risk and not labels:
            risks = (
                f"{each[None].risk:g}" for each in calibration.certified("label", series=series)
            )
            raise RiskError(
                f"{name} has no certificate{' for series' * series} at or below a risk of "
                f"{risk:g}. Certified risks: {', '.join(risks) or 'none'}."
            )
        if (key := (labels[None].risk if labels else None, site, series)) not in self._terms:
            classes = self.info.classes
            strata = classes if policy.strata == BY_LABEL else [site] * len(classes)
            triage = calibration.in_force("triage", series=series)
            self._terms[key] = Terms(labels, triage, site, strata)
        return self._terms[key]

    def series(
        self, risk: float | None = None, site: str | None = None, *, usual_risk: float | None = None
    ) -> SeriesState:
        terms = self.terms(risk, site, series=True, usual_risk=usual_risk)
        frame_terms = self.terms(site=site, usual_risk=risk or usual_risk)
        return SeriesState(self.policy, self.info.classes, terms, frame_terms)

    def class_mix(
        self, *, site: str | None = None, chance: float = ONE_LOOK
    ) -> dict[str, tuple[float, float, float]]:
        """Each class's share of the best guesses in calibration, and the limits of drift."""
        table, classes, own = self._calibration_scores, self.info.classes, self._rows_of(site)
        found = table.evidence.guess[own], 1 / table.weights[own], len(classes)
        limits = class_limits(*found, group_size=self.graph.calibration.group_size, chance=chance)
        shares = class_shares(*found).tolist()
        return {name: (shares[place], *limits[place]) for place, name in enumerate(classes)}

    def _familiar(self, site: str | None) -> tuple[Floats, float]:
        scores = self._calibration_scores.evidence.ood
        assert scores is not None
        return scores[self._rows_of(site)], self.graph.calibration.group_size

    def _rows_of(self, site: str | None) -> Bools | slice:
        """A site that is always the odd one out is certified as it is, and has not drifted."""
        sites = self._calibration_scores.sites
        return sites == site if sites is not None and site in sites else slice(None)

    def answer(
        self, images: Sequence[Pixels], queries: Sequence[Query]
    ) -> list[AnswerDict | InferenceError]:
        try:
            scores = self.scores(np.asarray(images))
        except InferenceError as error:
            if len(queries) == 1:
                logger.error("Inference failed in model %r", self.info.name, exc_info=error)
                return [error]
            return [self.answer(images[i : i + 1], [query])[0] for i, query in enumerate(queries)]
        return [*self._writer.write(scores, queries)]

    def scores(self, pixels: Pixels) -> Scores:
        return tuned_scores(self.scorer.score(pixels), self.graph.tuning, self.critical)


def _triage(claims: Certified) -> TriageCertificate | None:
    return TriageCertificate.of(claims) if claims else None
