import numpy as np
import pytest

from support import tiny


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """Class folders of 600 images that the tiny model has not seen."""
    return tiny.write_class_folders(tmp_path_factory.mktemp("site"), 600, seed=7)


@pytest.fixture(scope="session")
def site_table(site):
    """The same images, three to a group, with unusual headings."""
    files = sorted(site.glob("*/*.png"))
    rows = [f"{f.parent.name}/{f.name};{f.parent.name};s{i // 3}" for i, f in enumerate(files)]
    (site / "table.csv").write_text("\n".join(["Scan;Finding;Slide", *rows]))
    columns = ["--path-column", "scan", "--label-column", "finding", "--group-column", "slide"]
    return [site / "table.csv", *columns]


@pytest.fixture(scope="session")
def seen_images(tmp_path_factory):
    """Nine of the images that the tiny model was tuned on, and one new one."""
    root = tmp_path_factory.mktemp("seen")
    for row, image in enumerate([*tiny.draw(300, seed=1)[0][:27:3], tiny.RED]):
        (root / "red").mkdir(exist_ok=True)
        (root / "red" / f"{row}.png").write_bytes(tiny.encode(image))
    return root


@pytest.fixture(scope="session")
def foreign(tmp_path_factory):
    """Three images that are referred, and one that is too dark."""
    root = tmp_path_factory.mktemp("foreign")
    for row, image in enumerate([tiny.FOREIGN, tiny.FOREIGN // 9 * 8, tiny.flat(250), tiny.DARK]):
        (root / f"{row}.png").write_bytes(tiny.encode(image))
    return root


@pytest.fixture(scope="session")
def medmnist(tmp_path_factory):
    arrays = {"class_names": np.array(tiny.CLASSES)}
    for part, count in {"train": 30, "val": 60, "test": 90}.items():
        arrays[f"{part}_images"], arrays[f"{part}_labels"] = tiny.draw(count, seed=count)
    file = tmp_path_factory.mktemp("npz") / "colours.npz"
    np.savez(file, **arrays)
    return file
