import base64
import json

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException

from demur.bundle.store import write_bundle
from demur.schema.errors import UsageError
from demur.server.http.tensors import read_request
from support import tiny
from support.bundles import oblong
from support.server import serve

FILES = [tiny.encode(image) for image in (tiny.RED, tiny.AMBIGUOUS, tiny.DARK)]


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def tensor(files, *, binary=True, shape=(-1,)):
    data = np.array(files if binary else [*map(base64.b64encode, files)], object).reshape(shape)
    image = triton.InferInput("image", list(data.shape), "BYTES")
    return [image.set_data_from_numpy(data, binary_data=binary)]


def texts(result, name):
    return [v.decode() if isinstance(v, bytes) else v for v in result.as_numpy(name)]


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata("tiny")
    assert metadata["inputs"] == [{"name": "image", "datatype": "BYTES", "shape": [-1]}]
    assert metadata["platform"] == "onnx_onnxv1"
    assert client.is_model_ready("tiny", metadata["versions"][0])
    assert not client.is_model_ready("tiny", "1")
    assert not client.is_model_ready("absent")


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
def test_tensors_hold_what_v1_answers(client, server, binary_in, binary_out):
    described = client.get_model_metadata("tiny")["outputs"]
    outputs = [triton.InferRequestedOutput(o["name"], binary_data=binary_out) for o in described]
    before = server.metric("demur_decisions_total")
    result = client.infer("tiny", tensor(FILES, binary=binary_in), outputs=outputs, request_id="r")
    assert server.metric("demur_decisions_total") == before + 3
    assert ("data" in result.get_output("label")) != binary_out
    for output in described:
        assert result.as_numpy(output["name"]).shape == (3, *output["shape"][1:])

    answers = server.predict_batch(FILES, headers={"x-request-id": "r"}).json()["results"]
    assert [*map(json.loads, texts(result, "answer"))] == answers
    assert texts(result, "label") == ["red", "", ""]
    assert texts(result, "action") == ["accept", "refer", "retake"]
    assert texts(result, "reasons") == [",".join(a["decision"]["reasons"]) for a in answers]
    for name, read in {
        "probabilities": lambda a: [a["probabilities"][c] for c in tiny.CLASSES],
        "class_uncertainty": lambda a: [
            a["uncertainty"]["per_class"][c]["c"] for c in tiny.CLASSES
        ],
        "epistemic": lambda a: a["uncertainty"]["epistemic"],
        "ood_p_value": lambda a: a["ood"]["p_value"],
    }.items():
        np.testing.assert_allclose(result.as_numpy(name), [*map(read, answers)], rtol=1e-6)


def test_parameters_are_the_query_options(client):
    result = client.infer("tiny", tensor(FILES, shape=(3, 1)), parameters={"risk": 0.1}, priority=1)
    assert json.loads(texts(result, "answer")[0])["guarantee"]["risk"] == 0.1


@pytest.mark.parametrize("binary", [True, False])
def test_a_bad_image_fails_alone(client, binary):
    names = ("label", "action", "reasons", "probabilities")
    outputs = [triton.InferRequestedOutput(name, binary_data=binary) for name in names]
    result = client.infer("tiny", tensor([b"text", FILES[0]]), outputs=outputs)
    assert [texts(result, name) for name in names[:3]] == [
        ["", "red"],
        ["error", "accept"],
        ["unsupported_image", ""],
    ]
    assert np.isnan(result.as_numpy("probabilities")).tolist() == [[True] * 3, [False] * 3]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_request_may_be_compressed(client, algorithm):
    result = client.infer("tiny", tensor(FILES), request_compression_algorithm=algorithm)
    assert texts(result, "label") == ["red", "", ""]


def test_a_raw_binary_request_is_one_file_and_gets_binary_outputs(server):
    header = "Inference-Header-Content-Length"
    reply = server.http.post("/v2/models/tiny/infer", content=FILES[0], headers={header: "0"})
    result = triton.InferenceServerClient.parse_response_body(
        reply.content, header_length=int(reply.headers[header])
    )
    assert (texts(result, "label"), result.as_numpy("probabilities").shape) == (["red"], (1, 3))


def test_an_oblong_model_takes_files_of_any_shape(tmp_path):
    write_bundle(oblong(), tmp_path / "wide")
    files = [tiny.encode(each) for each in (tiny.RED, tiny.RED[:4], tiny.BLUE[:, :4])]
    with (
        serve(tmp_path / "wide") as wide,
        triton.InferenceServerClient(f"127.0.0.1:{wide.port}") as client,
    ):
        assert texts(client.infer("wide", tensor(files)), "label") == ["red", "red", "blue"]


def pixels(*, binary):
    image = triton.InferInput("image", [1, 3, 64, 64], "FP32")
    return [image.set_data_from_numpy(np.zeros((1, 3, 64, 64), np.float32), binary_data=binary)]


@pytest.mark.parametrize(
    ("call", "status", "words"),
    [
        ({"model_name": "absent"}, 404, "Served: tiny"),
        ({"model_version": "1"}, 409, "pin the new version"),
        ({"inputs": tensor([FILES[0][:60]])}, 422, "damaged"),
        ({"inputs": tensor([b"x"] * 65)}, 413, "more files than 64"),
        ({"inputs": pixels(binary=True)}, 422, "datatype BYTES"),
        ({"inputs": pixels(binary=False)}, 422, "datatype BYTES"),
        ({"parameters": {"Risk": 0.1}}, 422, "Did you mean risk"),
        ({"outputs": [triton.InferRequestedOutput("logits")]}, 422, "not one of label"),
        ({"outputs": [triton.InferRequestedOutput("label", class_count=2)]}, 422, "not supported"),
    ],
)
def test_the_client_shows_each_error(client, call, status, words):
    with pytest.raises(InferenceServerException, match=rf"^\[{status}\] (?!an exception).*{words}"):
        client.infer(**{"model_name": "tiny", "inputs": tensor(FILES)} | call)


def test_only_health_needs_no_key(tiny_bundle):
    with (
        serve(tiny_bundle, "--api-keys", "sesame") as locked,
        triton.InferenceServerClient(f"127.0.0.1:{locked.port}") as client,
    ):
        assert client.is_server_ready()
        with pytest.raises(InferenceServerException, match=r"^\[401\] The API key"):
            client.infer("tiny", tensor(FILES))
        result = client.infer("tiny", tensor(FILES), headers={"Authorization": "Bearer sesame"})
        assert texts(result, "label")[0] == "red"


@given(st.lists(st.binary(max_size=20), min_size=1, max_size=4), st.data())
def test_a_whole_body_gives_its_files_and_a_cut_one_an_error(files, data):
    body, length = triton.InferenceServerClient.generate_request_body(tensor(files))
    headers = {b"inference-header-content-length": b"%d" % length}
    assert read_request(body, headers, limit=4)[1] == files
    with pytest.raises(UsageError):
        read_request(body[: data.draw(st.integers(0, len(body) - 1))], headers, limit=4)
