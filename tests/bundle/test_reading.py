import os
import shutil
from dataclasses import replace

import pytest

import demur
from demur.bundle.contents import OWN_FILES, PROBES, Bundle, pack_arrays
from demur.bundle.locate import find_bundle, find_bundles
from demur.bundle.seen import Seen
from demur.bundle.store import read_bundle, write_bundle
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.schema.errors import BundleError, UnknownModelError, UsageError
from support import tiny
from support.bundles import rewrite_manifest, variant

FILES = ["bundle.json", "card.md", "model.onnx", "probes.npz", "scores.npz", "seen.npz"]


def test_a_bundle_holds_no_file_names_and_only_its_own_files(tiny_bundle):
    assert sorted(path.name for path in tiny_bundle.iterdir()) == FILES
    assert set(FILES) <= OWN_FILES
    bundle = read_bundle(tiny_bundle)
    for file in ("scores.npz", "seen.npz"):
        assert all(array.dtype.kind in "biuf" for array in bundle.arrays(file).values())


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["missing", "empty", "truncated"])
def test_a_damaged_file_is_named(folder, name, damage):
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if damage != "missing":
        (folder / name).write_bytes(content[: len(content) // 2 if damage == "truncated" else 0])
    with pytest.raises(BundleError, match=name):
        demur.load(folder)


def test_one_altered_bit_of_the_graph_is_refused(folder):
    content = bytearray((folder / "model.onnx").read_bytes())
    content[len(content) // 2] ^= 1
    (folder / "model.onnx").write_bytes(content)
    with pytest.raises(BundleError, match=r"model\.onnx does not match its SHA-256"):
        demur.load(folder)


def test_an_edited_risk_is_refused(folder):
    manifest = folder / "bundle.json"
    manifest.write_text(manifest.read_text().replace('"risk": 0.05', '"risk": 0.001'))
    with pytest.raises(BundleError, match=r"it was altered.*demur calibrate"):
        demur.load(folder)


def test_windows_line_ends_in_the_manifest_change_nothing(folder, tiny_bundle):
    manifest = folder / "bundle.json"
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert read_bundle(folder) == read_bundle(tiny_bundle)


@pytest.mark.parametrize("text", ["[]", "null", "{}", "[" * 100_000], ids=lambda text: text[:4])
def test_other_json_is_not_a_manifest(folder, text):
    (folder / "bundle.json").write_text(text)
    with pytest.raises(BundleError, match="is not a manifest"):
        demur.load(folder)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format_version": 9, "novelty": 1}, "in format 9.*Upgrade demur"),
        ({"methods": ["dropout", "telepathy"]}, "telepathy.*Upgrade"),
        ({"files": {}}, "has no hash for model.onnx"),
        ({"classes": ["red", "red", "blue"]}, "repeated"),
    ],
)
def test_a_manifest_that_this_demur_cannot_honour_is_refused(folder, changes, words):
    rewrite_manifest(folder, lambda document: document.update(changes))
    with pytest.raises(BundleError, match=words):
        demur.load(folder)


@pytest.mark.parametrize("name", ["../model.onnx", "{}/model.onnx", "..\\model.onnx", ".."])
def test_a_manifest_cannot_point_outside_its_folder(folder, name):
    shutil.copy(folder / "model.onnx", folder.parent)
    name = name.format(folder.parent)

    def redirect(document):
        document["graphs"]["float32"]["file"] = name
        document["files"][name] = document["files"].pop("model.onnx")

    rewrite_manifest(folder, redirect)
    with pytest.raises(BundleError, match="is not valid"):
        demur.load(folder)


@pytest.mark.parametrize("name", ["model.onnx", "bundle.json"])
def test_a_link_to_the_outside_is_not_followed(folder, name):
    (folder / name).symlink_to((folder / name).rename(folder.parent / name))
    with pytest.raises(BundleError, match=f"{name} is a link to a place outside"):
        demur.load(folder)


def test_links_to_the_folder_and_within_it_are_followed(folder):
    (folder / "..data").mkdir()
    for name in FILES:
        (folder / name).rename(folder / "..data" / name)
        (folder / name).symlink_to(f"..data/{name}")
    (folder.parent / "current").symlink_to(folder)
    assert demur.load(folder.parent / "current").info.name == "current"


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path.name)])
def test_what_is_not_a_plain_file_is_refused_without_waiting(folder, make):
    (folder / "model.onnx").unlink()
    make(folder / "model.onnx")
    with pytest.raises(BundleError, match=r"model\.onnx"):
        demur.load(folder)


def with_probes_off(bundle, precision, by):
    probes = {
        name: bundle.arrays(PROBES, f"{name}/") for name in ("input", *bundle.manifest.graphs)
    }
    probes[precision]["logits"] += by
    return Bundle(bundle.manifest, {**bundle.files, PROBES: pack_arrays(probes)}).sealed()


def test_a_graph_that_does_not_reproduce_its_probes_is_refused(tiny_bundle, tmp_path):
    bundle = read_bundle(tiny_bundle)
    write_bundle(with_probes_off(bundle, "float32", 5e-4), tmp_path / "near")
    write_bundle(with_probes_off(bundle, "float32", 2e-3), tmp_path / "far")
    demur.load(tmp_path / "near")
    with pytest.raises(BundleError, match=r"does not reproduce its probes.*'logits' is off"):
        demur.load(tmp_path / "far")


def test_an_int8_graph_that_misses_its_probes_gives_way_unless_it_was_asked_for(caplog):
    bundle = variant(graphs=dict.fromkeys(["float32", "int8"], tiny.make_graph()))
    assert (
        Classifier(bundle, name="both", choice=RuntimeChoice(device="cpu")).info.precision == "int8"
    )
    broken = with_probes_off(bundle, "int8", 1)
    assert (
        Classifier(broken, name="both", choice=RuntimeChoice(device="cpu")).info.precision
        == "float32"
    )
    assert "under its own certificates" in caplog.text
    with pytest.raises(BundleError, match="int8 graph does not reproduce"):
        Classifier(broken, name="both", choice=RuntimeChoice(precision="int8"))


def test_the_version_follows_the_thresholds_and_not_the_provenance(folder):
    before = read_bundle(folder).version("float32")
    rewrite_manifest(folder, lambda document: document.update(provenance={"about": "Mine."}))
    assert read_bundle(folder).version("float32") == before
    rewrite_manifest(folder, lambda d: d["graphs"]["float32"]["tuning"]["gates"].update(ood=9))
    assert read_bundle(folder).version("float32") != before


def test_a_folder_of_bundles_serves_each_under_its_name(folder):
    shutil.copytree(folder, folder.parent / "other")
    shutil.copytree(folder, folder.parent / ".other.1234.new")
    assert list(find_bundles([folder.parent])) == ["model", "other"]
    with pytest.raises(UsageError, match="several bundles"):
        find_bundle(folder.parent)
    with pytest.raises(UnknownModelError, match="no folder or shipped model"):
        find_bundle(folder / "absent")


def test_a_new_image_of_a_seen_group_counts_as_seen():
    old = replace(tiny.labelled(2, seed=5), groups=["ann", "bob"])
    new = replace(tiny.labelled(2, seed=6), groups=["cy", "bob"])
    seen = Seen.nothing(salt="a").including(old)
    assert seen.matches(new).tolist() == [False, True]
    assert seen.matches(replace(old, groups=None)).all()
    assert not set(seen.groups) & set(Seen.nothing(salt="b").including(old).groups)
