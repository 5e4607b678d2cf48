"""A program written against a release keeps working.

Each folder in `fixtures/surface/` lists what one release offered, a line for each name, parameter,
flag, route, field and metric. Lines may be added, and none may go. To record a new release, run
this file with DEMUR_RECORD_RELEASE set to its commit.
"""

import csv
import inspect
import io
import json
import os
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import typer
from pydantic import BaseModel

from demur.cli import _build_app
from support import tiny
from support.server import serve

FIXTURES = Path(__file__).parents[1] / "fixtures"
CLASSIFIER, UPSCALER = FIXTURES / "bundle-v1", FIXTURES / "upscaler-v1"
DOCUMENTED = (
    "demur.server.app:create_app",
    "demur.server.settings:Settings",
    "demur.server.ray_serve:application",
)


def parameters(name, function):
    found = inspect.signature(function).parameters.values()
    found = [each for each in found if each.name != "self"]
    named = [each for each in found if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    yield f"{name} requires {' '.join(p.name for p in named if p.default is p.empty)}".strip()
    for place, each in enumerate(named):
        yield f"{name} takes {each.name}" + (
            "" if each.default is each.empty else f"={each.default!r}"
        )
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{name} takes {each.name} at {place}"


def members(name, value):
    yield name
    if not inspect.isclass(value):
        yield from parameters(name, value)
    elif issubclass(value, Exception):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:])
        yield f"{name} has code {value.code} and status {value.status}"
    else:
        if issubclass(value, BaseModel):
            yield from (f"{name}.{field}" for field in value.model_fields)
        elif name != "demur.Model":  # which only `load` builds
            yield from parameters(name, value)
        for attribute, member in vars(value).items():
            if inspect.isfunction(member) and not attribute.startswith("_"):
                yield from members(f"{name}.{attribute}", member)
            elif isinstance(member, property):
                yield f"{name}.{attribute}"


def python_names():
    for package in ("demur", "demur_training"):
        module = import_module(package)
        for name in module.__all__:
            yield from members(f"{package}.{name}", getattr(module, name))
    for name in DOCUMENTED:
        yield from members(name, pkgutil.resolve_name(name))
    yield from (
        f"client option {name}" for name in import_module("demur.client").Options.__annotations__
    )


def choices(annotation):
    for each in get_args(annotation):
        yield from [each] if isinstance(each, str) else choices(each)


def commands():
    for name, command in typer.main.get_command(_build_app(None)).commands.items():
        arguments = [each for each in command.params if not each.opts[0].startswith("-")]
        options = [each for each in command.params if each not in arguments]
        yield f"demur {name} has {len(arguments)} arguments"
        yield f"demur {name} requires {' '.join(o.opts[0] for o in options if o.required)}".strip()
        for option in options:
            flag = f"demur {name} {option.opts[0]}"
            yield from (f"demur {name} {each}" for each in (*option.opts, *option.secondary_opts))
            yield from (f"{flag} {each}" for each in choices(option.type_descriptor.annotation))
            if option.envvar:
                yield f"{flag} reads {option.envvar}"


def methods():
    for name, method in import_module("demur_training.methods").METHODS.items():
        yield f"--methods {name}"
        for each in inspect.signature(method).parameters.values():
            if each.kind is each.KEYWORD_ONLY:
                yield f"--set {name}.{each.name}"


def fields(name, document):
    if isinstance(document, list):
        for item in document:
            yield from fields(name, item)
    elif isinstance(document, dict):
        for key, value in document.items():
            yield f"{name}.{key}"
            yield from fields(f"{name}.{key}", value)


def columns(name, text):
    header = next(csv.reader(io.StringIO(text.removeprefix("\ufeff"))))
    return (f"{name} column {place} {column}" for place, column in enumerate(header))


def over_http(demur, folder):
    image, log = tiny.encode(tiny.RED), folder / "log.jsonl"
    (folder / "red.png").write_bytes(image)
    with serve(CLASSIFIER, UPSCALER, "--sources", "a", "--decision-log", log) as server:
        api = server.http.get("/openapi.json").json()
        for path, route in api["paths"].items():
            for verb, operation in route.items():
                yield f"{verb.upper()} {path}"
                for each in operation.get("parameters", ()):
                    yield f"{verb.upper()} {path} takes {each['name']}"
        for path in ("/", "/docs"):
            yield f"GET {path} answers {server.http.get(path).status_code}"
        answer = server.predict(image, model=CLASSIFIER.name)
        yield from (f"answer header {name}" for name in answer.headers if name != "date")
        replies = {
            "answer": answer,
            "batch": server.predict_batch([image, b"?"], model=CLASSIFIER.name),
            "problem": server.predict(b"?", model=CLASSIFIER.name),
            "upscaled": server.http.post(f"/v1/models/{UPSCALER.name}/upscale", content=image),
            "models": server.http.get("/v1/models"),
            "v2": server.http.get(f"/v2/models/{CLASSIFIER.name}"),
        }
        for name, reply in replies.items():
            yield from fields(name, reply.json())
        yield from (f"v2 output {each['name']}" for each in replies["v2"].json()["outputs"])
        for sample in server.samples():
            yield from (f"metric {sample.name} {label}".strip() for label in ("", *sample.labels))
            if sample.name == "demur_errors_total":
                yield "error {code} {status}".format(**sample.labels)
        load = ("--model", CLASSIFIER.name, "--requests", 2, "--concurrency", 1, "--json")
        yield from fields(
            "loadtest", demur("loadtest", server.url, folder / "red.png", *load).json()
        )
    yield from fields("log", json.loads(log.read_text().splitlines()[0]))
    for option in ("sample", "referred"):
        demur("audit", log, f"--{option}", sheet := folder / f"{option}.csv")
        yield from columns(f"audit --{option}", sheet.read_text())
    sheet = folder / "sample.csv"
    sheet.write_text(sheet.read_text().replace(",,", ",green,", 1))
    yield from fields("audit", json.loads(demur("audit", log, "--labels", sheet, "--json").out))


def printed(demur, folder):
    data = tiny.write_class_folders(folder / "data", 300, seed=7)
    image, foreign = data / "red" / "0.png", f"photos={data / 'red'}"
    for model, more in ((CLASSIFIER, ()), (UPSCALER, ("--out", folder / "up", "--overwrite"))):
        for command, *rest in (("inspect",), ("predict", image, *more)):
            yield from fields(command, demur(command, model, *rest, "--json").json())
        yield from columns(model.name, demur("predict", model, image, *more, "--csv").out)
    yield from fields(
        "evaluate", demur("evaluate", UPSCALER, data, "--ood", foreign, "--json").json()
    )
    more = ("--ood", foreign, "--against", CLASSIFIER, "--prevalence", "red=0.5", "--json")
    yield from fields("evaluate", demur("evaluate", CLASSIFIER, data, *more).json())
    yield from fields("drift", json.loads(demur("drift", CLASSIFIER, data, "--json").out))
    demur("calibrate", CLASSIFIER, data, "--out", folder / "new", "--retune")
    yield from columns("splits", (folder / "new.splits.csv").read_text())
    yield from (f"bundle file {file.name}" for file in (folder / "new").iterdir())
    with np.load(folder / "new" / "scores.npz") as scores:
        yield from (f"scores.npz {name}" for name in scores.files)


@pytest.mark.parametrize("part", [python_names, commands, methods, over_http, printed])
def test_nothing_that_a_release_offered_has_gone(part, demur, tmp_path):
    offered = set(part(demur, tmp_path) if part in (over_http, printed) else part())
    if release := os.environ.get("DEMUR_RECORD_RELEASE"):
        (folder := FIXTURES / "surface" / release).mkdir(exist_ok=True)
        with (folder / f"{part.__name__}.txt").open("x") as record:
            record.writelines(f"{line}\n" for line in sorted(offered))
    records = sorted(FIXTURES.glob(f"surface/*/{part.__name__}.txt"))
    assert records
    for record in records:
        gone = set(record.read_text().splitlines()) - offered
        assert not gone, f"release {record.parent.name} offered: {sorted(gone)}"
