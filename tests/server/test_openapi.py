import re
import subprocess
import sys
from dataclasses import fields

import jsonschema_rs
import pytest

from demur.server.settings import Settings
from support import tiny
from support.server import environment, run_serve


@pytest.mark.slow
def test_schemathesis_finds_nothing(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(
        '[checks]\nnot_a_server_error.expected-statuses = ["2xx", "4xx", "504"]'  # a deadline of 0
    )
    # Random bytes fit the schema of an upload, and are rightly refused.
    options = "--seed 0 --max-examples 15 --exclude-checks positive_data_acceptance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    result = subprocess.run(
        [*command, *options.split(), "--phases", "coverage,fuzzing", "--no-shrink"],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Tested: 19" in result.stdout


@pytest.mark.parametrize("query", [{}, {"fields": "label"}])
def test_real_answers_fit_the_document(server, query):
    document = server.http.get("/openapi.json").json()
    images = [tiny.encode(tiny.RED), tiny.encode(tiny.DARK), b"?"]
    for route, response in (
        ("predict", server.predict(images[0], **query)),
        ("predict/batch", server.predict_batch(images, **query)),
    ):
        described = document["paths"][f"/v1/models/{{name}}/{route}"]["post"]["responses"]["200"]
        schema = described["content"]["application/json"]["schema"]
        schema |= {"components": document["components"]}
        jsonschema_rs.validate(schema, response.json())


def test_the_docs_page_needs_no_network(server):
    page = server.http.get("/docs").text
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert "://" not in page
    assert [server.http.get(link).status_code for link in links] == [200] * 3


def test_every_setting_is_a_flag_and_a_variable():
    usage = run_serve("--help", env={"COLUMNS": "300"}).stdout
    for name in (field.name for field in fields(Settings)):
        assert f"DEMUR_{name.upper()}" in usage
        assert name == "models" or f"--{name.replace('_', '-')}" in usage
