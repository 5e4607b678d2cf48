"""Each reason is a sentence whose numbers are the ones that were compared."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import demur
from demur.inference.why import SENTENCES, sentence, told_apart
from demur.policy.decision import REASONS
from demur.schema.manifest import Gates
from demur.scores.combine import Evidence
from support import tiny


def numbers(text):
    return [float(each) for each in re.findall(r"-?\d+\.\d+", text)]


@pytest.mark.parametrize("image", [tiny.RED, tiny.AMBIGUOUS, tiny.FOREIGN, tiny.DARK])
def test_an_answer_has_a_sentence_for_each_reason(tiny_bundle, image):
    answer = demur.load(tiny_bundle).predict(image, channels="rgb")
    why = dict(zip(answer.decision.reasons, answer.why, strict=True))
    for reason, part in (("low_confidence", answer.selection), ("out_of_distribution", answer.ood)):
        if reason in why:
            assert numbers(why[reason]) == pytest.approx([part.score, part.threshold], rel=0.05)


@pytest.mark.parametrize(
    ("reason", "ood", "words", "compared"),
    [
        ("poor_quality", 9.0, "blurred", [0.8, 0.5]),
        ("out_of_distribution", 9.0, "novelty check", [9, 4]),
        ("out_of_distribution", 4.0, "picture check", [0.8, 0.5]),
        ("low_confidence", 9.0, "selection score", [0.44, 0.69]),
        ("critical_class_doubt", 9.0, "critical", [0.03, 0.002]),
        ("uncertified", 9.0, "No certificate", []),
    ],
)
def test_each_reason_gives_its_own_score_and_limit(reason, ood, words, compared):
    evidence = Evidence(*(np.array([0, each]) for each in (0, 0.44, ood, 0.8, False, 0.03)))
    said = sentence(reason, evidence, 1, Gates(ood=4, quality=0.5, critical=0.002), 0.69)
    assert words in said
    assert numbers(said) == compared


@given(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6))
def test_rounding_never_hides_which_number_is_larger(score, limit):
    assume(score - limit > 1e-15)
    shown = [float(each) for each in told_apart(score, limit)]
    assert shown[0] > shown[1]


def test_the_manual_has_every_reason_in_the_same_words():
    manual = (Path(__file__).parents[2] / "docs/answer.md").read_text()
    assert all(f"`{reason}`" in manual for reason in REASONS)
    assert all(each.format(score="S", limit="L") in manual for each in SENTENCES.values())
