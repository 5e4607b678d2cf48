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
    "risk": "Highest error rate among accepted images. Default: the model's own, or 0.01.",
    "critical": "Classes that must not be missed.",
    "critical_risk": "Highest share of critical images accepted under a safe label, and of those "
    "that triage calls clear. Default: 0.05.",
    "false_alarm_risk": "Highest share of non-critical images called urgent. Default: 0.05.",
    "strata": "label, or a CSV column such as the site: each value gets its own threshold.",
    "source": "The images' stratum, for a model certified with --strata COLUMN.",
    "series": "Also certify one decision for each group, within this many frames.",
    "part": "The part of a MedMNIST .npz. Default: val.",
    "--images": "The folder with the table's files or ids, at any depth.",
    "path_column": "The CSV column with the image paths or ids.",
    "label_column": "The CSV column with the labels, or A,B,C for a 0/1 column a class.",
    "group_column": "The CSV column with the patient, slide or track.",
    "runtime": "What runs the graph.",
    "device": "auto takes CUDA where it works.",
    "precision": "auto takes the int8 graph on a CPU, if the model has one.",
    # Of a model that was made elsewhere:
    "size": "The side of its input, or HEIGHTxWIDTH: 8 to 1024 pixels.",
    "classes": "In the order of its outputs. Default: the model's own list, or the data's, sorted.",
    "mean": "On the 0 to 1 scale, in the model's channel order.",
    "std": "Likewise. For input from 0 to 255, pass 1/255.",
    "channels": "Of its input.",
    "fit": "Stretch each image, or take its central square.",
}
SERVED_RISK = "Use the largest certified risk at or below this. Default: the model's own."
