"""The app without demur's supervisor, as another ASGI server would run it."""

import asyncio

import httpx
import pytest

from demur.schema.errors import BundleError, DeviceError, RiskError, UsageError
from demur.server.app import create_app
from demur.server.settings import Settings
from support import tiny, wire


def request(app, method, path, **options):
    async def send():
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return await client.request(method, path, **options)

    return asyncio.run(send())


def test_the_app_answers_and_checks_keys_on_its_own(tiny_bundle):
    app = create_app(Settings(models=(str(tiny_bundle),), api_keys=("key",)))
    image = tiny.encode(tiny.RED)
    assert request(app, "POST", wire.PREDICT, content=image).status_code == 401
    response = request(app, "POST", wire.PREDICT, content=image, headers={"X-API-Key": "key"})
    assert response.json()["label"] == "red"


def test_added_routes_fail_with_problems_that_leak_nothing(tiny_bundle, caplog):
    app = create_app(Settings(models=(str(tiny_bundle),)))

    @app.get("/added")
    async def added(count: int):
        raise KeyError("a patient's name")

    assert "query.count" in request(app, "GET", "/added").json()["detail"]
    response = request(app, "GET", "/added?count=1")
    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    assert "patient" not in response.text
    assert "KeyError" in caplog.text


@pytest.mark.parametrize(
    ("setting", "error"),
    [
        ({"max_risk": 0.0001}, RiskError),
        ({"precision": "int8"}, UsageError),
        ({"runtime": "torchscript"}, BundleError),
        ({"device": "cuda"}, DeviceError),
    ],
)
def test_a_setting_that_the_model_cannot_meet_stops_the_start(tiny_bundle, setting, error):
    with pytest.raises(error):
        create_app(Settings(models=(str(tiny_bundle),), **setting))
