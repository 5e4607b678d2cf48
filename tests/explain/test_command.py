import json

from PIL import Image

from support import tiny


def test_it_says_why_and_writes_overlays_and_a_bad_file_fails_alone(demur, tiny_bundle, tmp_path):
    (cells := tmp_path / "cells").mkdir()
    pixels = tiny.AMBIGUOUS.copy()
    pixels[:4, 12:, 2] = 255
    (cells / "a.png").write_bytes(tiny.encode(pixels))
    (cells / "b.png").write_bytes(b"?")
    call = "explain", tiny_bundle, cells, "--class", "blue", "--out", tmp_path / "maps"
    run = demur(*call)
    assert run.code == 1
    assert "b.png" in run.err
    assert "its selection score is 0." in run.out
    assert "Evidence for blue: peak of" in run.out
    assert "The probability of blue is " in run.out
    assert "Add --overwrite".lower() in demur(*call).err.lower()

    good, bad = map(json.loads, demur(*call, "--overwrite", "--json").out.splitlines())
    assert (good["file"], good["box"]) == (str(cells / "a.png"), [0, 0, 1, 1])
    assert good["overlays"]["unfamiliar"] == str(tmp_path / "maps/a.unfamiliar.png")
    with Image.open(good["overlays"]["evidence"]) as drawn:
        assert drawn.width == 448
        title = drawn.convert("L").crop((100, drawn.height - 18, 348, drawn.height))
        assert title.getextrema()[0] < 100
    assert bad["error"]["code"] == "unsupported_image"
    assert demur("explain", tiny_bundle, cells, "--class", "pink").code == 2
    assert "Did you mean 'blue'?" in demur("explain", tiny_bundle, cells, "--class", "Blue").err
