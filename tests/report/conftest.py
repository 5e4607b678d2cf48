import numpy as np
import pytest

from support import tiny


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """600 images that the tiny model has not seen, in one file, which is quick to read."""
    images, labels = tiny.draw(600, seed=7)
    file = tmp_path_factory.mktemp("report") / "colours.npz"
    np.savez(file, test_images=images, test_labels=labels, class_names=np.array(tiny.CLASSES))
    return file
