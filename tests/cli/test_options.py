"""Options that are declared once are still plain keywords, and flags, of every job."""

import inspect
import pydoc
from contextlib import suppress
from typing import Annotated, TypedDict, Unpack

import pytest
import typer
from pydantic import TypeAdapter, ValidationError
from typer.testing import CliRunner

import demur
import demur_training
from demur.cli.command import command
from demur.workflows.arguments import Count, Option, checked, flag_of
from demur.workflows.options import CertifyOptions
from demur_training.workflows.options import ClassifierOptions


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


@pytest.mark.parametrize("name", ["train", "wrap", "calibrate", "adapt"])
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


def test_help_in_python_is_readable():
    shown = pydoc.render_doc(demur.calibrate, renderer=pydoc.plaintext)
    assert "calibrate(model, data, *, out, " in shown
    assert "critical: Classes that must not be missed." in shown


def a_value_for(name, default):
    """One that the option's check takes, and that is not its default."""
    kind = TypeAdapter(
        demur_training.train.__annotations__[name], config={"arbitrary_types_allowed": True}
    )
    for value in (True, 2, 0.5, "flips", "test", "crop", "whole", ["a"]):
        with suppress(ValidationError):
            if kind.validate_python(value) != default:
                return value
    raise AssertionError(f"Add a value that suits {name}.")


@pytest.mark.parametrize("name", ClassifierOptions.__annotations__)
def test_an_upscaler_refuses_each_option_of_a_classifier_by_name(name, tmp_path):
    value = a_value_for(name, inspect.signature(demur_training.train).parameters[name].default)
    with pytest.raises(demur.UsageError, match=f"^{flag_of(name)} applies only to a classifier"):
        demur_training.train(tmp_path, out=tmp_path / "model", task="upscale", **{name: value})
