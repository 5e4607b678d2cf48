"""The examples on the shipped models print what the manual shows under them.

Numbers and ids may differ, since int8 rounds otherwise on another CPU. `...` stands for anything.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import server
from support.programs import ROOT, require
from support.review import label_all

pytestmark = pytest.mark.slow

ADDRESS = "127.0.0.1:8000"
_EXAMPLE = re.compile(r"```(sh|python)\n([^`]*)```\n(?:\n```text\n([^`]*)```)?")


def examples(page, *, until="\0"):
    return _EXAMPLE.findall((ROOT / "docs" / page).read_text().partition(until)[0])


def run(language, code, folder, port):
    code = code.replace(ADDRESS, f"127.0.0.1:{port}")
    command = [sys.executable, "-c", code] if language == "python" else ["sh", "-ec", code]
    programs = Path(sys.executable).parent, Path(require("curl")).parent, "/bin"
    environment = server.environment({"PATH": ":".join(map(str, programs))})
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, (code, done.stderr)
    return done.stdout


def assert_shows(printed, shown):
    def words(text):
        return re.sub(r"\b[0-9a-f]{8,}\b|\d+(\.\d+)?", "0", " ".join(text.split()))

    pattern = ".*".join(re.escape(words(part)) for part in shown.split("..."))
    assert re.fullmatch(pattern, words(printed)), printed


@pytest.fixture(scope="module")
def shipped():
    with server.serve() as running:
        yield running


@pytest.mark.parametrize(
    "page",
    [
        "answer",
        "explain",
        "serving",
        "http",
        "clients",
        "metrics",
        "reference",
        "models",
        "methods",
    ],
)
def test_each_example_prints_what_is_shown(page, shipped, tmp_path):
    shutil.copytree(ROOT / "models/samples", tmp_path / "models/samples")
    with_output = [each for each in examples(f"{page}.md") if each[2]]
    assert with_output
    for language, code, shown in with_output:
        if code == "demur serve\n":
            assert_shows(shipped.output(), shown)
        else:
            assert_shows(run(language, code, tmp_path, shipped.port), shown)


def test_the_review_walk_through(tmp_path):
    samples = shutil.copytree(ROOT / "models/samples", tmp_path / "models/samples")
    odd = {"not_clothing": "other", "sneaker_blurred": "sneaker"}
    truths = {file.read_bytes(): odd.get(file.stem, file.stem) for file in samples.iterdir()}
    (_, start, greeting), *steps = examples("review.md", until="## Review your own model")
    with server.serve(*shlex.split(start)[2:], cwd=tmp_path) as running:
        for language, code, shown in steps:
            if "/monitor" in code:
                label_all(running.http, truths.get)
            assert_shows(run(language, code, tmp_path, running.port), shown)
        assert_shows(running.output(), greeting)
        assert running.http.get("/v1/models/fashion/monitor").json()["risk"]["labels"] == 8
    assert len([*tmp_path.glob("sample/*/*.png")]) == len(truths)


def test_the_keys_of_a_review_store(tmp_path):
    (_, start, _), (language, code, shown), *_ = examples("review-store.md")
    variables, _, arguments = start.partition(" demur serve ")
    keys = dict(each.split("=") for each in variables.split())
    with server.serve(*arguments.split(), env=keys, cwd=tmp_path) as running:
        assert_shows(run(language, code, tmp_path, running.port), shown)


def test_another_word_is_noticed():
    assert_shows("File\ncoat.png  refer 85.1%\n", "...\ncoat.png refer 84.9%")
    with pytest.raises(AssertionError):
        assert_shows("File\ncoat.png  accept 85.1%\n", "...\ncoat.png refer 84.9%")
