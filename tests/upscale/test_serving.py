import asyncio
import base64

import numpy as np
import pytest

import demur
from demur.schema.errors import WrongTaskError
from support import tiny, wire
from support.server import serve, wait_until

UPSCALE = "/v1/models/blood-x4/upscale"
LARGE = tiny.encode(np.zeros((1000, 1000), np.uint8))


@pytest.fixture(scope="module")
def server(tiny_bundle):
    limits = ["--max-pixels", 1_000_000, "--max-queue", 2, "--threads", 1]
    with serve(
        "blood-x4", tiny_bundle, "--sources", "bench", "--device", "cpu", *limits
    ) as running:
        yield running


@pytest.fixture(scope="module")
def image(discs):
    return tiny.encode(discs(20, 14))


def test_the_route_and_the_clients_give_the_librarys_answer(server, model, image):
    async def through_asyncio():
        async with demur.AsyncClient(server.url) as client:
            return await client.upscale("blood-x4", image, id="7")

    wanted = model.upscale(image).model_copy(update={"id": "7"})
    with demur.Client(server.url) as client:
        assert client.upscale("blood-x4", image, id="7") == wanted
    assert asyncio.run(through_asyncio()) == wanted
    reply = server.http.post(UPSCALE, files={"file": image})
    assert base64.b64decode(reply.json()["epistemic"], validate=True) == wanted.epistemic
    assert "inference;dur=" in reply.headers["server-timing"]


def test_both_kinds_of_model_are_listed(server):
    with demur.Client(server.url) as client:
        upscaler, classifier = client.models()
    assert (upscaler.task, upscaler.scale, upscaler.max_pixels) == ("upscale", 4, 1_000_000)
    assert classifier.classes == list(tiny.CLASSES)
    assert server.http.get("/v1/models/blood-x4").json() == upscaler.model_dump(mode="json")
    assert UPSCALE in server.output()


def test_the_wrong_route_names_the_right_one(server, image):
    with demur.Client(server.url) as client:
        with pytest.raises(WrongTaskError, match=UPSCALE):
            client.predict("blood-x4", image)
        with pytest.raises(WrongTaskError, match="/v1/models/tiny/predict"):
            client.upscale("tiny", image)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"params": {"risk": 0.1}}, "invalid_request"),
        ({"params": {"source": "other"}}, "invalid_request"),
        ({"params": {"version": "0"}}, "version_mismatch"),
        ({"headers": {"x-deadline-ms": "0"}}, "deadline_exceeded"),
        ({"content": b"no picture"}, "unsupported_image"),
        ({"content": LARGE[:200]}, "bad_image"),
        ({"content": tiny.encode(np.zeros((1000, 1001), np.uint8))}, "image_too_large"),
    ],
)
def test_refusals(server, image, change, code):
    assert server.http.post(UPSCALE, **{"content": image} | change).json()["code"] == code
    assert server.metric("demur_queue_images") == 0


def test_an_answer_is_counted_once_under_its_flag(server, image):
    flag = server.http.post(UPSCALE, content=image, params={"source": "bench"}).json()["ood"][
        "flag"
    ]
    assert server.metric("demur_upscales_total", source="bench") == 1
    assert server.metric("demur_upscales_total", source="bench", ood=str(flag).lower()) == 1
    assert server.metric("demur_ood_p_value_count", model="blood-x4", source="bench") == 1
    assert server.metric("demur_model_info", model="blood-x4", device="cpu") == 1


def test_large_images_fill_the_queue_but_hold_up_no_small_one(server, image):
    def queued(count):
        return wait_until(lambda: server.metric("demur_queue_images") == count)

    before = server.metric("demur_upscales_total")
    with server.connect() as first, server.connect() as second:
        first.sendall(wire.post(LARGE, path=UPSCALE))
        queued(1)
        assert server.http.post(UPSCALE, content=image).status_code == 200
        second.sendall(wire.post(LARGE, path=UPSCALE))
        queued(2)
        assert server.http.post(UPSCALE, content=image).json()["code"] == "overloaded"
    queued(0)
    assert server.metric("demur_upscales_total") == before + 1
