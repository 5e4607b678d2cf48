import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import demur
from demur.bundle.store import read_bundle
from demur.inference.classifier import Classifier
from demur.inference.task import Query
from demur.loading.model import Model
from demur.schema.errors import InferenceError
from demur.schema.manifest import Policy
from support import tiny
from support.bundles import variant

SAMPLES = [tiny.RED, tiny.BLUE, tiny.AMBIGUOUS, tiny.FOREIGN, tiny.DARK]


@pytest.fixture(scope="module")
def model(tiny_bundle):
    return demur.load(tiny_bundle)


def content(answer):
    return answer.model_dump(exclude={"id"})


def test_the_export_list():
    assert set(demur.__all__) == {
        *("Answer", "Explanation", "Model", "Upscaled", "load"),
        *("Progress", "adapt", "calibrate", "evaluate", "wrap"),
        *("AsyncClient", "Client", "UnreachableError"),
        *("DemurError", "DatasetError", "ImageError", "ModelError"),
        *("OverloadedError", "RiskError", "UsageError"),
    }
    assert all(getattr(demur, name) for name in demur.__all__)


def test_importing_demur_turns_telemetry_off_and_loads_no_runtime():
    code = "import os, sys, demur; print(os.environ['ORT_DISABLE_TELEMETRY'], *sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True, env={}).split()
    assert output[0] == "1"
    assert not {"numpy", "onnxruntime", "torch"} & set(output)


@pytest.mark.parametrize(
    ("image", "label", "action", "reason"),
    [
        (tiny.RED, "red", "accept", None),
        (tiny.AMBIGUOUS, None, "refer", "low_confidence"),
        (tiny.FOREIGN, None, "refer", "out_of_distribution"),
        (tiny.DARK, None, "retake", "poor_quality"),
    ],
)
def test_only_an_accepted_answer_has_a_label(model, image, label, action, reason):
    answer = model.predict(image, channels="rgb")
    assert (answer.label, answer.decision.action) == (label, action)
    assert answer.decision.abstain == (label is None)
    assert reason in answer.decision.reasons if reason else not answer.decision.reasons


def test_the_fields_of_an_answer_agree(model):
    for answer in model.predict_many(tiny.draw(100, seed=9)[0], channels="rgb"):
        probabilities, doubt = answer.probabilities, answer.uncertainty
        assert tuple(probabilities) == tuple(doubt.per_class) == tiny.CLASSES
        assert sum(probabilities.values()) == pytest.approx(1)
        assert answer.confidence == probabilities[answer.best_guess] == max(probabilities.values())
        assert answer.prediction_set.labels[0] == answer.best_guess
        assert doubt.total == doubt.aleatoric + doubt.epistemic
        assert doubt.critical.c_max == doubt.per_class["blue"].c
        assert answer.ood.flag == (answer.ood.score > answer.ood.threshold)
        unsure = answer.selection.score < answer.selection.threshold
        assert unsure == ("low_confidence" in answer.decision.reasons)


def test_serving_the_calibration_images_reproduces_every_certificate(model):
    images, labels = tiny.draw(900, seed=2)
    assert len(model.info.certificates) > 1
    for certificate in model.info.certificates:
        answers = model.predict_many(images, channels="rgb", risk=certificate.risk)
        given = [
            (a.label, tiny.CLASSES[y]) for a, y in zip(answers, labels, strict=True) if a.label
        ]
        wrong = [truth for label, truth in given if label != truth]
        assert (len(given), len(wrong)) == (certificate.accepted, certificate.errors)
        assert wrong.count("blue") == certificate.critical_misses


def test_sets_cover_and_p_values_are_uniform_on_new_images(model):
    images, labels = tiny.draw(2000, seed=9)
    answers = model.predict_many(images, channels="rgb")
    sets = [answer.prediction_set.labels for answer in answers]
    covered = [tiny.CLASSES[y] in each for each, y in zip(sets, labels, strict=True)]
    assert np.mean(covered) == pytest.approx(answers[0].prediction_set.level, abs=0.025)
    quartiles = np.quantile([answer.ood.p_value for answer in answers], [0.25, 0.5, 0.75])
    assert quartiles == pytest.approx([0.25, 0.5, 0.75], abs=0.05)


@pytest.mark.parametrize(
    "changes",
    [{}, {"methods": ["gem"]}, {"methods": ["marvel"], "policy": Policy()}, {"calibration": 9}],
    ids=["every head", "gem", "marvel", "uncertified"],
)
def test_answer_dicts_match_the_schema_exactly(changes):
    classifier = Classifier(variant(**changes), name="m")
    for answer in classifier.answer(np.stack(SAMPLES), [Query("id", classifier.terms())] * 5):
        text = json.dumps(answer, allow_nan=False)
        parsed = demur.Answer.model_validate_json(text, strict=True, extra="forbid")
        assert json.dumps(parsed.model_dump()) == text


def test_every_kind_of_source_gives_the_same_answer(model, tmp_path):
    data = tiny.encode(tiny.RED)
    (tmp_path / "a.png").write_bytes(data)
    sources = [data, tmp_path / "a.png", str(tmp_path / "a.png"), Image.open(io.BytesIO(data))]
    expected = content(model.predict(tiny.RED[:, :, ::-1], channels="bgr"))
    assert [content(model.predict(source)) for source in sources] == [expected] * 4


def test_a_risk_takes_the_certificate_at_or_below_it(model):
    assert model.predict(tiny.RED, channels="rgb", risk=0.09).guarantee.risk == 0.05
    with pytest.raises(demur.RiskError, match=r"Certified risks: .*0\.05, 0\.1"):
        model.predict(tiny.RED, channels="rgb", risk=0.001)


@pytest.mark.parametrize("risk", [0, 5, -0.1, float("nan")])
def test_a_risk_must_be_a_share(model, risk):
    with pytest.raises(demur.UsageError, match=r"For 5%, pass 0\.05"):
        model.predict(tiny.RED, channels="rgb", risk=risk)


def test_a_model_without_a_certificate_refers_everything():
    model = Model(Classifier(variant(calibration=9), name="m"))
    for answer in model.predict_many(SAMPLES, channels="rgb"):
        assert (answer.label, answer.guarantee, answer.decision.action) == (None, None, "refer")
        assert "uncertified" in answer.decision.reasons


def test_nan_is_an_error_and_fails_alone():
    classifier = Classifier(tiny.make_bundle(nan_on_white=True, calibration=300), name="m")
    queries = [Query(name, classifier.terms(0.1)) for name in "abc"]
    first, poisoned, last = classifier.answer(np.stack([tiny.RED, tiny.POISON, tiny.BLUE]), queries)
    assert isinstance(poisoned, InferenceError)
    assert [(a["id"], a["label"]) for a in (first, last)] == [("a", "red"), ("c", "blue")]
    with pytest.raises(demur.ModelError, match="NaN"):
        Model(classifier).predict(tiny.POISON, channels="rgb")


def test_requests_in_one_batch_keep_their_own_risk(tiny_bundle):
    classifier = Classifier(read_bundle(tiny_bundle), name="m")
    certificates = [*classifier.info.certificates, None]
    terms = [classifier.terms(usual_risk=each.risk if each else 1e-9) for each in certificates]
    pixels = np.stack([tiny.RED] * len(certificates))
    answers = classifier.answer(pixels, [Query("id", each) for each in terms])
    thresholds = [answer["selection"]["threshold"] for answer in answers]
    assert thresholds == [each and each.threshold for each in certificates]
    assert [answer["label"] for answer in answers[-2:]] == ["red", None]


def test_threads_get_the_answers_that_one_thread_gets(model):
    files = [tiny.encode(image) for image in tiny.draw(200, seed=9)[0]]
    expected = [content(model.predict(file)) for file in files]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(model.predict, files))
    finally:
        sys.setswitchinterval(interval)
    assert [content(answer) for answer in answers] == expected
    assert len({answer.id for answer in answers}) == len(files)


@pytest.mark.parametrize(
    "one", [tiny.RED, "cell.jpg", tiny.encode(tiny.RED)], ids=["array", "path", "bytes"]
)
def test_one_image_is_not_taken_for_many(tiny_bundle, one):
    with pytest.raises(demur.UsageError, match="call predict"):
        demur.load(tiny_bundle).predict_many(one, channels="rgb")
