import shutil
import ssl
import subprocess

import httpx
import pytest

from support import tiny, wire
from support.server import serve

RED = tiny.encode(tiny.RED)
BEARER = {"Authorization": "Bearer first-key"}


@pytest.fixture(scope="module")
def guarded(tiny_bundle, tmp_path_factory):
    """TLS, two keys, two sources, and a ceiling on the risk below the bundle's own."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    flags = ["--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem"]
    flags += ["--max-risk", 0.03, "--sources", "north,south"]
    with serve(tiny_bundle, *flags, env={"DEMUR_API_KEYS": "first-key, second-key"}) as server:
        trust = ssl.create_default_context(cafile=folder / "cert.pem")
        server.http = httpx.Client(base_url=server.url, verify=trust, headers=BEARER, timeout=60)
        with httpx.Client(base_url=server.url, verify=trust, timeout=60) as server.stranger:
            yield server


def test_the_default_is_loopback(server):
    sockets = server.workers()[0].net_connections()
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]


@pytest.mark.parametrize(
    "path", [wire.PREDICT, "/v1/models", "/metrics", "/docs", "/openapi.json", "/healthz/x"]
)
def test_everything_needs_a_key(guarded, path):
    response = guarded.stranger.request("POST" if path == wire.PREDICT else "GET", path)
    assert (response.status_code, response.json()["code"]) == (401, "unauthorized")
    assert "Bearer" in response.headers["WWW-Authenticate"]


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_but_the_probes(guarded, path):
    assert guarded.stranger.get(path).json() == {"status": "ok"}


@pytest.mark.parametrize(
    ("credentials", "status"),
    [
        ({"headers": BEARER}, 200),
        ({"headers": {"X-API-Key": "second-key"}}, 200),
        ({"auth": ("anyone", "second-key")}, 200),
        ({"headers": {"Authorization": "Bearer first-ke"}}, 401),
        ({"headers": {"Authorization": "Bearer"}}, 401),
        ({"headers": {"Authorization": "Basic a"}}, 401),
    ],
)
def test_ways_to_send_a_key(guarded, credentials, status):
    assert guarded.stranger.post(wire.PREDICT, content=RED, **credentials).status_code == status
    assert "-key" not in guarded.output()


def test_plain_http_gets_nothing_from_a_tls_port(guarded):
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{guarded.port}/healthz", trust_env=False)
    assert guarded.http.get("/healthz").status_code == 200
    assert "Traceback" not in guarded.output()


def test_a_caller_cannot_loosen_the_sites_risk(guarded):
    assert guarded.predict(RED, risk=0.05).json()["code"] == "risk_not_allowed"
    assert guarded.predict_batch([RED], risk=0.05).status_code == 403
    assert guarded.predict(RED).json()["guarantee"]["risk"] == 0.02
    assert guarded.metric("demur_certified_risk") == 0.02


def test_only_listed_sources_become_labels(guarded):
    assert guarded.predict(RED, source="north").status_code == 200
    assert "north, south" in guarded.predict(RED, source="west").json()["detail"]
    assert guarded.metric("demur_decisions_total", source="north", action="accept") == 1
    assert guarded.metric("demur_ood_p_value_count", source="south") == 0
    sources = {sample.labels.get("source") for sample in guarded.samples()}
    assert sources == {None, "north", "south", "unnamed"}


def test_the_openapi_document_asks_for_the_key(guarded):
    document = guarded.http.get("/openapi.json").json()
    assert document["security"] == [{"key": []}]
    assert document["paths"]["/readyz"]["get"]["security"] == []
