"""What the registration benchmarks share: running medmrf and its peers on a pair, and scoring them."""

import shutil
import sys

import numpy as np
import SimpleITK as sitk
from scipy.stats import spearmanr

from benchmarks import registration_sets
from benchmarks.measuring import print_table, run_medmrf, run_process
from medmrf.evaluation.pairs import jacobian_scores, overlap_scores
from medmrf.files.annotations.points import read_points
from medmrf.files.annotations.truth import read_labels_on
from medmrf.files.images.image_files import read_grid, read_image
from medmrf.files.stored.transforms import load_transform
from medmrf.files.tables.pairs import read_pair_table
from medmrf.imaging.resample import interpolate
from medmrf.registration.transform import Transform

TUNED_ON = {name for names in registration_sets.TUNED_ON.values() for name in names}
SETS = {"lung": "error mm", "brain": "Dice %", "multimodal": "error mm"}
ROUND_TRIP_POINTS = 20_000


def pairs_of(arguments, name):
    pairs = read_pair_table(arguments.data / f"reg-{name}" / "pairs.csv")
    return [pair for pair in pairs if not arguments.pairs or pair.id in arguments.pairs]


def samples(arguments):
    """One pair of each set, none of them tuned on."""
    wanted = arguments.pairs or ("dirlab04", "s3_s4", "t1_pd")
    return [pair for name in SETS for pair in pairs_of(arguments, name) if pair.id in wanted]


def landmarks(pair):
    grids = read_grid(pair.fixed), read_grid(pair.moving)
    paths = pair.fixed_points, pair.moving_points
    return [grid.to_world(read_points(path, grid)) for grid, path in zip(grids, paths, strict=True)]


def errors(pair, transform):
    fixed, moving = landmarks(pair)
    return np.linalg.norm(transform.to_moving(fixed) - moving, axis=1)


def score(pair, transform):
    """Return the mean landmark error, or else the Dice (Jaccard for pictures) in per cent."""
    if pair.fixed_points:
        return float(errors(pair, transform).mean())
    truth = read_labels_on(pair.fixed_labels, read_grid(pair.fixed))
    labels = read_labels_on(pair.moving_labels, read_grid(pair.moving))
    overlaps = overlap_scores(truth.voxels, transform.to_fixed(labels, labels=True).voxels)
    return 100 * overlaps["dice" if truth.ndim == 3 else "jaccard"]


def folded_percent(transform):
    return 100 * jacobian_scores(transform.jacobian().voxels)["folded_share"]


def round_trip(transform):
    grid = transform.fixed_grid
    indices = np.random.default_rng(0).random((ROUND_TRIP_POINTS, grid.ndim)) * (np.array(grid.shape) - 1)
    points = grid.to_world(indices)
    return float(np.linalg.norm(transform.to_fixed(transform.to_moving(points)) - points, axis=1).mean())


def run_ours(pair, scratch, *options):
    shutil.rmtree(scratch / "out", ignore_errors=True)
    process = run_medmrf("register", pair.fixed, pair.moving, "-o", scratch / "out", *options)
    return load_transform(scratch / "out"), process


def run_peer(*words):
    command = sys.executable, "-m", "benchmarks.registration_peers", *words
    return run_process(*command, ANTS_RANDOM_SEED="1").output


def peer_result(peer, pair, scratch, *mask):
    """Return the peer's transform, and the wall and CPU seconds of its registration alone."""
    field = scratch / "peer.nrrd"
    seconds = np.array(run_peer("register", peer, pair.fixed, pair.moving, field, *mask).split()[-2:], float)
    return stored_field(pair, field), seconds


def stored_field(pair, path):
    grid, field = read_grid(pair.fixed), sitk.GetArrayFromImage(sitk.ReadImage(path)).astype(np.float32)
    return Transform(grid, read_grid(pair.moving), np.eye(grid.ndim + 1), grid, field)


def print_pairs(header, rows):
    """Print a row for each pair, then the means of the tuned half, of the other half and of all."""
    halves = {
        "mean, tuned on": [row for row in rows if row[0] in TUNED_ON],
        "mean, held out": [row for row in rows if row[0] not in TUNED_ON],
        "mean": rows,
    }
    means = [
        [name, *np.mean([row[1:] for row in half], axis=0).tolist()]
        for name, half in halves.items()
        if len(half) > 1
    ]
    print_table(header, rows + means)
    print()


def compare(pairs, unit, peers, scratch, title):
    rows, pooled = [], []
    for pair in pairs:
        # So short a run is easily disturbed, and the first may compile.
        transform, process = min((run_ours(pair, scratch) for _ in range(3)), key=lambda run: run[1])
        row = {title: pair.id, unit: score(pair, transform), "folded %": folded_percent(transform)}
        row |= {"there and back mm": round_trip(transform), "whole command s": process.seconds}
        row |= {"CPU s": process.cpu_seconds, "peak GB": process.peak_gb}
        if pair.fixed_points:
            doubts = read_image(scratch / "out" / "uncertainty.nii.gz")
            at_points = interpolate(doubts.voxels, doubts.grid.to_index(landmarks(pair)[0]))
            pooled.append([at_points, errors(pair, transform)])
            row["rank correlation of uncertainty"] = float(spearmanr(*pooled[-1]).statistic)
        if pair.fixed_mask:
            row["with mask"] = score(pair, run_ours(pair, scratch, "--fixed-mask", pair.fixed_mask)[0])
        for peer in peers:
            found, seconds = peer_result(peer.removesuffix("-mask"), pair, scratch, *masks_for(peer, pair))
            row |= {f"{peer} {unit}": score(pair, found), f"{peer} folded %": folded_percent(found)}
            row |= {
                f"{peer} s": seconds[0],
                f"speed against {peer}": seconds[0] / process.seconds,
                f"the same in CPU seconds, {peer}": seconds[1] / process.cpu_seconds,
            }
        rows.append(row)
    if rows:
        print_pairs(list(rows[0]), [list(row.values()) for row in rows])
    if len(pooled) > 1:
        print(f"Rank correlation over all landmarks: {spearmanr(*np.hstack(pooled)).statistic:.3f}\n")


def masks_for(peer, pair):
    return [pair.fixed_mask] if peer.endswith("-mask") else []
