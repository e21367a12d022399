"""Learning from masks: hearts, hippocampi and fetal heads.

    python -m benchmarks.organs PART...

`heart` writes the model that `regions`, `wide` and `curve` use.
"""

from dataclasses import replace

import numpy as np

import medmrf
from benchmarks.measuring import RESULTS, print_table, run_medmrf, run_parts
from benchmarks.outlines import broken, load_cases, outline_all, print_scores, segment_by_command

HEART_MODEL = RESULTS / "heart-acdc.medmrf"
LEFT_VENTRICLE = "label_3"


def _train_and_score(options, name):
    model, table = RESULTS / f"{name}.medmrf", options.data / name / "test.csv"
    training = run_medmrf("train", options.data / name / "train.csv", "-o", model)
    scores, results, run = segment_by_command(table, model)
    print_scores(scores)
    cases = load_cases(table)
    outlines = outline_all(medmrf.load_model(model), cases)
    flagged = sum(outline.needs_review for outline in outlines)
    print_table(
        ["training, s", "peak GB", "s a case in a batch", "cases", "in pieces", "flagged"],
        [
            [
                training.seconds,
                training.peak_gb,
                run.seconds / len(results),
                len(cases),
                sum(map(broken, outlines)),
                flagged,
            ]
        ],
    )
    return outlines, cases


def heart(options):
    outlines, cases = _train_and_score(options, "heart-acdc")
    print_table(["mean error of the ejection fraction, points"], [[_ejection_error(outlines, cases)]])


def _ejection_error(outlines, cases):
    errors = []
    for patient in {case.patient for case in cases}:
        phases = [
            (found, case) for found, case in zip(outlines, cases, strict=True) if case.patient == patient
        ]
        volumes = np.array([[each.masks[LEFT_VENTRICLE].sum() for each in phase] for phase in phases])
        systole, diastole = volumes[volumes[:, 1].argsort()]
        found, truth = 100 * (1 - systole / diastole)
        errors.append(abs(found - truth))
    return float(np.mean(errors))


def hippocampus(options):
    _train_and_score(options, "hippocampus")


def ultrasound(options):
    _train_and_score(options, "ultrasound-hc18")


def regions(options):
    """The paper's data term. Training with `--appearance regions` gives this same model."""
    model = medmrf.load_model(HEART_MODEL)
    model = replace(model, priors=tuple(replace(prior, data_term="regions") for prior in model.priors))
    cases = load_cases(options.data / "heart-acdc/test.csv")
    print_scores(medmrf.evaluate(outline_all(model, cases), cases))


def widened(case, surround, random):
    """Return a case in a field twice as wide, off its centre."""
    before = [random.integers(size // 4, 3 * size // 4) for size in case.image.grid.shape[1:]]
    margins = [(0, 0), *((n, size - n) for n, size in zip(before, case.image.grid.shape[1:], strict=True))]
    voxels = case.image.voxels
    if surround == "black":
        wide = np.pad(voxels, margins)
    else:
        # Mirrored anatomy, in which the copies of the heart are swapped for the patient's own outer ring.
        heart = np.any(list(case.masks.values()), axis=(0, 1))
        rows, columns = (slice(max(n.min() - 6, 0), n.max() + 7) for n in np.nonzero(heart))
        heartless = voxels.copy()
        ring = np.concatenate([voxels[:, :, : columns.start], voxels[:, :, columns.stop :]], axis=2)
        heartless[:, rows, columns] = np.pad(ring, [(0, 0), (0, 0), (0, voxels.shape[2])], "symmetric")[
            :, rows, : heartless[:, rows, columns].shape[2]
        ]
        wide = np.pad(heartless, margins, "symmetric")
        wide[:, *(slice(n, n + size) for n, size in zip(before, voxels.shape[1:], strict=True))] = voxels
    masks = {name: np.pad(mask, margins) for name, mask in case.masks.items()}
    return replace(case, image=medmrf.Image.from_array(wide, case.image.grid.spacing), masks=masks)


def wide(options):
    model, cases, rows = medmrf.load_model(HEART_MODEL), load_cases(options.data / "heart-acdc/test.csv"), []
    for surround in ("none", "black", "tissue"):
        random = np.random.default_rng(0)
        changed = cases if surround == "none" else [widened(case, surround, random) for case in cases]
        rows.append([surround, 100 * medmrf.evaluate(outline_all(model, changed), changed).mean("dice")])
    print_table(["surround", "mean Dice %"], rows)


def curve(options):
    """Accuracy against the number of training cases, at the quick effort."""
    from matplotlib.figure import Figure

    training, test = (load_cases(options.data / "heart-acdc" / name) for name in ("train.csv", "test.csv"))
    order, rows = np.random.default_rng(0).permutation(len(training)), []
    for count in (5, 10, 20, len(training)):
        model = medmrf.train([training[n] for n in order[:count]], medmrf.TrainingOptions(effort="quick"))
        scores = medmrf.evaluate(outline_all(model, test), test)
        rows.append([count, *(100 * scores.mean("dice", f"label_{value}") for value in (1, 2, 3))])
    header = ["training volumes", "right ventricle", "myocardium", "left ventricle"]
    print_table(header, rows)
    figure = Figure((5, 3), layout="constrained")
    axes, (counts, *dice) = figure.subplots(), np.transpose(rows)
    axes.semilogx(counts, np.transpose(dice), "o-", label=header[1:])
    axes.set(xlabel=header[0], ylabel="Dice %")
    axes.set_xticks(counts, counts.astype(int))
    axes.minorticks_off()
    axes.legend(frameon=False)
    figure.savefig(RESULTS / "learning-curve.png", dpi=110)


if __name__ == "__main__":
    run_parts(__doc__, [heart, hippocampus, ultrasound, regions, wide, curve])
