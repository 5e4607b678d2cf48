"""What several commands share: the help of common options, and the exit code 3."""

from typing import Annotated

import typer

EXIT_NOT_CERTIFIED = 3
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

SHARED_HELP = {
    "model": "A bundle folder, or a shipped model's name.",
    "data": "A folder of class folders, a CSV or JSONL (path,label,group) or a MedMNIST .npz.",
    "images": "Image files, or folders to read at any depth.",
    "out": "The bundle folder to write.",
    "overwrite": "Replace a bundle that is at --out.",
    "seed": "Fixes the splits and every other random draw.",
    "source": "The images' site, for a model certified with --strata COLUMN.",
    "frame": "The frame of a stack or an animation, from 0.",
    "channels": "The channel order of .npy arrays.",
    "runtime": "What runs the graph.",
    "device": "auto takes CUDA where it works.",
    "precision": "auto takes the int8 graph on a CPU, if the model has one.",
    "size": "The side of its input, or HEIGHTxWIDTH. Default: what its files state.",
}
SERVED_RISK = "Use the largest certified risk at or below this. Default: the model's own."
