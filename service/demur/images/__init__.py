"""Bytes, a file or an array to pixels: the one decoder, for training, calibration and serving."""

from demur.images.arrays import Channels
from demur.images.opened import MAX_PIXELS, OpenedImage
from demur.images.sources import ImageSource, open_image, read_pixels

__all__ = ["MAX_PIXELS", "Channels", "ImageSource", "OpenedImage", "open_image", "read_pixels"]
