"""The reference's tables list what the code has, and the manual names nothing that is gone."""

import re

import pytest
import typer

from demur.cli import _build_app
from demur.schema.answer import Answer, SeriesAnswer
from demur.schema.decision_log import DecisionRecord
from demur.schema.explanation import Explanation
from demur.server.app import create_app
from demur.server.core.options import Options
from demur.server.http.open_inference import _OUTPUTS
from demur.server.metrics.families import FAMILIES
from demur.server.metrics.recorders import request_errors
from demur.server.settings import Settings
from support.programs import ROOT


def section(page, heading):
    """What stands between this heading and the next one."""
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", text, re.M | re.S)[1]


def listed(page, heading):
    """The names in the first column of a section's tables."""
    cells = re.findall(r"^\| ([^|]*) \|", section(page, heading), re.M)
    return {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)}


def commands(command, name=""):
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}".strip())
    if not hasattr(command, "commands"):
        yield name, command


@pytest.fixture(scope="module")
def app(tiny_bundle, tmp_path_factory):
    store = tmp_path_factory.mktemp("review") / "cases.db"
    app = create_app(Settings(models=(tiny_bundle,), review=store, review_keys=("key",)))
    yield app
    app.state.service.review._keeper.stop()


@pytest.mark.parametrize(
    ("page", "heading", "names"),
    [
        ("fields.md", "Answer", Answer.model_fields),
        ("fields.md", "Series", SeriesAnswer.model_fields),
        ("fields.md", "Explanation", Explanation.model_fields),
        ("fields.md", "Decision log", DecisionRecord.model_fields),
        ("http.md", "Open Inference Protocol", [*_OUTPUTS]),
    ],
)
def test_a_table_has_every_field(page, heading, names):
    assert listed(page, heading) == set(names)


def test_every_parameter_is_listed():
    assert {n for n in listed("http.md", "Parameters") if n.islower()} == {*Options.model_fields}


def test_every_route_is_listed(app):
    paths = app.openapi()["paths"].items()
    routes = {f"{v.upper()} {p}" for p, verbs in paths for v in verbs if not p.startswith("/v2")}
    assert listed("http.md", "Routes") | listed("http.md", "Review") == routes


def test_every_error_that_a_server_can_send_is_listed(app):
    """Building the app has imported the errors of review too."""
    rows = re.findall(r"^\| (\d{3}) \| `(\w+)`", section("http.md", "Errors"), re.M)
    sent = [kind for kind in request_errors() if re.match(r"demur\.(?!client)", kind.__module__)]
    assert sorted(rows) == sorted({(str(kind.status), kind.code) for kind in sent})


def test_every_metric_is_listed():
    named = re.findall(r"`(demur_\w+?)(?:_total)?`", (ROOT / "docs/metrics.md").read_text())
    assert set(named) == {family.name for family in FAMILIES}


def test_every_command_is_listed_and_every_flag_that_is_named_exists():
    found = dict(commands(typer.main.get_command(_build_app(None))))
    rows = listed("reference.md", "Commands")
    assert {re.match(r"[a-z ]+", row)[0].strip() for row in rows} == {*found}
    options = [option for command in found.values() for option in command.params]
    flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    flags |= {"--help", "--read-only"}  # The second is Docker's.
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        uses = re.findall(r"(?:`(?=--)|^demur |`demur )[^`\n]*", page.read_text(), re.M)
        assert set(re.findall(r"--[a-z][\w-]*", " ".join(uses))) <= flags, page.name


def test_the_architecture_names_files_that_exist():
    text = (ROOT / "docs/architecture.md").read_text().partition("## Get the test images")[0]
    for path in re.findall(r"`([\w.]+/[\w./]*)`", text):
        assert any((ROOT / root / path).exists() for root in ("", "service/demur", "training")), (
            path
        )
