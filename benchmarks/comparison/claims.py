"""The rows of the table: who is set against whom, on which task, and by which measure."""

from typing import NamedTuple

from benchmarks.comparison import measures as m


class Contender(NamedTuple):
    title: str
    network: str
    score: str = "top probability"
    probabilities: str = "probabilities"


class Claim(NamedTuple):
    ours: Contender
    rival: Contender
    measure: m.Measure
    task: str


def _on(tasks: str, ours: Contender, measure: m.Measure, *rivals: Contender) -> list[Claim]:
    return [Claim(ours, rival, measure, task) for rival in rivals for task in tasks.split()]


def _c_k(title: str, network: str, tasks: str) -> list[Claim]:
    information = Contender("Mutual information", network, "mi")
    return _on(tasks, Contender(title, network, "c_max"), m.MISSES_KEPT, information)


_C_K = Contender("C_k", "default", "c_max")
_CRITICAL = Contender("Critical probability", "default", "critical_probability")
_CUPID = Contender("CUPID, epistemic", "default", "cupid.epistemic")
_POOLED = Contender("CUPID with `cut=pooled`", "cupid-pooled", "cupid.epistemic")
_DISTURBED = _POOLED._replace(title="The same, by its disturbed guess", probabilities="perturbed")
_TOP = Contender("Top probability", "default")
_PLAIN = Contender("Plain softmax", "plain")
_DEFAULT = Contender("Default network", "default", "ood")
_MARVEL = Contender("MARVEL", "marvel", "ood")
_EXPOSURE = Contender("Outlier exposure", "outlier_exposure", "ood")
_EQUAL = Contender("Plain, with equal priors", "plain", probabilities="equal priors")
_NO_MARGIN = Contender("The same, without MARVEL's margin", "no-margin")
_SYNC = Contender("SYNC", "sync", "sync.selection")
_SELECTIVE = (
    Contender("SelectiveNet", "selectivenet", "selectivenet.selection"),
    Contender("Deep Gamblers", "gamblers", "gamblers.selection"),
)
# One network serves as both, since the density changes only the evidence.
_EVIDENTIAL = Contender("Plain evidential", "evidential", "gem.evidence")
_DENSITY = Contender("Density-aware evidential", "evidential", "ood")
_CORE, _MIX = Contender("GEM-CORE", "gem-core", "ood"), Contender("GEM-MIX", "gem-mix", "ood")
_FI = Contender("GEM-FI", "gem", "ood")

CLAIMS = [
    *_c_k("C_k", "default", "skin solar"),
    *_c_k("C_k from MC dropout", "mc_dropout", "skin"),
    *_c_k("C_k from an ensemble", "ensemble", "solar"),
    *_on("skin solar", _C_K, m.FINDS_MISSES, _CRITICAL),
    *_on("skin", _CUPID, m.FINDS_ERRORS, Contender("MC dropout", "mc_dropout", "mi"), _TOP),
    *_on("skin", Contender("CUPID, aleatoric", "default", "cupid.aleatoric"), m.FINDS_ERRORS, _TOP),
    *_on("skin", _POOLED, m.FINDS_ERRORS, _DISTURBED),
    *_on("skin-5", _MARVEL, m.RARE_RECALL, _EXPOSURE, _EQUAL),
    *_on("skin-5", _MARVEL, m.ACCURACY, _EXPOSURE),
    *_on(
        "skin-5",
        _MARVEL,
        m.FOREIGN_PASSED,
        _EXPOSURE,
        Contender("Energy", "plain", "energy.energy"),
    ),
    *_on("skin-5", _MARVEL, m.FOREIGN_PASSED, _DEFAULT),
    *_on("skin-5", _MARVEL, m.FINDS_NEW, _EXPOSURE),
    *_on("skin", _SYNC, m.ERRORS_AT_HALF, *_SELECTIVE),
    *_on("skin signs", _SYNC, m.ERRORS_KEPT, *_SELECTIVE, _PLAIN),
    *_on("skin-5 blood-6", _FI, m.BRIER, _EVIDENTIAL),
    *_on("skin-5 blood-6", _FI, m.FINDS_FOREIGN, _EVIDENTIAL, _DENSITY),
    *(
        Claim(ours, rival, measure, "skin-5")
        for ours, rival in ((_CORE, _DENSITY), (_MIX, _CORE), (_FI, _MIX))
        for measure in (m.BRIER, m.FINDS_FOREIGN)
    ),
    *_on("skin-5 blood-6", _FI, m.FINDS_NEW, _DEFAULT),
    *_on("signs blood-tail", _DEFAULT, m.RARE_RECALL, _NO_MARGIN),
    *_on("signs blood-tail", _DEFAULT, m.ACCURACY, _NO_MARGIN),
    *_on("skin", _DEFAULT, m.ACCURACY, _PLAIN),
    *_on("skin-5 blood-6", _DEFAULT, m.FOREIGN_PASSED, _PLAIN),
]
