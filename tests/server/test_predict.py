import io
import re
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

import demur
from support import pictures, tiny, wire

RED, GREEN, BLUE = map(tiny.encode, (tiny.RED, tiny.GREEN, tiny.BLUE))


def problem(response):
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == response.status_code
    return response.status_code, document["code"]


@pytest.mark.parametrize(
    ("pixels", "action"),
    [(tiny.RED, "accept"), (tiny.FOREIGN, "refer"), (tiny.DARK, "retake")],
)
def test_http_gives_the_librarys_answer(server, tiny_bundle, pixels, action):
    image = tiny.encode(pixels)
    served = demur.Answer.model_validate(server.predict(image).json())
    direct = demur.load(tiny_bundle).predict(image)
    assert served.decision.action == action
    assert served == direct.model_copy(update={"id": served.id})


@pytest.mark.parametrize("kind", ["text/plain", "application/x-www-form-urlencoded", "image/gif"])
def test_the_bytes_decide_the_format(server, kind):
    assert server.predict(RED, headers={"Content-Type": kind}).json()["label"] == "red"


@pytest.mark.parametrize(("size", "format"), [(16, "TIFF"), (700, "JPEG"), (2200, "BMP")])
def test_images_decoded_on_threads_get_their_answer(server, size, format):
    image = tiny.encode(tiny.flat(tiny.CENTRES[1], size), format)
    assert server.predict(image).json()["label"] == "green"


def test_a_form_field_named_file(server):
    assert server.http.post(wire.PREDICT, files={"file": GREEN}).json()["label"] == "green"


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"files": {"image": RED}}, "'image'"),
        ({"files": {"file": RED}, "data": {"risk": "0.1"}}, "Options go in the URL"),
        ({"files": [("file", RED), ("file", RED)]}, "batch route"),
        ({"content": RED, "headers": {"Content-Type": "multipart/form-data"}}, "no boundary"),
    ],
)
def test_a_wrong_form_is_told_why(server, form, cause):
    assert cause in server.http.post(wire.PREDICT, **form).json()["detail"]


def test_a_form_cut_short_is_not_answered(server):
    request = server.http.build_request("POST", "/", files=[("files", RED), ("files", GREEN)])
    headers = {"Content-Type": request.headers["Content-Type"]}
    cut = server.http.post(f"{wire.PREDICT}/batch", content=request.read()[:-50], headers=headers)
    assert problem(cut) == (400, "malformed_request")


def test_a_batch_keeps_its_order_and_a_bad_image_fails_alone(server):
    images = [RED, GREEN[:60], b"", tiny.encode(tiny.flat(tiny.CENTRES[1], 600)), BLUE]
    results = server.predict_batch(images, headers={"X-Request-ID": "tray"}).json()["results"]
    assert [each.get("label") for each in results] == ["red", None, None, "green", "blue"]
    assert [each["error"]["code"] for each in results[1:3]] == ["bad_image"] * 2
    assert results[4]["id"] == "tray-4"


def test_the_request_id_is_echoed_in_answers_and_errors(server):
    headers = {"X-Request-ID": 'slide "7"'}
    answer, error = server.predict(RED, headers=headers), server.predict(b"?", headers=headers)
    assert answer.json()["id"] == answer.headers["X-Request-ID"] == 'slide "7"'
    assert error.headers["X-Request-ID"] == 'slide "7"'
    assert server.predict(RED).json()["id"] != server.predict(RED).json()["id"]
    assert server.predict(RED, headers={"X-Request-ID": "x" * 201}).status_code == 422


def test_several_models_are_served_under_their_folders_names(server):
    listed = server.http.get("/v1/models").json()["models"]
    assert [model["name"] for model in listed] == ["tiny", 'é "2"']
    assert server.http.get("/v1/models/tiny").json() == listed[0]
    assert (listed[0]["runtime"], listed[0]["device"]) == ("onnx", "cpu")
    assert server.predict(RED, model=quote('é "2"')).json()["model"] == 'é "2"'


def test_risk_takes_the_largest_certificate_at_or_below_it(server):
    assert server.predict(RED, risk=0.3).json()["guarantee"]["risk"] == 0.1
    refused = server.predict(RED, risk=0.0001)
    assert problem(refused) == (422, "risk_not_certified")
    assert "0.05" in refused.json()["detail"]


def test_a_version_can_be_pinned(server):
    version = server.predict(RED).json()["version"]
    assert server.predict(RED, version=version).status_code == 200
    assert problem(server.predict(RED, version="0000aaaa")) == (409, "version_mismatch")


def test_fields_shorten_the_answer(server):
    assert server.predict(RED, fields="label,model").json() == {"label": "red", "model": "tiny"}
    assert server.predict_batch([BLUE], fields="label").json() == {"results": [{"label": "blue"}]}


def test_raw_pixels_must_name_their_channels(server):
    frame = pictures.npy(tiny.RED)
    assert server.predict(frame, channels="rgb").json()["label"] == "red"
    assert server.predict(frame, channels="bgr").json()["label"] == "blue"
    assert "channels" in server.predict(frame).json()["detail"]


def test_a_stack_needs_its_frame_named(server):
    pages, stack = [Image.fromarray(np.array(each)) for each in (tiny.RED, tiny.BLUE)], io.BytesIO()
    pages[0].save(stack, "TIFF", save_all=True, append_images=pages[1:])
    assert problem(server.predict(stack.getvalue())) == (422, "bad_image")
    assert server.predict(stack.getvalue(), frame=1).json()["label"] == "blue"


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("rsk=0.1", "Did you mean risk?"),
        ("Risk=0.1", "Did you mean risk?"),
        ("risk=5", "pass 0.05"),
        ("risk=nan", "finite"),
        ("risk=", "valid number"),
        ("risk=0.1&risk=0.05", "twice"),
        ("fields=lable", "Did you mean label?"),
        ("channels=grb", "'bgr'"),
        ("frame=-1", "counting from 0"),
        ("source=lab", "--sources"),
    ],
)
def test_a_wrong_query_is_an_error_that_names_the_fix(server, query, cause):
    response = server.http.post(f"{wire.PREDICT}?{query}", content=RED)
    assert problem(response) == (422, "invalid_request")
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "/nowhere", (404, "not_found")),
        ("GET", "/v1/models/other", (404, "unknown_model")),
        ("POST", "/v1/models/other/predict", (404, "unknown_model")),
        ("GET", wire.PREDICT, (405, "method_not_allowed")),
        ("GET", "/v1/models?name=tiny", (422, "invalid_request")),
        ("POST", wire.PREDICT, (422, "bad_image")),
        ("POST", f"{wire.PREDICT}/batch", (422, "invalid_request")),
    ],
)
def test_every_error_is_a_problem_document(server, method, path, expected):
    assert problem(server.http.request(method, path)) == expected


def test_server_timing_adds_up(server):
    header = server.predict(RED).headers["Server-Timing"]
    stages = {name: float(value) for name, value in re.findall(r"(\w+);dur=([\d.]+)", header)}
    total = stages.pop("total")
    assert list(stages) == ["read", "decode", "queue", "inference"]
    assert 0 < sum(stages.values()) <= total + 0.05


def test_a_stale_frame_is_dropped(server):
    assert problem(server.predict(RED, headers={"X-Deadline-Ms": "0"})) == (
        504,
        "deadline_exceeded",
    )
    assert server.predict(RED, headers={"X-Deadline-Ms": "60000"}).status_code == 200
    assert server.predict(RED, headers={"X-Deadline-Ms": "50ms"}).status_code == 422


def test_an_offer_of_http_2_does_not_lose_the_body(server):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
    with server.connect() as connection:
        for image, label in ((RED, "red"), (BLUE, "blue")):
            connection.sendall(wire.post(image, headers=offer))
            assert wire.reply(connection)[1]["label"] == label


def test_a_client_that_expects_100_continue_gets_it(server):
    with server.connect() as connection:
        connection.sendall(wire.head(len(RED), headers="Expect: 100-continue\r\n"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(RED)
        assert wire.reply(connection)[1]["label"] == "red"
