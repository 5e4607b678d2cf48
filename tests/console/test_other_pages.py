"""/docs behind a proxy, and a site's own page on another origin, in Chromium."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from demur.schema.answer import Answer
from support import tiny, wire
from support.server import serve

RED = tiny.encode(tiny.RED)


@pytest.fixture(scope="module")
def site(tiny_bundle):
    """A web site whose /lab/ is a proxy to demur, which also allows the site's origin."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, kind, content = 200, "text/html", b"<title>The site</title>"
            if self.path.startswith("/lab/"):
                headers = {"X-API-Key": "key", "Content-Type": self.headers["Content-Type"] or ""}
                reply = server.http.request(
                    self.command, self.path[4:], content=body, headers=headers
                )
                status, kind, content = (
                    reply.status_code,
                    reply.headers["Content-Type"],
                    reply.content,
                )
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = forward  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        origin = f"http://127.0.0.1:{proxy.server_port}"
        Thread(target=proxy.serve_forever).start()
        try:
            with serve(tiny_bundle, "--api-keys=key", f"--cors-origins={origin}/") as server:
                yield origin, server
        finally:
            proxy.shutdown()


def test_the_docs_page_sends_an_image_from_behind_a_prefix(tab, site):
    tab.goto(f"{site[0]}/lab/docs")
    operation = tab.locator("#operations-models-predict")
    operation.get_by_text("Predict", exact=True).click(timeout=120_000)
    expect(operation).to_contain_text("risk_not_certified", timeout=120_000)
    example = operation.locator('tr[data-code="200"] .example').text_content()
    answer = Answer.model_validate_json(example)
    assert answer.decision.abstain == (answer.label is None) == (answer.decision.action != "accept")
    expect(tab.locator('[data-path="/v2/models/{name}/infer"]')).to_be_visible()

    operation.get_by_role("button", name="Try it out").click()
    expect(operation.get_by_placeholder("name", exact=True)).to_have_value("tiny")
    file = {"name": "red.png", "mimeType": "image/png", "buffer": RED}
    operation.locator("input[type=file]").set_input_files(file)
    fields = operation.locator('[data-param-name="fields"] select')
    for chosen, names in (
        ("label", {"label"}),
        ([], {*Answer.model_fields}),
        ("", {*Answer.model_fields}),
    ):
        fields.select_option(chosen)
        with tab.expect_response(f"{site[0]}/lab{wire.PREDICT}*") as sent:
            operation.get_by_role("button", name="Execute").click()
        assert (sent.value.json()["label"], {*sent.value.json()}) == ("red", names)


def test_a_page_on_an_allowed_origin_reads_answers_and_errors_and_no_other_does(tab, site, server):
    def post(key):
        script = """async ([url, key, bytes]) => {
            const headers = { Authorization: `Bearer ${key}`, "X-Request-ID": "mine" };
            const reply = await fetch(url, { method: "POST", headers, body: new Uint8Array(bytes) })
                .catch(() => null);
            return reply && [reply.headers.get("X-Request-ID"), await reply.text()];
        }"""
        return tab.evaluate(script, [site[1].url + wire.PREDICT, key, [*RED]])

    tab.goto(site[0])
    id, text = post("key")
    assert (id, json.loads(text)["label"]) == ("mine", "red")
    assert json.loads(post("wrong")[1])["code"] == "unauthorized"
    tab.goto(f"{server.url}/healthz")
    assert post("key") is None
