import asyncio

import httpx
import pytest

from demur.server.app import create_app
from demur.server.settings import Settings


def fetch(path, bundle, *, headers=None, **settings):
    async def run():
        app = create_app(Settings(models=(str(bundle),), **settings))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await client.get(f"http://demur{path}", headers=headers)

    return asyncio.run(run())


def test_the_page_needs_no_key_and_may_load_only_from_its_own_server(tiny_bundle):
    response = fetch("/", tiny_bundle, api_keys=("key",))
    assert response.status_code == 200
    policy = response.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in policy


@pytest.mark.parametrize("path", ["/console/", "/console/%2e%2e/app.py", "/console/samples/x.png"])
def test_only_the_console_s_own_files_are_served(tiny_bundle, path):
    assert fetch(path, tiny_bundle).status_code == 404
    assert fetch(path, tiny_bundle, api_keys=("key",)).status_code == 401


@pytest.mark.parametrize("path", ["/", "/console/main.js", "/console/samples.json"])
def test_the_console_can_be_turned_off(tiny_bundle, path):
    assert fetch(path, tiny_bundle).status_code == 200
    assert fetch(path, tiny_bundle, console=False).status_code == 404


def test_a_browser_is_not_told_to_ask_for_a_key_over_the_console_s_form(tiny_bundle):
    def challenges(headers):
        response = fetch("/v1/models", tiny_bundle, headers=headers, api_keys=("key",))
        return response.headers["WWW-Authenticate"]

    assert "Basic" in challenges({})
    assert challenges({"X-API-Key": ""}) == "Bearer"
