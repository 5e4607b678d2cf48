import io
import logging
import traceback
import warnings

import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate

from demur.images import open_image, read_pixels
from demur.schema.errors import ImageError, ImageTooLargeError, UnsupportedImageError
from demur.schema.manifest import Preprocessing
from support.pictures import distance, encode, noise, picture

OWN_SIZE = Preprocessing(size=None)
HOUNSFIELD = {"RescaleSlope": 2, "RescaleIntercept": -1000}


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def dicom(values, form="MONOCHROME2", *, bits=None, syntax=None, encoded=None, **tags):
    dataset = item(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3")
    dataset.set_pixel_data(values, form, bits or values.itemsize * 8)
    dataset.update(tags)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    if encoded:
        dataset.PixelData = encapsulate([encoded])
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def table(entries, *, first=0, bits=16):
    lookup = item()
    lookup.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    lookup.add_new("LUTData", "OW", np.asarray(entries, "<u2").tobytes())
    return [lookup]


def levels(values, *form, rule=OWN_SIZE, **options):
    data = dicom(np.array([values], np.uint16), *form, **options)
    return read_pixels(data, rule)[0, :, 0].tolist()


def sample(name):
    return get_testdata_file(name, download=False)


GREY, COLOUR = noise(40, 60), noise(40, 60, 3)


@pytest.mark.parametrize(
    ("data", "pixels"),
    [
        (dicom(GREY), GREY),
        (dicom(GREY * np.uint16(257)), GREY),
        (dicom(GREY * np.uint16(16), bits=12), GREY),
        (dicom(255 - GREY, "MONOCHROME1"), GREY),
        (dicom(255 - GREY, PresentationLUTShape="INVERSE"), GREY),
        (dicom(255 - GREY, RescaleSlope=-1, RescaleIntercept=255), GREY),
        (dicom(GREY, WindowCenter=128, WindowWidth=256), GREY),
        (dicom(GREY, syntax=uid.ImplicitVRLittleEndian), GREY),
        (dicom(GREY, syntax=uid.RLELossless), GREY),
        (dicom(GREY, syntax=uid.JPEG2000Lossless, encoded=encode(GREY, "JPEG2000")), GREY),
        (b"II*\0" + dicom(GREY)[4:], GREY),
        (dicom(COLOUR, "RGB"), COLOUR),
        (dicom(COLOUR * np.uint16(257), "RGB"), COLOUR),
        (dicom(COLOUR, "RGB", syntax=uid.RLELossless), COLOUR),
        (
            dicom(
                COLOUR, "RGB", PlanarConfiguration=1, PixelData=COLOUR.transpose(2, 0, 1).tobytes()
            ),
            COLOUR,
        ),
    ],
    ids=lambda _: "",
)
def test_a_dicom_twin_is_identical(data, pixels):
    for rule in (OWN_SIZE, Preprocessing(size=9)):
        expected = read_pixels(pixels, rule, channels="rgb")
        np.testing.assert_array_equal(read_pixels(data, rule), expected)


def test_ybr_is_converted_once():
    pixels = picture()
    jpeg = encode(pixels, "JPEG", quality=95, subsampling=1)
    data = dicom(pixels, "YBR_FULL", syntax=uid.JPEGBaseline8Bit, encoded=jpeg)
    assert distance(read_pixels(data, OWN_SIZE), pixels) < 2


@pytest.mark.parametrize("scale", [1, 257])
def test_a_palette_is_looked_up(scale):
    palette = noise(256, 3, seed=1)
    tags = {}
    for name, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{name}PaletteColorLookupTableData"] = (entries * np.uint16(scale)).tobytes()
    data = dicom(GREY, "PALETTE COLOR", **tags)
    np.testing.assert_array_equal(read_pixels(data, OWN_SIZE), palette[GREY])


def test_rescale_comes_first_then_the_window_then_inversion():
    stored = [0, 420, 470, 620, 4000]  # -1000, -160, -60, 240 and 7000 after the rescale.
    tags = {**HOUNSFIELD, "WindowCenter": [40, 500], "WindowWidth": [400, 2000]}
    assert levels(stored, **tags) == [0, 0, 64, 255, 255]
    assert levels(stored, "MONOCHROME1", **tags) == [255, 255, 191, 0, 0]


def test_the_models_window_wins_and_is_in_rescaled_units():
    rule = Preprocessing(size=None, window=(-1000, 1000))
    tags = {**HOUNSFIELD, "WindowCenter": 40, "WindowWidth": 400}
    assert levels([0, 250, 500, 1000], rule=rule, **tags) == [0, 64, 128, 255]


def test_a_sigmoid_window():
    tags = {"WindowCenter": 100, "WindowWidth": 100, "VOILUTFunction": "SIGMOID"}
    assert levels([75, 100, 125], **tags) == [68, 128, 187]


def test_lookup_tables():
    long_8_bit = table(np.arange(1024) // 4, first=100, bits=8)
    assert levels([0, 500, 1100, 4000], VOILUTSequence=long_8_bit) == [0, 100, 250, 255]
    assert levels([0, 1, 2], ModalityLUTSequence=table([65535, 0, 32768])) == [255, 0, 128]


def test_each_frame_of_an_enhanced_file_has_its_own_window():
    data = dicom(
        np.full((2, 4, 4), 500, np.uint16),
        SharedFunctionalGroupsSequence=[
            item(PixelValueTransformationSequence=[item(**HOUNSFIELD)])
        ],
        PerFrameFunctionalGroupsSequence=[
            item(FrameVOILUTSequence=[item(WindowCenter=centre, WindowWidth=400)])
            for centre in (0, 100)
        ],
    )
    assert [read_pixels(data, OWN_SIZE, frame=frame).max() for frame in (0, 1)] == [128, 64]


def test_a_stack_needs_a_frame():
    frames = noise(3, 8, 8)
    np.testing.assert_array_equal(read_pixels(dicom(frames), OWN_SIZE, frame=2)[..., 0], frames[2])
    with pytest.raises(ImageError, match="stack"):
        open_image(dicom(frames))
    with pytest.raises(ImageError, match="no frame 3"):
        open_image(dicom(frames), frame=3)


@pytest.mark.parametrize("twin", ["implicit", "bigendian", "RLE", "jp2klossless"])
def test_a_scanners_file_is_the_same_in_every_transfer_syntax(twin):
    expected = read_pixels(sample("MR_small.dcm"), OWN_SIZE)
    assert expected.std() > 30
    np.testing.assert_array_equal(read_pixels(sample(f"MR_small_{twin}.dcm"), OWN_SIZE), expected)


@pytest.mark.parametrize(
    ("source", "error", "cause"),
    [
        (sample("CT_small.dcm"), ImageError, "signed.*--window"),
        (sample("rtplan.dcm"), ImageError, "holds no image"),
        (sample("MR_truncated.dcm"), ImageError, "cut short"),
        (sample("image_dfl.dcm"), UnsupportedImageError, "Deflated"),
        (sample("MR_small_jpeg_ls_lossless.dcm"), UnsupportedImageError, "uncompressed"),
        (sample("ExplVR_LitEndNoMeta.dcm"), UnsupportedImageError, "without its header"),
        (dicom(GREY * np.uint16(16)), ImageError, "nearly black"),
        (dicom(GREY, Rows=60_000, Columns=60_000), ImageTooLargeError, "limit"),
        (
            dicom(GREY[:8], syntax=uid.JPEGBaseline8Bit, encoded=encode(GREY, "JPEG")),
            ImageError,
            "do not describe",
        ),
    ],
    ids=lambda value: "" if len(str(value)) > 30 else None,
)
def test_refusals_name_the_cause(source, error, cause):
    with pytest.raises(error, match=cause):
        read_pixels(source, OWN_SIZE)


@pytest.mark.parametrize(
    "value", [b"ISO_IR 100", b"MONOCHROME2", b"1234567.25", b"1.2.840.10008.1.2.1"]
)
def test_no_tag_reaches_a_log_a_warning_or_an_error(value):
    data = dicom(GREY, SpecificCharacterSet="ISO_IR 100", WindowCenter="1234567.25", WindowWidth=9)
    name, told = b"JANE^DOE".ljust(len(value)), ""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        heard = logging.Handler()
        heard.emit = warned.append
        logging.root.addHandler(heard)
        try:
            read_pixels(data.replace(value, name), OWN_SIZE)
        except ImageError as error:
            told = "".join(traceback.format_exception(error))
        finally:
            logging.root.removeHandler(heard)
    assert "JANE" not in told
    assert not warned
