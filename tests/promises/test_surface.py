"""A program that follows the last release's manual keeps working.

`fixtures/surface/` lists the names that the manual showed. Each part below finds out what demur
offers today, as pairs of a subject and a name, and none of the listed pairs may be missing.
Take a name off the list only with an upgrade step in CHANGELOG.md.
"""

import csv
import inspect
import io
import json
import pkgutil
import tomllib
from dataclasses import fields as dataclass_fields
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
import typer

import demur as package
from demur.cli import _build_app
from support import tiny, tracks
from support.review import label_all
from support.server import serve

FIXTURES = Path(__file__).parents[1] / "fixtures"
(RECORD,) = FIXTURES.glob("surface/*.toml")
PROMISED = tomllib.loads(RECORD.read_text())
PLAIN, STRATA, SERIES, UPSCALER = (
    FIXTURES / name for name in ("bundle-v1", "bundle-v2-strata", "bundle-v2-series", "upscaler-v1")
)


def each(subject, names):
    return ((subject, name) for name in names)


def fields(subject, document):
    """The keys of a JSON document, at every depth."""
    if isinstance(document, list):
        for item in document:
            yield from fields(subject, item)
    elif isinstance(document, dict):
        for key, value in document.items():
            yield subject, key
            yield from fields(f"{subject}.{key}", value)


def header(text):
    return next(csv.reader(io.StringIO(text.removeprefix("\ufeff"))))


def needs(subject, count):
    """A call that passed more than is needed today still works."""
    return each(subject, (f"needs:{passed}" for passed in range(count, 9)))


def parameters(name, function):
    """`0:model` is the first by position, `risk` a keyword, and `risk=None` its default."""
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(found):
        yield from each(f"{name}()", (p.name, f"{p.name}={p.default}"))
        if p.kind is p.POSITIONAL_OR_KEYWORD:
            yield f"{name}()", f"{place}:{p.name}"
    variable = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    required = [p for p in found if p.default is p.empty and p.kind not in variable]
    yield from needs(f"{name}()", len(required))
    for p in found:
        if p.kind is p.VAR_KEYWORD:  # typed as Unpack[a TypedDict]
            (options,) = get_args(get_type_hints(function)[p.name])
            yield from each(f"{name}()", get_type_hints(options))


def python(demur, folder):
    for subject in PROMISED["python"]:
        name = subject.removesuffix("()")
        if name.startswith(("demur.", "demur_training.")):
            value = pkgutil.resolve_name(name)
            yield from parameters(name, value) if name != subject else each(name, dir(value))
    for name in package.__all__:
        if inspect.isclass(value := getattr(package, name)):
            yield from each(f"{name} is a", (base.__name__ for base in value.__mro__))
    model, series = package.load(PLAIN), package.load(SERIES).series()
    yield from parameters("series.add", series.add)
    data = tiny.write_class_folders(folder / "data", 300, seed=7)
    figures = package.evaluate(PLAIN, data)
    values = {
        "answer": model.predict(tiny.RED, channels="rgb"),
        "info": model.info,
        "verdict": series.add(tiny.RED, channels="rgb"),
        "upscaled": package.load(UPSCALER).upscale(tiny.RED, channels="rgb"),
        "result": package.calibrate(PLAIN, data, out=folder / "new"),
        "figures": figures,
        "figures.decisions": figures.decisions,
        "model": model,
        "error": package.ImageError(""),
    }
    for subject, value in values.items():
        yield from each(subject, dir(value))
    unnamed_site = package.load(STRATA).predict(tiny.RED, channels="rgb")
    images = [tiny.DARK, tiny.FOREIGN, tiny.AMBIGUOUS, tiny.flat((128, 90, 122))]
    for answer in (unnamed_site, *model.predict_many(images, channels="rgb")):
        yield from each("reasons", answer.decision.reasons)
    yield from each("figures.decisions.actions", figures.decisions.actions)


def choices(annotation):
    for member in get_args(annotation):
        yield from [member] if isinstance(member, str) else choices(member)


def flags(name, command):
    for word, inner in getattr(command, "commands", {}).items():
        yield name, word
        yield from flags(f"{name} {word}", inner)
    options = [p for p in command.params if p.opts[0].startswith("-")]
    yield name, f"arguments:{len(command.params) - len(options)}"
    yield from needs(name, sum(option.required for option in options))
    for option in options:
        yield from each(name, (*option.opts, *option.secondary_opts, option.envvar))
        yield from each(f"{name} {option.opts[0]}", choices(option.type_descriptor.annotation))


def commands(demur, folder):
    yield from flags("demur", typer.main.get_command(_build_app(None)))
    settings = pkgutil.resolve_name("demur.server.settings:Settings")
    yield from each("Settings", (setting.name for setting in dataclass_fields(settings)))
    for name, method in pkgutil.resolve_name("demur_training.methods:METHODS").items():
        yield "--methods", name
        yield from each(f"--set {name}", inspect.signature(method).parameters)


def error_codes(error):
    yield "errors", f"{error.code}:{error.status}"
    yield "errors", error.code
    for child in error.__subclasses__():
        yield from error_codes(child)


def routes(api):
    for path, route in api["paths"].items():
        for verb, operation in route.items():
            yield "routes", f"{verb.upper()}:{path}"
            names = (p["name"] for p in operation.get("parameters", ()))
            yield from each(f"{verb.upper()}:{path}", names)


def allowed_values(schema):
    """The values of every enumeration in the API's description."""
    if isinstance(schema, dict):
        yield from each("values", schema.get("enum", ()))
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from allowed_values(part)


def http(demur, folder):
    image, log, store = tiny.encode(tiny.RED), folder / "log.jsonl", folder / "cases.db"
    flags = ("--sources", "north", "--decision-log", log, "--review", store, "--audit-share", 1)
    models = ",".join(map(str, (PLAIN, STRATA, SERIES, UPSCALER)))
    with serve(*flags, env={"DEMUR_MODELS": models}) as server:
        get, post = server.http.get, server.http.post
        api = get("/openapi.json").json()
        yield from routes(api)
        yield from allowed_values(api)
        for path in (
            "/",
            "/docs",
            "/openapi.json",
            "/review",
            "/v2/health/live",
            "/v2/health/ready",
        ):
            yield "routes", f"GET:{path}" * get(path).is_success
        answer = server.predict(image, model=STRATA.name, source="north")
        yield from each("headers", answer.headers)
        server.predict(image, model=PLAIN.name)
        referral = server.predict(tiny.encode(tiny.AMBIGUOUS), model=PLAIN.name)
        yield from fields("answer", referral.json())
        case = f"/v1/review/cases/{referral.json()['review_case']}"
        label_all(server.http, lambda _: "red")
        replies = {
            "answer": answer,
            "form": post(f"/v1/models/{PLAIN.name}/predict", files={"file": image}),
            "batch": server.predict_batch([image, b"?"], model=PLAIN.name),
            "verdict": post(f"/v1/models/{SERIES.name}/predict/series", files={"files": image}),
            "problem": server.predict(b"?", model=PLAIN.name),
            "upscaled": post(f"/v1/models/{UPSCALER.name}/upscale", content=image),
            "model": get(f"/v1/models/{PLAIN.name}"),
            "case": get(case),
        }
        for name, reply in replies.items():
            yield from fields(name, reply.json())
        outputs = get(f"/v2/models/{STRATA.name}").json()["outputs"]
        yield from each("v2 outputs", (f"{o['name']}:{o['datatype']}" for o in outputs))
        for sample in server.samples():
            yield "metrics", sample.name
            yield from each(sample.name, sample.labels)
    yield from error_codes(package.DemurError)
    yield from fields("log", json.loads(log.read_text().splitlines()[0]))
    one = ("--model", PLAIN.name)
    demur("audit", log, *one, "--sample", sheet := folder / "sheet.csv")
    yield from each("audit sheet", header(sheet.read_text()))
    demur("review", "export", store, *one, "--out", folder / "sample", "--audit-only")
    yield from each("export", (file.name for file in (folder / "sample").iterdir()))


def files(demur, folder):
    data = tracks.write_table(folder / "data", tracks.examples(300, seed=7, frames=1))
    image = next(data.parent.glob("*.png"))
    lines = demur("predict", PLAIN, image, data, "--json").out.splitlines()
    yield from fields("predict --json", [json.loads(line) for line in lines])
    yield from each("predict --csv", header(demur("predict", PLAIN, image, "--csv").out))
    yield from fields("evaluate --json", demur("evaluate", PLAIN, data, "--json").json())
    demur("calibrate", PLAIN, data, "--out", folder / "OUT", "--retune")
    yield from each("beside a bundle", (file.name for file in folder.iterdir()))
    yield from each("in a bundle", (file.name for file in (folder / "OUT").iterdir()))


@pytest.mark.parametrize("part", [python, commands, http, files])
def test_no_documented_name_has_gone(part, demur, tmp_path):
    offered = set(part(demur, tmp_path))
    promised = {
        (subject, name)
        for subject, names in PROMISED[part.__name__].items()
        for name in names.split()
    }
    gone = sorted(promised - offered)
    assert not gone, f"The manual of release {RECORD.stem} shows {gone}"
