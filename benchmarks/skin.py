"""What a skin model answers, clears and stops: the table in docs/skin.md.

python -m benchmarks.skin MODEL SKIN_FOLDER [FOREIGN_FOLDER]
"""

import csv
import sys
from pathlib import Path

import numpy as np

import demur
from demur.datasets import find_images
from demur.evaluation import intervals


def is_gated(answer):
    return answer.ood.flag or answer.quality.flag


def show(name, events, groups, among=None):
    weights = np.ones(len(groups)) if among is None else among * 1.0
    found = intervals.share(np.array(events), weights, groups)
    print(f"| {name} | {found.value:.1%} ({100 * found.low:.1f} to {100 * found.high:.1f}) |")


def main(model, skin, foreign=None):
    model = demur.load(model)
    rows = list(csv.DictReader(Path(skin, "test.csv").read_text().splitlines()))
    answers = model.predict_many(Path(skin, "images", f"{row['image_id']}.jpg") for row in rows)
    lesions = np.unique([row["lesion_id"] for row in rows], return_inverse=True)[1]
    truths, labels = (
        np.array([row["dx"] for row in rows]),
        np.array([a.label or "" for a in answers]),
    )
    calls, answered = np.array([each.triage.call for each in answers]), labels != ""
    cancer, called_cancer = (np.isin(each, model.info.critical) for each in (truths, labels))

    show("Answered", answered, lesions)
    show("Given a label other than mole", answered & (labels != "nv"), lesions)
    show("Wrong, of those answered", labels != truths, lesions, answered)
    show("Cancers given a safe label", answered & ~called_cancer, lesions, cancer)
    show("Stopped as foreign or spoilt", [*map(is_gated, answers)], lesions)
    show("Cleared", calls == "clear", lesions)
    show("Cancers not cleared (sensitivity)", calls != "clear", lesions, cancer)
    show("Cancers called urgent", calls == "urgent", lesions, cancer)
    show("Other lesions called urgent", calls == "urgent", lesions, ~cancer)
    if foreign:
        passed = [not is_gated(each) for each in model.predict_many(find_images([foreign]))]
        show("Foreign images that pass the gates", passed, np.arange(len(passed)))


if __name__ == "__main__":
    main(*sys.argv[1:])
