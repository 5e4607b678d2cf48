"""Training, calibration, the library and HTTP feed the graph identical pixels."""

import asyncio

import httpx
import pytest
from PIL import ExifTags, Image

from demur import load
from demur.encoders.graphs import Session
from demur.runtimes.onnx import OnnxRuntime
from demur.server.app import create_app
from demur.server.settings import Settings
from demur_training.loop.inputs import DeviceImages
from demur_training.model.backbones import Backbone
from support.pictures import encode, picture

pytestmark = pytest.mark.slow


def write_awkward_files(root, seeds):
    """Turned JPEGs that are decoded at reduced size, and PNGs, in sizes that differ."""
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for seed in seeds:
        pixels = picture(70 + seed, 150 - seed, seed=seed)
        (root / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        name, options = ("jpg", {"format": "JPEG", "exif": turned}) if seed % 3 else ("png", {})
        (root / "ab"[seed % 2] / f"{seed}.{name}").write_bytes(encode(pixels, **options))
    return sorted(root.glob("*/*"))


async def post_all(bundle, files):
    transport = httpx.ASGITransport(create_app(Settings(models=(str(bundle),))))
    async with httpx.AsyncClient(transport=transport, base_url="http://demur") as client:
        for file in files:
            reply = await client.post("/v1/models/model/predict", content=file.read_bytes())
            assert reply.status_code == 200


def test_every_path_feeds_the_same_pixels(demur, tmp_path, monkeypatch):
    fed, run, take = set(), OnnxRuntime.run, DeviceImages.take

    def spy_on_graph(self, pixels):
        fed.update(image.tobytes() for image in pixels)
        return run(self, pixels)

    def spy_on_training(self, positions, *, varied):
        fed.update(image.tobytes() for image in take(self, positions, varied=False).cpu().numpy())
        return take(self, positions, varied=varied)

    def spy_on_heads(self, pixels, real=Session.run):
        fed.update(image.tobytes() for image in pixels)
        return real(self, pixels)

    def spy_on_frozen(self, pixels, real=Backbone.normalise):
        if not self.training:
            fed.update(image.tobytes() for image in pixels.numpy())
        return real(self, pixels)

    def fed_by(action):
        fed.clear()
        action()
        return set(fed)

    monkeypatch.setattr(OnnxRuntime, "run", spy_on_graph)
    monkeypatch.setattr(DeviceImages, "take", spy_on_training)
    monkeypatch.setattr(Session, "run", spy_on_heads)
    monkeypatch.setattr(Backbone, "normalise", spy_on_frozen)
    old, new, bundle = (tmp_path / name for name in ("old", "new", "model"))
    files = write_awkward_files(old, range(50)), write_awkward_files(new, range(50, 60))
    options = ("--size", 16, "--epochs", 1, "--methods", "cupid,mahalanobis")
    trained = fed_by(lambda: demur("train", old, "--out", bundle, *options))
    calibrated = fed_by(
        lambda: demur("calibrate", bundle, new, "--out", tmp_path / "other", "--risk", 0.5)
    )
    model = load(bundle)
    for offline, some in zip((trained, calibrated), files, strict=True):
        library = fed_by(lambda some=some: [model.predict(file) for file in some])
        assert len(library) == len(some)
        assert library <= offline
        assert library <= fed_by(lambda some=some: asyncio.run(post_all(bundle, some)))
