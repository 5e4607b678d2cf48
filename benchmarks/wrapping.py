"""Fine-tune a ResNet-18 on part of blood/train, wrap it on the rest, and report on the test sets.

    python -m benchmarks.wrapping data

The weights stay in runs/wrapping/, and a second run starts from them.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
from itertools import chain, islice
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

from benchmarks.pages import ROOT, write_results
from demur.cli.progress import TerminalProgress
from demur.datasets import class_names, read_dataset
from demur.datasets.loading import load_images
from demur.datasets.splits import split_by_group
from demur.runtimes import available_cpus
from demur.schema.manifest import Preprocessing
from demur_training.loop.augmentation import augment

NETWORK = "resnet18.a1_in1k"
SIZE = 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SHARES = {"fine-tune": 70, "held back": 30}
BATCH = 48
# The schedule is for four epochs, and is cooled down and stopped in the third to save time.
EPOCHS, STEPS, COOLING_STEPS = 4, 530, 110
WORK = ROOT / "runs" / "wrapping"


def split(folder):
    examples = read_dataset(folder)
    data = load_images(examples, class_names(examples), Preprocessing(size=SIZE))
    parts = split_by_group(data.units, list(map(str, data.labels)), shares=SHARES, seed=0)
    return [data.subset(rows) for rows in parts.values()]


def fine_tune(data):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    network = timm.create_model(NETWORK, pretrained=True, num_classes=len(data.classes))
    network.to(memory_format=torch.channels_last).train()
    for stem in (network.conv1, network.bn1):  # the dearest gradients, and the least needed
        stem.requires_grad_(False)
    pixels, labels = torch.from_numpy(data.pixels(slice(None))), torch.from_numpy(data.labels)
    steps = len(data) // BATCH
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 2e-3, total_steps=EPOCHS * steps, pct_start=0.1, anneal_strategy="linear"
    )
    epochs = (torch.randperm(len(data))[: steps * BATCH].view(steps, BATCH) for _ in range(EPOCHS))
    with TerminalProgress().steps("Fine-tuning", STEPS) as advance:
        for step, rows in enumerate(islice(chain.from_iterable(epochs), STEPS), start=1):
            inputs = (augment(pixels[rows], "flips") / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
            logits = network(inputs.permute(0, 3, 1, 2))
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels[rows]).backward()
            optimiser.step()
            schedule.step()
            optimiser.param_groups[0]["lr"] *= min(1, (STEPS - step) / COOLING_STEPS)
            advance(1)
    return network.to(memory_format=torch.contiguous_format)


def write_table(data, folder):
    table = WORK / "held-back.csv"
    with table.open("w", newline="", encoding="utf-8") as file:
        rows = zip(data.names, data.labels, strict=True)
        csv.writer(file).writerows(
            [("path", "label"), *((folder.absolute() / n, data.classes[i]) for n, i in rows)]
        )
    return table


def demur(*arguments):
    """The command's standard output. Exit code 3, a risk not certified, is a result too."""
    command = [sys.executable, "-m", "demur.cli", *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode not in (0, 3):
        sys.exit(done.returncode)
    return done.stdout


def report(bundle, data):
    """The test sets are read here, and nowhere else."""
    foreign = {"photos": data / "photos/test", "other-lab": data / "blood/other-lab"}
    flags = [each for name, path in foreign.items() for each in ("--ood", f"{name}={path}")]
    found = json.loads(demur("evaluate", bundle, data / "blood/test", *flags, "--json"))
    kept = ("images", "accuracy", "risk", "certificates", "decisions", "ood")
    return {name: found[name] for name in kept}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="The folder that holds blood/ and photos/.")
    data = parser.parse_args().data
    seen, held_back = split(data / "blood/train")
    weights = WORK / "resnet18.safetensors"
    if not weights.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        save_file(fine_tune(seen).state_dict(), weights)
    model = [weights, write_table(held_back, data / "blood/train"), "--backbone", NETWORK]
    model += ["--size", SIZE, "--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD))]

    started, before = time.perf_counter(), os.times()
    print(demur("wrap", *model, "--out", WORK / "resnet18", "--overwrite"), flush=True)
    cost = {
        "cpus": available_cpus(),
        "wall_seconds": round(time.perf_counter() - started),
        "cpu_seconds": round(sum(os.times()[2:4]) - sum(before[2:4])),
    }
    results = {
        "fine_tuning": {"images": len(seen), "steps": STEPS},
        "wrapping": {"images": len(held_back)} | cost,
        "test": report(WORK / "resnet18", data),
    }
    write_results("wrapping", results)


if __name__ == "__main__":
    main()
