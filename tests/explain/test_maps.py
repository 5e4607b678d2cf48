"""The maps point at what moves the model, wherever the picture is turned or cut."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import demur
from benchmarks.explain import inside, measure, pasted_cases, shuffled
from demur.bundle.locate import sample_images
from demur.bundle.store import write_bundle
from demur.schema.manifest import Preprocessing, Scaling
from support import tiny
from support.bundles import oblong, variant

FIXTURES = Path(__file__).parents[1] / "fixtures"
CORNERS = [(x, y, x + 0.3, y + 0.3) for x in (0.05, 0.65) for y in (0.05, 0.65)]


@pytest.fixture(scope="module")
def model(tiny_bundle):
    return demur.load(tiny_bundle)


def spotted(spots, size=(96, 96), ground=(113, 113, 113)):
    """`spots` has a box, in shares of the sides, for each colour."""
    picture = Image.new("RGB", size, ground)
    for colour, box in spots.items():
        picture.paste(colour, [round(share * size[at % 2]) for at, share in enumerate(box)])
    return picture


def peak(found, name="evidence"):
    """Across and down, as shares of the upright picture's sides."""
    values, (left, top, right, bottom) = np.array(getattr(found.maps, name)), found.box
    down, across = (np.argwhere(values == values.max()).mean(axis=0) + 0.5) / values.shape
    return left + across * (right - left), top + down * (bottom - top)


def holds(box, point):
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


def test_the_evidence_follows_the_class_and_random_weights_lose_it(tiny_bundle, model):
    """All three spots stand out alike, so only the model can tell which one counts."""
    colours = (250, 45, 45), (45, 250, 45), (45, 45, 250)
    places = [[CORNERS[(at + turn) % 4] for at in range(3)] for turn in range(4)]

    def figures(model):
        found = []
        for at, name in enumerate(tiny.CLASSES):
            cases = [(spotted(dict(zip(colours, p, strict=True))), inside([p[at]])) for p in places]
            found.append(measure(model, cases, "evidence", class_name=name))
        return np.mean([[each["auroc"][0], each["peak"][0]] for each in found], axis=0)

    assert (figures(model) > 0.9).all()
    at_random = [figures(shuffled(demur.load(tiny_bundle), seed=seed)) for seed in range(8)]
    assert (np.mean(at_random, axis=0) < (0.75, 0.45)).all()


def test_a_photograph_on_a_cell_is_found(real_data):
    cases = [*pasted_cases(real_data / "blood/test", real_data / "photos/test", 30)]
    assert measure(demur.load("blood"), cases, "unfamiliar")["peak"][0] >= 0.7


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("reading", "box"),
    [
        (tiny.PREPROCESSING, (0, 0, 1, 1)),
        (Preprocessing(size=16, fit="crop"), (0.25, 0, 0.75, 1)),
        (
            Preprocessing(
                size=16, fit="crop", scaling=Scaling(height=20, width=20, interpolation="bilinear")
            ),
            (0.3, 0.1, 0.7, 0.9),
        ),
    ],
    ids=["resize", "crop", "resize then crop"],
)
def test_maps_line_up_with_the_upright_picture(loaded, reading, box, orientation):
    spot = (0.55, 0.1, 0.7, 0.4)
    # The spot is as light as the ground, so only the map can make the overlay lighter there.
    upright, exif = spotted({(255, 78, 78): spot}, (400, 200), (90, 160, 90)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    back = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}.get(orientation)
    stored = upright if back is None else upright.transpose(back)
    stored.save(file := io.BytesIO(), "JPEG", exif=exif, quality=95)
    found = loaded(reading).explain(file.getvalue(), class_name="red", overlays=True)
    assert found.box == pytest.approx(box)
    assert holds(spot, peak(found))
    assert holds(spot, peak(found, "unfamiliar"))

    drawn = np.array(Image.open(io.BytesIO(found.overlays.evidence)), int)[:224]
    coloured = np.flatnonzero(np.ptp(drawn, axis=2).any(axis=0)) / 448
    assert (coloured[0], coloured[-1]) == pytest.approx(box[::2], abs=0.01)
    light = drawn.sum(axis=2) * (np.ptp(drawn, axis=2) > 0)
    assert holds(spot, (np.argwhere(light == light.max()).mean(axis=0) / light.shape)[::-1])


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    models = {}

    def load(reading):
        if reading not in models:
            folder = tmp_path_factory.mktemp("explain") / "model"
            write_bundle(variant(preprocessing=reading), folder)
            models[reading] = demur.load(folder)
        return models[reading]

    return load


def test_an_oblong_input_lines_up(tmp_path):
    write_bundle(oblong(), tmp_path / "wide")
    spot = (0.1, 0.55, 0.4, 0.75)
    found = demur.load(tmp_path / "wide").explain(spotted({(255, 0, 0): spot}), class_name="red")
    assert found.box == (0, 0.25, 1, 0.75)
    assert holds(spot, peak(found))


def test_the_answer_is_that_of_predict_and_an_even_picture_has_flat_maps(model):
    image = tiny.encode(tiny.AMBIGUOUS)
    found = model.explain(image, risk=0.1)
    assert found.answer == model.predict(image, risk=0.1).model_copy(update={"id": found.answer.id})
    assert (found.evidence_for, found.overlays) == (found.answer.best_guess, None)
    assert np.abs([found.maps.evidence, found.maps.unfamiliar]).max() < 1e-3


@pytest.mark.parametrize("name", [FIXTURES / "bundle-v1", FIXTURES / "bundle-v2-strata"])
def test_an_old_bundle_is_explained(name):
    found = demur.load(name).explain(spotted({(0, 0, 255): CORNERS[1]}), class_name="blue")
    assert holds(CORNERS[1], peak(found))


def test_the_int8_graph_points_where_the_float32_one_does():
    image = next(file for file in sample_images() if file.stem == "sneaker")
    maps = [demur.load("fashion", precision=p).explain(image).maps for p in ("int8", "float32")]
    assert np.corrcoef([np.ravel(each.evidence) for each in maps])[0, 1] > 0.9


def test_a_model_without_an_ood_score_has_no_unfamiliar_map(tmp_path):
    write_bundle(variant(methods=["sync"]), tmp_path / "bare")
    found = demur.load(tmp_path / "bare").explain(tiny.encode(tiny.RED), overlays=True)
    assert (found.maps.unfamiliar, found.overlays.unfamiliar) == (None, None)


def test_an_unknown_class_and_an_upscaler_are_refused_by_name(model):
    with pytest.raises(demur.UsageError, match=r"no class named 'Red'\. Did you mean 'red'"):
        model.explain(b"", class_name="Red")
    with pytest.raises(demur.UsageError, match="Call upscale"):
        demur.load(FIXTURES / "upscaler-v1").explain(b"")
