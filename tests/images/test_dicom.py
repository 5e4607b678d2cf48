import logging
import traceback
import warnings

import numpy as np
import pytest
from imagecodecs import jpeg8_encode, jpegls_encode
from pydicom import uid
from pydicom.data import get_testdata_file

from demur.images import open_image, read_pixels
from demur.schema.errors import ImageError, ImageTooLargeError, UnsupportedImageError
from demur.schema.manifest import Preprocessing
from support.pictures import RED_FOR_BLUE, dicom, distance, encode, item, noise, picture

OWN_SIZE = Preprocessing(size=None)
HOUNSFIELD = {"RescaleSlope": 2, "RescaleIntercept": -1000}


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


def lossless_jpeg(values, *form, bits=None, **tags):
    encoded = jpeg8_encode(values, lossless=True, bitspersample=bits or values.itemsize * 8)
    return dicom(values, *form, bits=bits, syntax=uid.JPEGLosslessSV1, encoded=encoded, **tags)


GREY, COLOUR = noise(40, 60), noise(40, 60, 3)
SWAPPING_PATH = item(OpticalPathIdentifier="1", ICCProfile=RED_FOR_BLUE)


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
        (dicom(GREY, syntax=uid.JPEGLSLossless, encoded=jpegls_encode(GREY)), GREY),
        (dicom(COLOUR, "RGB", syntax=uid.JPEGLSLossless, encoded=jpegls_encode(COLOUR)), COLOUR),
        (lossless_jpeg(GREY), GREY),
        (lossless_jpeg(GREY * np.uint16(16), bits=12), GREY),
        (lossless_jpeg(GREY * np.uint16(257)), GREY),
        (lossless_jpeg(COLOUR, "RGB"), COLOUR),
        (dicom(GREY * np.uint16(256), BitsStored=12, HighBit=15), GREY),
        (dicom(COLOUR[..., ::-1], "RGB", ICCProfile=RED_FOR_BLUE), COLOUR),
        (dicom(COLOUR[..., ::-1], "RGB", OpticalPathSequence=[SWAPPING_PATH]), COLOUR),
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


ADOBE_YCBCR = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x01"


@pytest.mark.parametrize(
    ("form", "options", "in_place_of_jfif"),
    [
        ("YBR_FULL", {"subsampling": 1}, None),
        ("YBR_FULL", {"subsampling": 1}, ADOBE_YCBCR),
        ("YBR_FULL", {"subsampling": 0}, b""),
        ("RGB", {"subsampling": 1}, None),
        ("RGB", {"subsampling": 0}, ADOBE_YCBCR),
        ("RGB", {"keep_rgb": True}, None),
        ("YBR_FULL", {"keep_rgb": True}, None),
    ],
)
def test_a_jpeg_frame_is_converted_from_ybr_once_or_never(form, options, in_place_of_jfif):
    pixels = picture()
    jpeg = encode(pixels, "JPEG", quality=95, **options)
    jpeg = jpeg if in_place_of_jfif is None else jpeg[:2] + in_place_of_jfif + jpeg[20:]
    data = dicom(pixels, form, syntax=uid.JPEGBaseline8Bit, encoded=jpeg)
    assert distance(read_pixels(data, OWN_SIZE), pixels) < 2


def test_12_bit_jpeg_is_read():
    grey = picture()[..., 0]
    deep = grey * np.uint16(16)
    encoded = jpeg8_encode(deep, level=95, bitspersample=12)
    data = dicom(deep, bits=12, syntax=uid.JPEGExtended12Bit, encoded=encoded)
    assert distance(read_pixels(data, OWN_SIZE)[..., 0], grey) < 1


def test_signed_lossless_jpeg_keeps_its_sign():
    stored = np.array([[-2048, -1024, 0, 2047]] * 8, np.int16)
    encoded = jpeg8_encode(stored.view(np.uint16) & 4095, lossless=True, bitspersample=12)
    data = dicom(stored, bits=12, syntax=uid.JPEGLosslessSV1, encoded=encoded)
    rule = Preprocessing(size=None, window=(-2048, 2048))
    assert read_pixels(data, rule)[0, :, 0].tolist() == [0, 64, 128, 255]


def test_a_slides_frame_names_its_optical_path_or_is_refused():
    paths = [item(OpticalPathIdentifier="0"), SWAPPING_PATH]
    named = [item(OpticalPathIdentificationSequence=[item(OpticalPathIdentifier="1")])]
    data = dicom(COLOUR, "RGB", OpticalPathSequence=paths, SharedFunctionalGroupsSequence=named)
    np.testing.assert_array_equal(read_pixels(data, OWN_SIZE), COLOUR[..., ::-1])
    with pytest.raises(UnsupportedImageError, match="several colour profiles"):
        read_pixels(dicom(COLOUR, "RGB", OpticalPathSequence=paths), OWN_SIZE)


@pytest.mark.parametrize(
    "twin",
    ["jpeg_gdcm", "gdcm_KY", "jpeg_dcmtk", "dcmtk_+eb+cr", "dcmtk_+eb+cy+n1", "dcmtk_+eb+cy+s4"],
)
def test_colour_bars_are_alike_from_other_writers(twin):
    expected = read_pixels(sample("SC_rgb_rle.dcm"), OWN_SIZE)
    assert distance(read_pixels(sample(f"SC_rgb_{twin}.dcm"), OWN_SIZE), expected) < 12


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


@pytest.mark.parametrize(
    "twin", ["implicit", "bigendian", "RLE", "jp2klossless", "jpeg_ls_lossless"]
)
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
        (dicom(GREY, syntax=uid.MPEG4HP41, encoded=b"film"), UnsupportedImageError, "video"),
        (dicom(GREY, PixelData=GREY.tobytes() * 2), ImageError, "do not describe"),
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
