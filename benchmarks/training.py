"""What training costs: its speed, and its memory with many large scans.

    python -m benchmarks.training PART... [--baseline MEDMRF] [--scans N]

`speed` compares with the `medmrf` command of another release.
"""

import resource
import time
from functools import cache, partial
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
    timed,
)
from benchmarks.outlines import segment_by_command
from medmrf.imaging.case import LabelMasks, LazyCase, LazyCases

CT_SHAPE, CT_SPACING_MM = (200, 512, 512), (2.0, 0.8, 0.8)
# Centre and radii in mm, and Hounsfield units.
ORGANS = {
    "liver": ((230, 190, 130), (75, 70, 70), 110),
    "spleen": ((240, 250, 310), (45, 35, 25), 120),
    "kidney": ((130, 260, 290), (50, 25, 28), 190),
    "gland": ((195, 235, 235), (18, 12, 3), 80),
}


def speed(options):
    tables, model = options.data / "chest-scr", RESULTS / "chest.medmrf"
    ours = run_medmrf("train", tables / "train.csv", "-o", model)
    summary = segment_by_command(tables / "test.csv", model)[0].summary()
    jaccard = 100 * np.mean([one.mean for (name, measure), one in summary.items() if measure == "jaccard"])
    rows = [["this release", ours.seconds, ours.cpu_seconds, jaccard]]
    if options.baseline:
        theirs = run_process(
            options.baseline, "train", tables / "train.csv", "-o", RESULTS / "baseline.medmrf"
        )
        rows.append(["the baseline", theirs.seconds, theirs.cpu_seconds, ""])
    print_table(["training on chest-scr", "s", "CPU s", "mean Jaccard %"], rows)


@cache
def _noisy_body():
    y, x = (np.arange(512) - 256) / 190, (np.arange(512) - 256) / 245
    body = np.where(y[:, None] ** 2 + x**2 < 1, 20, -1000).astype(np.int16)
    return body + np.random.default_rng(0).integers(-30, 30, (8, 512, 512), np.int16)


def ct_phantom(seed):
    """Four ellipsoids in a cylinder, on the grid of an ordinary CT."""
    random, labels = np.random.default_rng(seed), np.zeros(CT_SHAPE, np.uint8)
    voxels, shift = np.tile(_noisy_body(), (CT_SHAPE[0] // 8, 1, 1)), random.uniform(-10, 10, 3)
    for value, (centre, radii, hu) in enumerate(ORGANS.values(), 1):
        centre, radii = (centre + shift) / CT_SPACING_MM, radii * random.uniform(0.9, 1.1, 3) / CT_SPACING_MM
        box = tuple(map(slice, (centre - radii).astype(int), (centre + radii + 2).astype(int)))
        inside = (
            sum(((axis - c) / r) ** 2 for axis, c, r in zip(np.ogrid[box], centre, radii, strict=True)) < 1
        )
        labels[box][inside] = value
        voxels[box][inside] += hu - 20
    values = {name: value for value, name in enumerate(ORGANS, 1)}
    masks = LabelMasks(labels, {name: [value] for name, value in values.items()})
    return medmrf.Case(medmrf.Image.from_array(voxels, CT_SPACING_MM), {}, masks, values, str(seed))


def streaming(options):
    """Run it alone, since the peak is the process's. Further steps would take no further memory."""
    cases = LazyCases([LazyCase(str(seed), "", partial(ct_phantom, seed)) for seed in range(options.scans)])
    plan = {}
    train = partial(medmrf.train, cases, medmrf.TrainingOptions(steps=100), on_plan=plan.update)
    _, seconds = timed(train, clock=time.process_time)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print_table(["plan", ""], plan.items())
    print_table(["scans of 512 × 512 × 200", "CPU s", "peak GB"], [[options.scans, seconds, peak]])


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--baseline", type=Path, help="another release's medmrf command")
    arguments.add_argument("--scans", type=int, default=300, help="how many CT phantoms to stream")
    run_titled(*parse_parts(arguments, [streaming, speed]))
