"""Whether the scores in a model's Answers mean what they say."""

from collections.abc import Callable, Sequence

import numpy as np

from demur.schema.answer import Answer
from demur.scores.ranking import auroc

_LEAST_SURE = 0.05


def check_scores(
    known: Sequence[Answer],
    labels: Sequence[str],
    *,
    foreign: Sequence[Sequence[Answer]],
    critical: Sequence[str] = (),
) -> dict[str, float | None]:
    """Each figure by its title. `foreign` holds the Answers for each set of foreign images."""

    def each(read: Callable[[Answer], object], answers: Sequence[Answer] = known) -> np.ndarray:
        return np.array([read(answer) for answer in answers])

    classes, truth = np.array(list(known[0].probabilities)), np.array(labels)
    guess = each(lambda answer: answer.best_guess)
    wrong, safe = guess != truth, ~np.isin(guess, critical)
    c = each(lambda answer: [part.c for part in answer.uncertainty.per_class.values()])
    reliable = each(lambda a: [part.reliable for part in a.uncertainty.per_class.values()])
    epistemic = each(lambda answer: answer.uncertainty.epistemic)
    confidence, sync = each(lambda a: a.confidence), each(lambda a: a.selection.sync)
    rival = classes[np.where(classes == guess[:, None], -1, c).argmax(axis=1)]
    unsure = confidence.argsort()[: round(_LEAST_SURE * len(known))]

    def finds(score: np.ndarray, events: np.ndarray = wrong) -> float:
        return auroc(negatives=score[~events], positives=score[events])

    critical_auroc = None
    if critical:
        c_max = each(lambda answer: answer.uncertainty.critical.c_max)
        critical_auroc = finds(c_max[safe], np.isin(truth, critical)[safe])
    figures = {
        "Errors": wrong.sum(),
        "Among them, the largest C_k beside the guess names the truth": (rival == truth)[
            wrong
        ].mean(),
        "Largest C_k `reliable`, on the least sure 5%": reliable[
            unsure, c[unsure].argmax(1)
        ].mean(),
        "Median of the sum of C_k over `epistemic`": np.median(
            c.sum(1) / np.maximum(epistemic, 1e-300)
        ),
        "AUROC, `c_max` for critical images with a safe guess": critical_auroc,
        "AUROC, `epistemic` for the hardest foreign set": min(
            auroc(negatives=epistemic, positives=each(lambda a: a.uncertainty.epistemic, answers))
            for answers in foreign
        ),
        "AUROC for errors, `confidence`": finds(-confidence),
        "AUROC for errors, `selection.sync`": finds(-sync),
        "AUROC for errors, CUPID's `epistemic`": finds(
            each(lambda a: a.methods["cupid"]["epistemic"])
        ),
        "AUROC for errors, CUPID's `aleatoric`": finds(
            each(lambda a: a.methods["cupid"]["aleatoric"])
        ),
        "CUPID's mean `deviation`, of 0.5": each(lambda a: a.methods["cupid"]["deviation"]).mean(),
        "Lowest class median of `selection.sync`": min(
            np.median(sync[truth == k]) for k in classes
        ),
    }
    return {name: None if v is None else round(float(v), 3) for name, v in figures.items()}
