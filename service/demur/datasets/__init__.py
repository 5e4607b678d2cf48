"""Class folders, a table or a MedMNIST `.npz` to labelled examples and their pixels."""

from demur.datasets.decoding import decode_all
from demur.datasets.examples import Example, class_names, label_indices, with_other
from demur.datasets.folders import find_images
from demur.datasets.headings import Columns
from demur.datasets.reading import Part, read_dataset

__all__ = [
    "Columns",
    "Example",
    "Part",
    "class_names",
    "decode_all",
    "find_images",
    "label_indices",
    "read_dataset",
    "with_other",
]
