from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from demur.bundle.store import read_bundle
from demur.inference.classifier import Classifier
from demur.loading.model import Model
from demur.reporting.bundle_tables import null_fields, preprocessing_note
from demur.reporting.card import model_card
from demur.schema.manifest import Policy, Preprocessing
from support import tiny
from support.bundles import certificates, variant


def test_the_stored_card_states_the_claim_with_its_counts(tiny_bundle):
    bundle = read_bundle(tiny_bundle)
    card = bundle.files["card.md"].decode()
    assert card == model_card(bundle)
    assert "at most 5% are misclassified" in card
    assert "critical images (blue), at most 10%" in card
    assert "assumed to be independent" in card
    assert "| blue (critical) | 300 | 33.3% |" in card
    assert f"version {bundle.version('float32')}" in card
    for each in certificates(bundle.manifest.graphs["float32"].calibration):
        assert f"| {each.accepted} of 900 | {each.accept_rate:.1%} | {each.errors} |" in card


def test_an_uncertified_card_claims_nothing():
    card = model_card(variant(calibration=30, policy=Policy()))
    assert "With 95% confidence" not in card
    assert "1% is not certified. Too few images: there are 28, and 1% needs 299" in card


def test_each_graph_has_its_own_section_and_the_served_one_comes_first():
    card = model_card(variant(graphs=dict.fromkeys(["float32", "int8"], tiny.make_graph())))
    assert card.index("## The int8 graph") < card.index("## The float32 graph")


def test_provenance_is_shown_and_only_about_is_markdown():
    provenance = {
        "about": "Data from [here](https://example.org).",
        "training": {"epochs": 20, "methods": ["gem", "sync"]},
        "splits": {"train": 10248},
        "outliers": "synthetic",
        "notes": ["Left out *odd*."],
    }
    card = model_card(variant(provenance=provenance))
    for text in (provenance["about"], "| methods | gem, sync |", "| train | 10,248 |"):
        assert text in card
    assert "Outliers: synthetic" in card
    assert r"- Left out \*odd\*." in card


def test_class_names_stay_text():
    classes = ("<img src=x>|`a`", "[b](c) &amp; **d**", "_e_ f_g")
    tune = replace(tiny.labelled(300, seed=1), classes=classes)
    policy = Policy(risk=0.1, critical=classes[:1], critical_risk=0.2)
    card = model_card(variant(classes=classes, policy=policy, tune=tune))
    html = MarkdownIt().enable("table").render(card)
    assert "<img" not in html
    for cell in ("&lt;img src=x&gt;|`a` (critical)", "[b](c) &amp;amp; **d**", "_e_ f_g"):
        assert f"<td>{cell}</td>" in html


@pytest.mark.parametrize("methods", [tiny.METHODS, ["gem"], ["sync"], ["dropout"], ["marvel"]])
@pytest.mark.parametrize("policy", [tiny.POLICY, Policy()], ids=["critical", "plain"])
def test_the_fields_said_to_be_null_are_those_that_are(methods, policy):
    bundle = variant(methods=methods, policy=policy, calibration=9)
    classifier = Classifier(bundle, name="m")
    answer = Model(classifier).predict(tiny.RED, channels="rgb").model_dump()
    fields = dict(answer)
    for outer in ("uncertainty", "selection"):
        fields |= {f"{outer}.{name}": value for name, value in (answer[outer] or {}).items()}
    nulls = {name for name, value in fields.items() if value is None}
    for_this_image = {"label", "guarantee", "selection.threshold", "review_case"}
    assert set(null_fields(bundle.manifest, classifier.graph.tuning)) == nulls - for_this_image


def test_each_claim_names_the_unit_that_was_counted(series_bundle):
    claims = model_card(read_bundle(series_bundle)).partition("It does not cover")[0]
    for units in ("series", "groups"):
        assert f"among {units} drawn like it" in claims
        assert f"of {units} that are not critical" in claims
    assert "critical images" not in claims


def test_only_a_square_input_is_said_to_be_cut_to_a_square():
    assert "central square" in preprocessing_note(Preprocessing(size=56, fit="crop"))
    wide = preprocessing_note(Preprocessing(size=56, width=84, fit="crop"))
    assert "largest central part of the input's shape and scaled to 56x84" in wide
