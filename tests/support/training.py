"""Small real training runs on the tiny colour classes."""

import torch

from demur_training.loop.processes import Worker
from demur_training.loop.run import Run
from demur_training.methods.network import Network
from demur_training.methods.options import parse_options, resolve_methods
from demur_training.model.backbones import SmallCnn
from demur_training.recipe import Recipe
from demur_training.splits import draw_splits, named_shares
from demur_training.workflows.draft import export_draft
from support import tiny


def recipe(methods="", *settings, epochs=3, backbone="small"):
    names = resolve_methods(methods.split(",") if methods else ())
    options = parse_options(settings, names)
    return Recipe(
        methods=names, options=options, backbone=backbone, shape=(tiny.SIZE,) * 2, epochs=epochs
    )


def make_run(*arguments, device="cpu", **options):
    data = tiny.labelled(300, seed=5)
    splits = draw_splits(data, named_shares([50, 10, 20, 20]), seed=0)
    return Run(recipe(*arguments, **options), splits, Worker(torch.device(device)))


def fitted(run):
    trainer = run.trainer()
    trainer.run()
    return run.fit_frozen(trainer)


def drafted(run, *, torchscript=False):
    network = fitted(run)
    return export_draft(run, network, tiny.PREPROCESSING, torchscript=torchscript, provenance={})


def untrained(*arguments):
    torch.manual_seed(0)
    train = tiny.labelled(30, seed=5)
    return Network(recipe(*arguments), train, SmallCnn(train))
