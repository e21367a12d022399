"""How much of the missing Dice five simulated clicks win, on the worst tenth of each set's test cases.

Each click goes to the deepest voxel of the connected error that costs its case the most Dice. It says
"inside" for the structure that is truly there, or else "outside" for the one that was found. The app runs the
same code.
"""

import math
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

import medmrf
from benchmarks.measuring import parser, print_table
from medmrf.review.corrections.correction import Correction
from medmrf.review.corrections.edits import Edit, arrays_of
from medmrf.review.corrections.layers import MaskLayers

SETS = ("chest-scr", "heart-acdc", "echo-camus")
CLICKS = 5


def mean_dice(masks, truth):
    sizes = ((2 * (masks[name] & true).sum(), masks[name].sum() + true.sum()) for name, true in truth.items())
    return float(np.mean([shared / total if total else 1 for shared, total in sizes]))


def largest_error(masks, truth):
    errors = []
    for name, true in truth.items():
        found = masks[name]
        for wrong in true & ~found, found & ~true:
            pieces, count = ndimage.label(wrong)
            if count:
                sizes = np.bincount(pieces.ravel())[1:]
                errors.append((sizes.max() / (found.sum() + true.sum()), name, pieces == sizes.argmax() + 1))
    return max(errors, key=lambda error: error[0])[1:]


def next_click(masks, truth, grid, are_exclusive):
    name, error = largest_error(masks, truth)
    depths = ndimage.distance_transform_edt(np.pad(error, 1), grid.spacing)
    # Of equally deep voxels, take the one amid the others.
    depths += 1e-3 * ndimage.gaussian_filter(depths, 3 * grid.spacing.min() / grid.spacing)
    voxel = np.array(np.unravel_index(depths.argmax(), depths.shape)) - 1
    there = [own for own in (truth if are_exclusive else [name]) if truth[own][tuple(voxel)]]
    return Edit("inside" if there else "outside", there[0] if there else name, voxel[None].astype(float))


def clicked(model, case, with_model):
    """Return the Dice before the clicks and after each, and each click's CPU seconds."""
    costs, truth = model.look(case.image), dict(case.masks)
    outline = costs.outline()
    masks = MaskLayers.of_masks(outline.masks, outline.label_values)
    correction = Correction(
        case.image, masks, arrays_of(outline), look=lambda _: costs if with_model else None
    )
    scores, seconds = [mean_dice(masks, truth)], []
    for _ in range(CLICKS):
        click, began = (
            next_click(masks, truth, case.image.grid, bool(outline.label_values)),
            time.process_time(),
        )
        correction.apply(click)
        seconds.append(time.process_time() - began)
        scores.append(mean_dice(masks, truth))
    return scores, seconds


def measure(options, name):
    path = options.models / f"{name}.medmrf"
    if not path.exists():
        medmrf.train_files(options.data / name / "train.csv", path)
    model, rows = medmrf.load_model(path), medmrf.read_case_table(options.data / name / options.table)

    def dice_of(row):
        case = row.load()
        return mean_dice(model.segment(case.image).masks, case.masks)

    worst = [row.load() for row in sorted(rows, key=dice_of)[: math.ceil(len(rows) / 10)]]
    for with_model in True, False:
        scores, seconds = map(
            np.array, zip(*(clicked(model, case, with_model) for case in worst), strict=True)
        )
        means = scores.mean(axis=0)
        won = 100 * (means[-1] - means[0]) / (1 - means[0])
        worse = int((scores[:, -1] < scores[:, 0]).sum())
        yield (
            name,
            with_model,
            len(worst),
            100 * means[0],
            100 * means[-1],
            won,
            worse,
            float(np.median(seconds)),
        )


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("sets", nargs="*", default=SETS)
    arguments.add_argument("--table", default="test.csv", help="the table of cases; tune only on train.csv")
    arguments.add_argument(
        "--models", type=Path, default=Path("benchmarks/results"), help="has SET.medmrf, or gets it"
    )
    given = arguments.parse_args()
    header = ["set", "log-odds", "cases", "Dice before", "after", "won %", "made worse", "CPU s a click"]
    print_table(header, (row for name in given.sets for row in measure(given, name)))
