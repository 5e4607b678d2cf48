"""Cases whose files an earlier release took, and that a model is now refused."""

import io
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

from demur.datasets import read_dataset
from demur.images import read_pixels
from demur.review.lookups import read_image
from demur.review.pictures import preview
from demur.schema.errors import ImageError
from support import pictures, tiny

SCENE = pictures.picture(270, 320)[..., 0]
THERMAL = 30_000 + 4 * SCENE.astype(np.uint16)
PADDED = np.pad(2 * SCENE.astype(np.uint16), 20, constant_values=60_000)
STRIPED = SCENE[:100] // 2 + np.tile(np.uint8([0, 120]), 160)
WHITE = np.full_like(SCENE, 255)
NO_DETAIL = np.zeros((8, 8), np.uint16)

# Each file, and the picture that a person should see in it.
FILES = {
    "white ink": (pictures.encode(np.dstack([WHITE, SCENE])), SCENE),
    "faint ink": (pictures.encode(np.dstack([~WHITE, SCENE // 5])), ~SCENE),
    "thermal PNG": (pictures.png_16(THERMAL), SCENE),
    "thermal TIFF": (pictures.tifffile_of(THERMAL), SCENE),
    "thermal array": (pictures.npy(THERMAL[:100]), SCENE[:100]),
    "wide DICOM window": (pictures.dicom(THERMAL, WindowCenter=30_000, WindowWidth=60_000), SCENE),
    "dark in its padding": (pictures.dicom(PADDED, PixelPaddingValue=60_000), np.pad(SCENE, 20)),
    "only padding": (pictures.dicom(NO_DETAIL, PixelPaddingValue=0), NO_DETAIL),
    "shaped as NV12": (pictures.npy(SCENE), SCENE),
    "striped as Bayer": (pictures.npy(STRIPED), STRIPED),
    "one row": (pictures.npy(SCENE[:1]), SCENE[:1]),
}


def shows(png, expected):
    found = np.asarray(Image.open(io.BytesIO(png)).convert("L"))
    if not np.ptp(expected):
        return np.array_equal(found, expected)
    likeness = np.corrcoef(found.ravel(), expected.ravel())[0, 1]
    return likeness > 0.99 and found.std() > expected.std() / 3


@pytest.mark.parametrize("name", FILES)
def test_a_reviewer_sees_the_picture_and_a_model_is_still_refused(sqlite, name):
    file, expected = FILES[name]
    stored = read_image(sqlite.database, sqlite.add_unread(file))
    shown = preview(stored, max_pixels=1 << 20, hold=nullcontext)
    assert (shown.is_enhanced, shows(shown.png, expected)) == (True, True)
    with pytest.raises(ImageError):
        read_pixels(file, tiny.PREPROCESSING)


def test_an_export_keeps_the_label_and_an_audit_sample_leaves_it_out(sqlite, demur, tmp_path):
    refused = sqlite.add_unread(FILES["thermal PNG"][0], audit=True)
    sqlite.label([refused], "blue")
    sqlite.label(sqlite.add(audit=True), "red")

    def export(out, *flags):
        result = demur("review", "export", tmp_path / "cases.db", "--out", tmp_path / out, *flags)
        assert (result.code, refused in result.err) == (0, True)
        return {each.label: each.image for each in read_dataset(tmp_path / out)}

    assert set(export("audit", "--audit-only")) == {"red"}
    files = export("all")
    assert (set(files), shows(files["blue"].read_bytes(), SCENE)) == ({"red", "blue"}, True)
    assert read_pixels(files["blue"], tiny.PREPROCESSING).any()
