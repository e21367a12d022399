"""How well a model knows its own errors, and which spoilt scans it flags.

python -m benchmarks.quality --models MODELS [SET ...]

MODELS holds SET.medmrf, trained on each set's train.csv with no options. All figures are from its test.csv.
"""

from pathlib import Path

import numpy as np

import medmrf
from benchmarks.measuring import parser, print_table
from benchmarks.spoiling import SPOILINGS

SETS = (
    "chest-scr",
    "heart-acdc",
    "hippocampus",
    "echo-camus",
    "abdomen-btcv",
    "ultrasound-hc18",
    "vessels-drive",
)


def dice(found, truth):
    return 2 * np.count_nonzero(found & truth) / (np.count_nonzero(found) + np.count_nonzero(truth))


def ordinary(model, cases):
    """Return each case's mean Dice, confidence and flag, and each structure's expected less true Dice."""
    rows, gaps = [], []
    for case in cases:
        outline = model.segment(case.image)
        true = {name: dice(outline.masks[name], mask) for name, mask in case.masks.items() if mask.any()}
        rows.append([np.mean(list(true.values())), outline.confidence, outline.needs_review])
        gaps += [outline.expected_dice[name] - own for name, own in true.items()]
    return *np.transpose(rows), 100 * np.array(gaps)


def main():
    options = parser(__doc__)
    options.add_argument("sets", nargs="*", default=SETS)
    options.add_argument("--models", type=Path, required=True)
    options.add_argument("--spoilt", type=int, default=12, help="the cases of a set to spoil in each way")
    arguments, rows, spoilt = options.parse_args(), [], []
    for name in arguments.sets:
        model = medmrf.load_model(arguments.models / f"{name}.medmrf")
        cases = medmrf.load_for_training(medmrf.read_case_table(arguments.data / name / "test.csv"))
        scores, confidences, flags, gaps = ordinary(model, cases)
        worst = np.argsort(scores)[: round(len(cases) / 10)]
        caught = np.isin(worst, np.argsort(confidences)[: round(len(cases) / 5)]).sum()
        shares = f"{caught} of {len(worst)}", f"{flags.sum():.0f} of {len(cases)}"
        rows.append([name, gaps.mean(), np.abs(gaps).mean(), *shares])
        chosen = cases[:: max(1, len(cases) // arguments.spoilt)][: arguments.spoilt]
        for spoil in SPOILINGS[model.ndim] if "shape" in model.kinds.values() else ():
            flagged = sum(model.segment(spoil(case, turn)).needs_review for turn, case in enumerate(chosen))
            spoilt.append([name, spoil.__name__.replace("_", " "), f"{flagged} of {len(chosen)}"])
    print_table(
        ["set", "expected less true Dice", "its size", "worst tenth in the least sure fifth", "flagged"], rows
    )
    print_table(["set", "scans", "flagged"], spoilt)


if __name__ == "__main__":
    main()
