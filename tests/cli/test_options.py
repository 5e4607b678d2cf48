"""Options that are declared once are still plain keywords, and flags, of every job."""

import inspect
from typing import Annotated, TypedDict, Unpack

import pytest
import typer
from typer.testing import CliRunner

import demur
import demur_training
from demur.cli.command import command
from demur.workflows.arguments import Count, Option, checked, flag_of
from demur.workflows.options import CertifyOptions


class Grades(TypedDict, total=False):
    within: Annotated[Count, Option("Grades from the truth.", 1)]


@checked
def job(data: str, **options: Unpack[Grades]):
    return options


def test_one_declaration_gives_a_keyword_its_default_and_its_check():
    assert job("a") == {"within": 1}
    assert job("a", within=2) == {"within": 2}
    with pytest.raises(demur.UsageError, match="--within should be greater than or equal to 1"):
        job("a", within=0)


def test_one_declaration_gives_a_flag_and_its_help():
    app = typer.Typer()
    app.command("job")(command(job)(lambda run: print(run())))
    assert CliRunner().invoke(app, ["a", "--within", "3"]).output == "{'within': 3}\n"
    assert "Grades from the truth." in CliRunner().invoke(app, ["--help"]).output


@pytest.mark.parametrize("name", ["train", "wrap", "calibrate"])
def test_each_command_that_certifies_has_every_data_and_policy_flag(name, demur):
    shown = demur(name, "--help").out
    assert all(flag_of(option) in shown for option in CertifyOptions.__annotations__)


@pytest.mark.parametrize(
    "function", [demur.wrap, demur.calibrate, demur_training.train, demur_training.wrap]
)
def test_the_signature_shows_the_options_and_a_misspelt_one_is_named(function):
    assert CertifyOptions.__annotations__.keys() <= inspect.signature(function).parameters.keys()
    with pytest.raises(TypeError, match=r"no option 'critcal'\. Did you mean 'critical'\?"):
        function("a", out="b", critcal=["c"])
