import io
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

from demur.images import open_image, read_pixels
from demur.schema.errors import ImageError, ImageTooLargeError, UnsupportedImageError
from demur.schema.manifest import Preprocessing
from support.pictures import distance, encode, noise, npy, picture, png_16

RULE = Preprocessing(size=16)
FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "PPM"]
FILES = {format: encode(picture(40, 60), format) for format in FORMATS} | {
    "progressive": encode(picture(40, 60), "JPEG", progressive=True),
    "npy": npy(picture(40, 60)),
}
each_file = pytest.mark.parametrize("data", FILES.values(), ids=FILES)


def stack(format):
    frames = [Image.new("RGB", (20, 20), (level,) * 3) for level in (0, 100, 200)]
    return encode(frames[0], format, save_all=True, append_images=frames[1:], lossless=True)


@pytest.mark.parametrize("format", FORMATS)
def test_bytes_paths_and_opened_images_agree_whatever_the_name(format, tmp_path):
    path = tmp_path / "picture.dcm"
    path.write_bytes(FILES[format])
    expected = read_pixels(FILES[format], RULE)
    with Image.open(path) as image:
        for source in (path, str(path), bytearray(FILES[format]), image):
            np.testing.assert_array_equal(read_pixels(source, RULE), expected)
        assert image.size == (60, 40)
        np.testing.assert_array_equal(image, Image.open(io.BytesIO(FILES[format])))


def test_changes_to_an_opened_image_are_seen_and_kept():
    image = Image.open(io.BytesIO(FILES["JPEG"]))
    image.paste("red", (0, 0, 60, 40))
    assert (read_pixels(image, RULE) == (255, 0, 0)).all()
    assert (image.size, image.getpixel((0, 0))) == ((60, 40), (255, 0, 0))


def test_an_image_used_after_its_file_closed_is_refused():
    with Image.open(io.BytesIO(FILES["PNG"])) as image:
        pass
    with pytest.raises(ImageError, match="closed"):
        read_pixels(image, RULE)


@pytest.mark.parametrize("size", [None, 16])
def test_a_camera_may_reuse_its_buffer(size):
    frame = np.full((16, 16, 3), 9, np.uint8)
    pixels = read_pixels(frame, Preprocessing(size=size), channels="rgb")
    frame[:] = 0
    assert (pixels == 9).all()


def test_threads_may_share_an_opened_image():
    images = [Image.open(io.BytesIO(FILES[format])) for format in FORMATS for _ in range(4)]
    expected = [read_pixels(FILES[image.format], RULE) for image in images for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        shared = [image for image in images for _ in range(4)]
        np.testing.assert_array_equal(list(pool.map(read_pixels, shared, [RULE] * 128)), expected)


@each_file
def test_an_opened_image_knows_its_pixel_count_and_reads_at_any_size(data):
    opened = open_image(data, channels="rgb")
    assert opened.pixel_count == 2400
    for rule in (RULE, Preprocessing(size=None)):
        np.testing.assert_array_equal(opened.read(rule), read_pixels(data, rule, channels="rgb"))


@each_file
def test_the_pixel_limit_is_exact(data):
    open_image(data, channels="rgb", max_pixels=2400)
    with pytest.raises(ImageTooLargeError, match=r"60x40.*2,399"):
        open_image(data, channels="rgb", max_pixels=2399)


@pytest.mark.parametrize("size", [(10_000, 10_000), (60_000, 60_000), (1, 60_000_000)])
def test_a_huge_image_is_refused_from_its_header(size):
    with pytest.raises(ImageTooLargeError, match=f"{size[0]}x{size[1]}"):
        open_image(png_16(np.zeros((1, 1)), size=size))


def test_a_jpeg_with_endless_scans_is_refused():
    data = FILES["progressive"]
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    with pytest.raises(ImageTooLargeError, match="scans"):
        open_image(data[:-2] + last_scan * 1000 + data[-2:])


@each_file
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_truncated_file_is_refused(data, share):
    with pytest.raises(ImageError):
        read_pixels(data[: int(len(data) * share)], RULE, channels="rgb")


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("padding", [bytes(50_000), b"\xff\xd9"], ids=["zeros", "end marker"])
def test_a_jpeg_that_was_cut_and_then_padded_is_refused(mode, padding):
    data = encode(Image.fromarray(noise(64, 64, 3)).convert(mode), "JPEG")
    with pytest.raises(ImageError, match="cut short"):
        read_pixels(data[: len(data) * 2 // 3] + padding, RULE)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_whole_jpeg_may_end_in_mid_grey_and_have_a_trailer(options):
    pixels = noise(64, 64, 3)
    pixels[32:] = 128
    data = encode(pixels, "JPEG", **options) + b"a motion photo's video"
    assert (read_pixels(data, RULE)[-4:] == 128).all()


def test_a_truncated_jpeg_is_refused_even_where_pillow_was_told_to_forgive(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(ImageError, match="cut short"):
        read_pixels(FILES["JPEG"][:-50], RULE)


@given(
    st.sampled_from(sorted(FILES)),
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_a_damaged_file_gives_pixels_or_an_image_error(name, changes):
    data = bytearray(FILES[name])
    for place, value in changes:
        data[place] = value
    with suppress(ImageError):
        assert read_pixels(data, RULE, channels="rgb", max_pixels=10**5).shape == (16, 16, 3)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\0\0\0\x18ftypmp42", "video"),
        (b"%PDF-1.7", "PDF"),
        (b"/9j/4AAQSkZJRg", "base64"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "not an image"),
        (b"BMI,age,weight,height,sex\n", "not an image"),
        (encode(picture(), "PCX"), "not an image"),
    ],
)
def test_other_formats_are_refused_by_name(data, cause):
    with pytest.raises(UnsupportedImageError, match=cause):
        read_pixels(data, RULE)


@pytest.mark.parametrize(
    ("source", "channels", "fix"),
    [
        (b"", None, "empty"),
        ("no/such.png", None, "No such file"),
        (None, None, "NoneType is not an image"),
        (noise(8, 8, 3), None, "Name the order"),
        (noise(8, 8, 3), "rgba", "'rgba' does not fit"),
        (npy(noise(8, 8, 3)), None, "Name the order"),
        (noise(8, 8, 4), "rgb", "rgba"),
        (noise(8, 8, 3), "yuv", "must be one of"),
        (noise(8, 8, 3) / 255, "rgb", "float64.*uint8"),
        (noise(3, 8, 8), "rgb", "channels-first.*transpose"),
        (noise(2, 8, 8, 3), "rgb", "one image at a time"),
        (noise(0, 8, 3), "rgb", "no pixels"),
        (npy(np.array([[None]])), "rgb", "pickled"),
        (npy(noise(8, 8, 3)) * 2, "rgb", "length"),
        (Image.new("RGB", (8, 8)), "bgr", "never bgr"),
    ],
)
def test_a_wrong_source_is_refused_with_the_fix(source, channels, fix):
    with pytest.raises(ImageError, match=fix):
        read_pixels(source, RULE, channels=channels)


def test_an_npy_header_cannot_claim_memory():
    data = npy(noise(8, 8, 3)).replace(b"(8, 8, 3), }      ", b"(8000, 8000, 3), }")
    tracemalloc.start()
    with pytest.raises(ImageError, match="length"):
        read_pixels(data, RULE, channels="rgb")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG", "WEBP", "AVIF"])
def test_a_stack_needs_a_frame(format):
    data = stack(format)
    for source in (data, Image.open(io.BytesIO(data))):
        with pytest.raises(ImageError, match="stack or an animation"):
            read_pixels(source, RULE)
    for frame in range(3):
        assert read_pixels(data, RULE, frame=frame).mean() == pytest.approx(100 * frame, abs=1)
    for frame in (-1, 3):
        with pytest.raises(ImageError, match=f"no frame {frame}"):
            read_pixels(data, RULE, frame=frame)
    sought = Image.open(io.BytesIO(data))
    sought.seek(2)
    assert read_pixels(sought, RULE).mean() == pytest.approx(200, abs=1)


@each_file
def test_a_still_image_has_only_frame_0(data):
    read_pixels(data, RULE, channels="rgb", frame=0)
    with pytest.raises(ImageError, match="no frame 1"):
        read_pixels(data, RULE, channels="rgb", frame=1)


def test_the_frames_under_an_animations_frame_count_towards_the_limit():
    assert open_image(stack("TIFF"), frame=2).pixel_count == 400
    assert open_image(stack("GIF"), frame=2).pixel_count == 1200
    with pytest.raises(ImageTooLargeError):
        open_image(stack("GIF"), frame=2, max_pixels=1199)


def test_heic_is_read_with_its_extra_and_refused_by_name_without(monkeypatch):
    pixels, file = picture(64, 96), io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(file, quality=95, chroma=444)
    assert distance(read_pixels(file.getvalue(), Preprocessing(size=None)), pixels) < 2
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnsupportedImageError, match=r"HEIC.*heic extra"):
        read_pixels(file.getvalue(), RULE)


def test_the_rarer_formats_libraries_are_not_imported_at_start_up():
    slow = {"pydicom", "tifffile", "imagecodecs", "pillow_heif"}
    check = f"import sys, demur.images, demur.datasets; sys.exit(bool({slow} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
