"""Every segmentation set with one set of defaults, beside the network alone with its largest piece.

    python -m benchmarks.anatomy [--models FOLDER] PART...

A set's model is trained unless the folder already holds it as SET.medmrf.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import medmrf
from benchmarks.measuring import (
    RESULTS,
    parse_parts,
    parser,
    print_table,
    run_medmrf,
    run_process,
    run_titled,
)
from medmrf.runtime.threads import map_in_threads
from medmrf.shapes.pieces import only, ranked_pieces

# Overlaps and shares are printed as percentages.
MEASURES = {
    "dice": 100,
    "jaccard": 100,
    "piece_f1": 100,
    "centreline_dice": 100,
    "landmark_error": 1,
    "within_2mm": 100,
}
CT_SHAPE, CT_FIELD_MM = (300, 512, 512), np.array([375.0, 384, 384])
# Each organ's centre and radii in millimetres, in array order, and its Hounsfield units.
CT_ORGANS = {
    "liver": ((230, 170, 125), (80, 85, 85), 110),
    "spleen": ((245, 235, 300), (50, 45, 35), 130),
    "right_kidney": ((95, 245, 120), (52, 30, 28), 170),
    "left_kidney": ((120, 245, 265), (52, 30, 28), 200),
}


def _cases(table):
    return list(medmrf.load_for_training(medmrf.read_case_table(table)))


def _model(options, name, training_cases):
    path = options.models / f"{name}.medmrf"
    if not path.exists():
        medmrf.save_model(medmrf.train(training_cases()), path)
    return medmrf.load_model(path)


def _largest_piece(mask):
    pieces, by_size = ranked_pieces(mask, by_corners=True)
    return only(pieces, by_size[:1])


def _compare(models, cases):
    """Print the scores of each case's model: as it is, alone, and alone with each mask's largest piece."""

    def three(pair):
        look = pair[0].look(pair[1].image)
        alone = look.outline(no_prior=True)
        largest = replace(alone, masks={name: _largest_piece(mask) for name, mask in alone.masks.items()})
        return look.outline(), alone, largest

    outlines = zip(*map_in_threads(three, zip(models, cases, strict=True)), strict=True)
    scores = [medmrf.evaluate(own, cases) for own in outlines]
    model, measures = models[0], [measure for measure in MEASURES if measure in scores[0].measures]
    rows = [
        [f"mean {measure}", "", "", *(MEASURES[measure] * one.mean(measure) for one in scores)]
        for measure in measures
        if all(measure in one.measures for one in scores)
    ]
    for name in model.regions:
        if (name, "dice") in scores[0].summary():
            dice = [100 * one.mean("dice", name) for one in scores]
            rows.append([f"dice of {name}", model.kinds[name], model.prior_weights.get(name, 1.0), *dice])
    print_table(["", "kind", "weight", "medmrf", "network alone", "and its largest piece"], rows)


def _split(name, tested=None):
    def part(options):
        model = _model(options, name, lambda: _cases(options.data / name / "train.csv"))
        cases = _cases(options.data / (tested or f"{name}/test.csv"))[: options.cases]
        _compare([model] * len(cases), cases)

    part.__name__ = (tested or name).partition("/")[0]
    return part


def lesions(options):
    """Each patient from the other two."""
    cases = _cases(options.data / "lesions-ms")
    models = [
        _model(
            options, f"lesions-ms-without-{case.id}", lambda case=case: [c for c in cases if c is not case]
        )
        for case in cases
    ]
    _compare(models, cases)


def points(options):
    """Landmarks in 3D: the centres of the abdomen's kidneys, spleen and adrenals."""

    def marked(table):
        return [
            medmrf.Case(
                case.image,
                {
                    f"centre_{n}": np.argwhere(case.masks[f"label_{n}"]).mean(axis=0)[None]
                    for n in (1, 2, 3, 12, 13)
                },
                id=case.id,
            )
            for case in _cases(options.data / "abdomen-btcv" / table)
        ]

    model, cases = _model(options, "abdomen-points", lambda: marked("train.csv")), marked("test.csv")
    _compare([model] * len(cases), cases)


def ct_phantom(seed, shape):
    """Four lumpy organs in a body of soft tissue. A seed gives the same anatomy at any shape."""
    random, spacing = np.random.default_rng(seed), CT_FIELD_MM / shape
    places = [
        np.float32(step) * (axis + 0.5).astype("f4")
        for step, axis in zip(spacing, np.ogrid[*map(slice, shape)], strict=True)
    ]
    labels, shift = np.zeros(shape, np.uint8), random.uniform(-12, 12, 3)
    for value, (centre, radii, _) in enumerate(CT_ORGANS.values(), 1):
        sizes, phases = radii * random.uniform(0.88, 1.1, 3), random.uniform(0, 6, 3)
        offsets = [
            ((own - at) / size).astype("f4")
            for own, at, size in zip(places, centre + shift, sizes, strict=True)
        ]
        z, y, x = (
            own**2 + np.float32(0.08) * np.sin(4 * own + np.float32(phase))
            for own, phase in zip(offsets, phases, strict=True)
        )
        labels[z + y < 1 - x] = value
    voxels = np.array([20, *(organ[2] for organ in CT_ORGANS.values())], np.int16)[labels]
    voxels[:, (((places[1] - 192) / 150) ** 2 + ((places[2] - 192) / 185) ** 2 > 1)[0]] = -1000
    voxels += random.integers(-25, 26, shape, np.int16)
    values = {name: value for value, name in enumerate(CT_ORGANS, 1)}
    masks = {name: labels == value for name, value in values.items()}
    return medmrf.Case(medmrf.Image.from_array(voxels, spacing), masks=masks, label_values=values)


def large_ct(options):
    """Four organs in 512 × 512 × 300, through the command and through Python."""
    model, scan, case = options.models / "ct-phantom.medmrf", RESULTS / "ct.nii", ct_phantom(9, CT_SHAPE)
    if not model.exists():
        cases = [ct_phantom(seed, (100, 128, 128)) for seed in range(4)]
        medmrf.save_model(medmrf.train(cases, medmrf.TrainingOptions(steps=250)), model)
    medmrf.write_image(scan, case.image)
    code = "import medmrf, sys; medmrf.load_model(sys.argv[1]).segment(medmrf.read_image(sys.argv[2]))"
    runs = {
        "Python": run_process(sys.executable, "-c", code, model, scan),
        "command": run_medmrf("segment", scan, "--model", model, "-o", RESULTS / "ct", "--overwrite"),
    }
    print_table(["through", "s", "CPU s", "peak GB"], [[name, *run[:3]] for name, run in runs.items()])
    found = medmrf.read_labels(RESULTS / "ct/ct/labels.nii.gz").voxels
    pairs = [(found == value, case.masks[name]) for name, value in case.label_values.items()]
    print_table(CT_ORGANS, [[200 * (a & b).sum() / float(a.sum() + b.sum()) for a, b in pairs]])


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--models", type=Path, default=RESULTS, help="folder of trained models")
    arguments.add_argument("--cases", type=int, help="score only so many test cases")
    sets = (
        "chest-scr",
        "heart-acdc",
        "hippocampus",
        "ultrasound-hc18",
        "abdomen-btcv",
        "vessels-drive",
        "echo-camus",
        "ceph-isbi",
    )
    montgomery = _split("chest-scr", "chest-montgomery/cases.csv")
    run_titled(*parse_parts(arguments, [*map(_split, sets), montgomery, lesions, points, large_ct]))


if __name__ == "__main__":
    main()
