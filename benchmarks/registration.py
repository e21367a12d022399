"""Registration against elastix, ANTs and greedy, on the shared pairs.

python -m benchmarks.registration [PART...] [--peers elastix ants greedy] [--pairs ID...]

accuracy: lung, brain and T1 to PD, with the speed of the whole command. chest: 20 pairs of radiographs.
discrete: what the dense levels, the polish and adapted labels each gain. metrics: each similarity.
storage: flipped, permuted and shifted copies. enlarged: brains at 1 mm. large: 512 × 512 × 300.
interchange: the warped image as ANTs and transformix make it from field.nrrd.
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.measuring import parse_parts, parser, print_table, timed
from benchmarks.pairs import (
    SETS,
    compare,
    folded_percent,
    landmarks,
    pairs_of,
    run_ours,
    run_peer,
    samples,
    score,
    stored_field,
)
from benchmarks.registration_sets import varied
from medmrf.files.images.image_files import read_image, write_image
from medmrf.files.tables.cases import read_case_table
from medmrf.files.tables.pairs import PairFiles
from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.imaging.resample import resample
from medmrf.registration.options import CHOICES, RegistrationOptions
from medmrf.registration.register import register
from medmrf.registration.transform import Transform

CHEST_PAIRS = 20


def accuracy(arguments, scratch):
    for name, unit in SETS.items():
        peers = [peer for peer in arguments.peers if name == "lung" or not peer.endswith("-mask")]
        compare(pairs_of(arguments, name), unit, peers, scratch, name)


def chest(arguments, scratch):
    """The peers run in this process, as importing them takes longer than a pair."""
    from benchmarks import registration_peers

    cases, rows = read_case_table(arguments.data / "chest-scr" / "test.csv")[: 2 * CHEST_PAIRS], []
    peers = [peer for peer in arguments.peers if not peer.endswith("-mask")]
    for first, second in zip(cases[::2], cases[1::2], strict=True):
        if arguments.pairs and first.id not in arguments.pairs:
            continue
        labels = {"fixed_labels": scratch / "fixed.png", "moving_labels": scratch / "moving.png"}
        for path, case in zip(labels.values(), (first.load(), second.load()), strict=True):
            lungs = np.where(case.masks["left_lung"], 2, case.masks["right_lung"]).astype(np.uint8)
            write_image(path, Image(lungs, case.image.grid))
        pair = PairFiles(first.id, first.image, second.image, **labels)
        images = read_image(pair.fixed), read_image(pair.moving)
        transform, seconds = timed(lambda images=images: register(*images))
        before = score(pair, Transform.identity(images[0].grid, images[1].grid))
        rows.append([before, score(pair, transform), folded_percent(transform), seconds])
        for peer in peers:
            paths = map(str, (pair.fixed, pair.moving, scratch / "peer.nrrd"))
            seconds = getattr(registration_peers, f"register_with_{peer}")(*paths)[0]
            found = stored_field(pair, scratch / "peer.nrrd")
            rows[-1] += [score(pair, found), folded_percent(found), seconds]
    header = [f"{name} {what}" for name in ("medmrf", *peers) for what in ("Jaccard %", "folded %", "s")]
    summary = [[name, *of(rows, axis=0).tolist()] for name, of in [("mean", np.mean), ("least", np.min)]]
    print_table([f"{len(rows)} pairs of test radiographs", "before", *header], summary)


def discrete(arguments, scratch):
    variants = {
        "default": [],
        "no dense levels": ["discrete.dense_levels=0"],
        "dense labels not adapted": ["discrete.reach_deviations=1e9"],
        "no polish": ["options.polish=False"],
        "no polish, stars not adapted": ["options.polish=False", "discrete.arm_range=1"],
    }
    rows = []
    for pair in samples(arguments):
        images = read_image(pair.fixed), read_image(pair.moving)
        register(*images, RegistrationOptions(polish=False, resolution_mm=8))  # Loads the compiled code.
        for name, changes in variants.items():
            options, settings = varied(changes)
            transform, seconds = timed(
                partial(register, *images, options, settings=settings), clock=time.process_time
            )
            rows.append([pair.id, name, score(pair, transform), seconds])
    print_table(["pair", "variant", "error mm or Dice %", "CPU s"], rows)


def metrics(arguments, scratch):
    rows = []
    for pair in samples(arguments):
        images = read_image(pair.fixed), read_image(pair.moving)
        found = (register(*images, RegistrationOptions(metric=name)) for name in CHOICES["metric"])
        rows.append([pair.id, *(score(pair, transform) for transform in found)])
    print_table(["error mm or Dice %", *CHOICES["metric"]], rows)


def restored(image, order=(0, 1, 2), flipped=(), motion=None):
    """Return the image with its axes reordered and flipped, and perhaps moved in the world."""
    voxels, affine = image.voxels.transpose(order), image.grid.affine[:, [*order, 3]]
    for axis in flipped:
        affine[:, 3] += (voxels.shape[axis] - 1) * affine[:, axis]
        affine[:, axis] *= -1
    return Image(np.flip(voxels, flipped), Grid(voxels.shape, affine if motion is None else motion @ affine))


def storage(arguments, scratch):
    rows, far = [], np.eye(4)
    far[0, 3] = 400
    for pair in pairs_of(arguments, "lung") + pairs_of(arguments, "multimodal"):
        fixed, moving = read_image(pair.fixed), read_image(pair.moving)
        points, truth = landmarks(pair)
        variants = [
            (fixed, moving, truth),
            (restored(fixed, flipped=(0, 2)), restored(moving, flipped=(1,)), truth),
            (restored(fixed, (2, 0, 1)), restored(moving, (1, 0, 2)), truth),
            (fixed, restored(moving, motion=far), apply_affine(far, truth)),
        ]
        found = [np.linalg.norm(register(a, b).to_moving(points) - c, axis=1).mean() for a, b, c in variants]
        rows.append([pair.id, float(found[0]), *(float(error - found[0]) for error in found[1:])])
    print_table(["pair", "error mm", "change: flipped", "permuted", "400 mm apart"], rows)


def resized(pair, shape_of, scratch):
    """Write a pair's images and labels on finer grids of the same extent."""
    paths = {}
    for name in "fixed", "moving", "fixed_labels", "moving_labels":
        if source := getattr(pair, name):
            image = read_image(source)
            shape = shape_of(image.grid)
            to_source = np.diag([*np.divide(image.grid.shape, shape), 1])
            to_source[:3, 3] = (to_source.diagonal()[:3] - 1) / 2
            grid, paths[name] = Grid(shape, image.grid.affine @ to_source), scratch / f"{name}.nii.gz"
            if "labels" in name:
                voxels = Transform.identity(grid, image.grid).to_fixed(image, labels=True).voxels
            else:
                voxels = np.rint(resample(image, grid).voxels).astype(image.voxels.dtype)
            write_image(paths[name], Image(voxels, grid))
    return replace(pair, fixed_mask=None, **paths)


def enlarged(arguments, scratch):
    pairs = (
        resized(pair, lambda grid: tuple(np.rint(grid.shape * grid.spacing).astype(int)), scratch)
        for pair in pairs_of(arguments, "brain")
    )
    compare(
        pairs, "Dice %", [peer for peer in arguments.peers if not peer.endswith("-mask")], scratch, "1 mm"
    )


def large(arguments, scratch):
    pair = resized(pairs_of(arguments, "lung")[0], lambda grid: (300, 512, 512), scratch)
    compare([pair], "error mm", [], scratch, "512 × 512 × 300")


def interchange(arguments, scratch):
    source, rows = pairs_of(arguments, "multimodal")[0], []
    pair = PairFiles("oblique", scratch / "fixed.nii.gz", scratch / "moving.nii.gz")
    for name, degrees, order, flipped in [
        ("fixed", (10, -15, 20), (0, 1, 2), (2,)),
        ("moving", (5, -10, 25), (1, 2, 0), (0,)),
    ]:
        motion = np.eye(4)
        motion[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
        write_image(getattr(pair, name), restored(read_image(getattr(source, name)), order, flipped, motion))
    run_ours(pair, scratch)
    ours = read_image(scratch / "out" / "warped.nii.gz").voxels
    for peer in "elastix", "ants":
        run_peer(
            "apply", peer, pair.fixed, pair.moving, scratch / "out" / "field.nrrd", scratch / "peer.nii.gz"
        )
        misses = np.abs(read_image(scratch / "peer.nii.gz").voxels - ours)
        rows.append([peer, float(misses.mean()), float(np.quantile(misses, 0.9999)), float(ours.max())])
    print_table(["warped by", "mean difference", "99.99th percentile", "brightest voxel"], rows)


def main():
    options = parser(__doc__)
    options.add_argument(
        "--peers",
        nargs="*",
        default=["elastix", "ants", "greedy"],
        choices=["elastix", "elastix-mask", "ants", "greedy"],
    )
    options.add_argument("--pairs", nargs="*", help="IDs; default: all")
    every_part = [accuracy, chest, discrete, metrics, storage, enlarged, large, interchange]
    arguments, parts = parse_parts(options, every_part)
    for part in parts:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"\n## {part.__name__}\n")
            part(arguments, Path(scratch))


if __name__ == "__main__":
    main()
