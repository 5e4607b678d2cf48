"""Which format a file is in. Its bytes decide, never its name or Content-Type."""

import re

from demur.schema.errors import ImageError, UnsupportedImageError

HEAD_BYTES = 132
"""How much of a file is enough to tell its format."""

_READABLE = {
    "NPY": rb"\x93NUMPY",
    "DICOM": rb".{128}DICM",  # Its first 128 bytes are free, and may pass for a TIFF header.
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(?:....){0,8}?avi[fs]",
    "HEIC": rb"....ftyp(?:hei|hev|mif1|msf1)",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "PPM": rb"P[1-6f]\s+[\d#]",
}
_FORMAT = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in _READABLE.items()), re.S
)
_CONVERT = "Convert it to JPEG or PNG."
_NEAR_MISSES = {
    rb"....jP  |\xff\x4f\xff\x51": f"The file is JPEG 2000, which is not supported. {_CONVERT}",
    rb"....JXL |\xff\x0a": f"The file is JPEG XL, which is not supported. {_CONVERT}",
    rb"%PDF": "The file is a PDF. Export the picture in it as JPEG or PNG.",
    rb"....ftyp|RIFF....AVI ": "The file is a video. Save one frame as JPEG or PNG.",
    rb"\0?\0\0\x01[\x06\x09\x21\x25\x26\x27\x40\x41\x46\x61\x65\x67]|\x1aE\xdf\xa3": (
        "The bytes are a video, such as H.264 or H.265. Decode one frame, and send that."
    ),
    rb".{12}\x89PNG": "The bytes are ROS's compressedDepth. Send the PNG after the first 12.",
    rb"PK\x03\x04|\x1f\x8b": "The file is an archive. Unpack the images in it.",
    rb"data:|/9j/|iVBORw0K": "The image is base64 text. Send the file's own bytes.",
    rb"version https://git-lfs": "The file is a Git LFS pointer. Run `git lfs pull`.",
    rb"[\x02\x08]\0.\0": "The file looks like DICOM without its header. Export it as a .dcm file.",
}


def is_image(head: bytes) -> bool:
    return _FORMAT.match(head) is not None


def extension_of(head: bytes) -> str:
    """What a file of this format is usually named with."""
    name = format_of(head)
    return {"JPEG": "jpg", "DICOM": "dcm"}.get(name, name.lower())


def format_of(head: bytes) -> str:
    if (match := _FORMAT.match(head)) and match.lastgroup:
        return match.lastgroup
    if not head:
        raise ImageError("The image is empty (0 bytes). Send the file's contents.")
    for start, message in _NEAR_MISSES.items():
        if re.match(start, head, re.S):
            raise UnsupportedImageError(message)
    raise UnsupportedImageError(
        "The bytes are not an image in a supported format. "
        "Use JPEG, PNG, TIFF, WebP, AVIF, BMP, GIF, PPM or DICOM. A camera's raw pixels need "
        "their shape: use a NumPy array or .npy."
    )
