"""Templates, atlas fusion and motion correction, with ANTs beside them if `--ants` is given.

Times are CPU seconds: medmrf's for its whole command, and those of ANTs for the work alone, on one thread.
"""

import csv
import os
import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import medmrf
from benchmarks.measuring import parse_parts, parser, print_table, run_medmrf, run_titled, timed

SUBJECTS = range(1, 7)
TUNED_SUBJECTS = 2


def write_table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["id", "image", "labels"], *rows])
    return path


def brains(data):
    folder = (data / "reg-brain").resolve()
    return [[f"s{n}", folder / f"s{n}_t1.nii.gz", folder / f"s{n}_labels.nii.gz"] for n in SUBJECTS]


def hippocampi(data, split):
    rows = medmrf.read_case_table((data / "hippocampus" / f"{split}.csv").resolve())
    return [[row.id, row.image, row.labels] for row in rows]


def dice(found, truth):
    found, truth = (np.asarray(each).astype(np.intp).ravel() for each in (found, truth))
    size = max(found.max(), truth.max()) + 1
    shared, totals = (
        np.bincount(truth[found == truth], minlength=size),
        np.bincount(np.r_[found, truth], minlength=size),
    )
    values = np.unique(truth)[1:]
    return float(100 * (2 * shared[values] / totals[values]).mean())


def labels_of(path):
    return medmrf.read_labels(path).voxels


def load_ants():
    os.environ.update(ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS="1", ANTS_RANDOM_SEED="1")
    import ants

    return ants


def fuse(folder, targets, labelled):
    """Return each target's Dice, and the CPU seconds a target."""
    table, out = write_table(folder / "atlases.csv", labelled), folder / targets[0][0]
    run = run_medmrf("segment", write_table(folder / "new.csv", targets), "--atlases", table, "-o", out)
    scores = [dice(labels_of(out / name / "labels.nii.gz"), labels_of(truth)) for name, _, truth in targets]
    return scores, run.cpu_seconds / len(targets)


def fuse_by_ants(target, labelled):
    ants = load_ants()
    fixed, images, labels = ants.image_read(str(target[1])), [], []
    for _, image, truth in labelled:
        found = ants.registration(fixed, ants.image_read(str(image)), "SyN")
        images.append(found["warpedmovout"])
        labels.append(
            ants.apply_transforms(
                fixed, ants.image_read(str(truth)), found["fwdtransforms"], "nearestNeighbor"
            )
        )
    is_labelled = ants.iMath(sum(labels[1:], labels[0]).threshold_image(0.5, 1e9), "MD", 1)
    fused = ants.joint_label_fusion(
        fixed, is_labelled, images, label_list=labels, rad=2, r_search=2, max_lab_plus_one=True
    )
    return dice(fused["segmentation"].numpy(), ants.image_read(str(target[2])).numpy())


def cortex(options):
    six = brains(options.data)
    with tempfile.TemporaryDirectory() as folder:
        found = [fuse(Path(folder), [one], [other for other in six if other != one]) for one in six]
    scores, seconds = [score for (score,), _ in found], np.mean([each for _, each in found])
    rows = [
        ["all six", np.mean(scores), seconds],
        ["those not tuned on", np.mean(scores[TUNED_SUBJECTS:]), ""],
    ]
    print_table(["each brain from the other five", "Dice %", "CPU s a case"], rows)


def hippocampus(options):
    ten, tests = hippocampi(options.data, "train")[:10], hippocampi(options.data, "test")
    with tempfile.TemporaryDirectory() as folder:
        scores, seconds = fuse(Path(folder), tests, ten)
    rows = [["all test cases", np.mean(scores), seconds]]
    if options.ants:
        theirs, seconds = timed(
            lambda: [fuse_by_ants(one, ten) for one in tests[:10]], clock=time.process_time
        )
        rows += [
            ["the first ten", np.mean(scores[:10]), ""],
            ["those ten, by ANTs", np.mean(theirs), seconds / 10],
        ]
    print_table(["from ten atlases", "Dice %", "CPU s a case"], rows)


def mutual_dice(label_maps):
    return float(np.mean([dice(*pair) for pair in combinations(label_maps, 2)]))


def built_template(rows, out):
    """Return the command's figures, the transforms by ID, and the Dice between the labels on the template."""
    run = run_medmrf("template", write_table(out.with_suffix(".csv"), rows), "-o", out)
    transforms = {name: medmrf.load_transform(out / name) for name, *_ in rows}
    carried = [transforms[name].to_fixed(medmrf.read_labels(labels)).voxels for name, _, labels in rows]
    return run, transforms, mutual_dice(carried)


def template(options):
    six = brains(options.data)
    with tempfile.TemporaryDirectory() as folder:
        run, transforms, agreement = built_template(six, Path(folder, "forwards"))
        _, backwards, _ = built_template(six[::-1], Path(folder, "backwards"))
        image = medmrf.read_image(Path(folder, "forwards", "template.nii.gz")).voxels
    mean = np.mean([each.field for each in transforms.values()], axis=0)
    rows = {
        "length of the mean displacement, mm": np.linalg.norm(mean, axis=-1)[image > image.mean()].mean(),
        "change in another order, mm": max(
            np.abs(backwards[n].field - t.field).max() for n, t in transforms.items()
        ),
        "least Jacobian": min(each.jacobian().voxels.min() for each in transforms.values()),
        "Dice % between the cases' labels on the template": agreement,
        "CPU s": run.cpu_seconds,
    }
    print_table(["six brains", ""], [[name, float(value)] for name, value in rows.items()])


def template_by_ants(options):
    if not options.ants:
        return
    ants, three = load_ants(), brains(options.data)[-3:]
    with tempfile.TemporaryDirectory() as folder:
        run, _, agreement = built_template(three, Path(folder, "out"))
    images = [ants.image_read(str(row[1])) for row in three]
    mean, seconds = timed(lambda: ants.build_template(image_list=images), clock=time.process_time)
    # ANTs keeps no transforms, so they are found again, outside its time.
    maps = [ants.registration(mean, image, "SyN")["fwdtransforms"] for image in images]
    theirs = [
        ants.apply_transforms(mean, ants.image_read(str(row[2])), each, "nearestNeighbor").numpy()
        for row, each in zip(three, maps, strict=True)
    ]
    rows = [["medmrf", agreement, run.cpu_seconds], ["ANTs", mutual_dice(theirs), seconds]]
    print_table(["three brains", "Dice % between their labels on the template", "CPU s"], rows)


def shaken_brain(data, path, count, subject=4):
    """Write frames of 3 mm, with motion of 2 mm and 2° an axis, 2% noise and a changing contrast."""
    brain, random = medmrf.read_image(brains(data)[subject - 1][1]), np.random.default_rng(0)
    fine, halving = brain.grid, np.diag([2.0, 2, 2, 1])
    halving[:3, 3] = 0.5
    grid = medmrf.Grid(tuple(size // 2 for size in fine.shape), fine.affine @ halving)
    centre, motions = fine.to_world(fine.corners().mean(axis=0)), np.tile(np.eye(4), (count, 1, 1))
    motions[:, :3, :3] = Rotation.from_rotvec(random.normal(0, 2, (count, 3)), degrees=True).as_matrix()
    motions[:, :3, 3] = centre - motions[:, :3, :3] @ centre + random.normal(0, 2, (count, 3))

    def frame(motion):
        to_brain = np.linalg.inv(motion @ fine.affine) @ fine.affine
        voxels = ndimage.affine_transform(brain.voxels / np.float32(255), to_brain, order=1)
        voxels = voxels.reshape([side for size in grid.shape for side in (size, 2)]).mean(axis=(1, 3, 5))
        power, gain = np.exp(random.normal(0, 0.1, 2))
        return medmrf.Image(255 * (gain * voxels**power + random.normal(0, 0.02, grid.shape)), grid)

    medmrf.write_frames(path, map(frame, motions), count, 2.0 * np.arange(count))
    return motions, fine.to_world(np.argwhere(brain.voxels > 0)[::500])


def error_left(motions, points, to_rest):
    """Return how far each of the brain's points still lies from its own mean place, on average."""
    places = np.array(
        [back(points @ m[:3, :3].T + m[:3, 3]) for m, back in zip(motions, to_rest, strict=True)]
    )
    return float(np.linalg.norm(places - places.mean(axis=0), axis=-1).mean())


def motion(options, count=30):
    with tempfile.TemporaryDirectory() as name:
        series, out = Path(name, "series.nii.gz"), Path(name, "out")
        known = shaken_brain(options.data, series, count)
        run = run_medmrf("motion", series, "-o", out)
        to_rest = [medmrf.load_transform(each).to_fixed for each in sorted((out / "transforms").iterdir())]
        rows = [["medmrf", error_left(*known, to_rest), run.cpu_seconds]]
        if options.ants:
            ants = load_ants()
            found, seconds = timed(
                lambda: ants.motion_correction(ants.image_read(str(series))), clock=time.process_time
            )
            inverses = [ants.read_transform(each[0]).invert() for each in found["motion_parameters"]]
            to_rest = [
                lambda points, each=each: [each.apply_to_point(p) for p in points] for each in inverses
            ]
            rows.append(["ANTs", error_left(*known, to_rest), seconds])
    print_table([f"{count} frames", "error left, mm", "CPU s"], rows)


def growth(options):
    """Ten times the frames, the cases or the atlases."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder, runs = Path(name), {"motion, 10 frames": [], "template, 7 hippocampi": []}
        seventy = hippocampi(options.data, "train") + hippocampi(options.data, "test")
        for times in 1, 10:
            shaken_brain(options.data, folder / "series.nii.gz", 10 * times)
            runs["motion, 10 frames"].append(
                run_medmrf("motion", folder / "series.nii.gz", "-o", folder / f"m{times}")
            )
            table = write_table(folder / "cases.csv", seventy[: 7 * times])
            runs["template, 7 hippocampi"].append(run_medmrf("template", table, "-o", folder / f"t{times}"))
        for title, (small, large) in runs.items():
            rows.append([title, large.cpu_seconds / small.cpu_seconds, large.peak_gb / small.peak_gb])
    print_table(["ten times", "times the CPU s", "times the memory"], rows)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--ants", action="store_true", help="run ANTs too; it needs antspyx")
    run_titled(*parse_parts(arguments, [cortex, hippocampus, template, template_by_ants, motion, growth]))
