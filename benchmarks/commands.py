"""Every command and its Python twin on phantoms of three sizes, beside the fastest peer that installs.

    python -m benchmarks.commands [--sizes small usual tenfold] [--peers SIZE...] [--cold] PART...

Times are wall seconds. A command's includes its start. Its twin runs in this process, from the same files
to the same files, and so does a peer. `--cold` adds each command's first run after an install.
"""

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

import medmrf
from benchmarks import registration_peers
from benchmarks.anatomy import ct_phantom
from benchmarks.cohorts import write_table
from benchmarks.measuring import parse_parts, parser, print_table, run_medmrf, timed
from medmrf.runtime.threads import thread_count


class Size(NamedTuple):
    scan: tuple[int, int, int]
    cases: int
    frames: int
    lattice_side: int


SIZES = {
    "small": Size((40, 64, 64), 3, 5, 100),
    "usual": Size((100, 160, 160), 6, 30, 400),
    "tenfold": Size((216, 344, 344), 60, 300, 1265),
}
# A cohort grows in its number of scans, each of this shape.
COHORT_SCAN = SIZES["small"].scan
TRAINING_STEPS = 50
LABELS = 12


class Task(NamedTuple):
    words: list
    twin: Callable
    peer: str = ""
    by_peer: Callable | None = None


class Inputs:
    """The files of one size, each written when it is first needed."""

    def __init__(self, size, folder):
        self.size, self.folder, self.out = size, folder, folder / "out"
        folder.mkdir(exist_ok=True)

    def row(self, seed, shape):
        name = f"ct{seed}_{shape[0]}"
        image, labels = self.folder / f"{name}.nii.gz", self.folder / f"{name}_labels.nii.gz"
        if not image.exists():
            case = ct_phantom(seed, shape)
            medmrf.write_image(image, case.image)
            values = sum(np.uint8(value) * case.masks[name] for name, value in case.label_values.items())
            medmrf.write_image(labels, medmrf.LabelMap(values, case.image.grid))
        return name, image, labels

    def cohort(self, count):
        return write_table(self.folder / f"{count}.csv", [self.row(n, COHORT_SCAN) for n in range(count)])

    @cached_property
    def scan(self):
        return self.row(100, self.size.scan)

    @cached_property
    def pair(self):
        return self.scan[1], self.row(101, self.size.scan)[1]

    @cached_property
    def model(self):
        path = self.folder.parent / "organs.medmrf"
        if not path.exists():
            medmrf.train_files(self.cohort(4), path, medmrf.TrainingOptions(steps=3 * TRAINING_STEPS))
        return path

    @cached_property
    def segmented(self):
        medmrf.segment_files([self.scan[1]], self.model, self.folder / "segmented")
        return self.folder / "segmented"

    @cached_property
    def registered(self):
        medmrf.register_files(*self.pair, self.folder / "registered")
        return self.folder / "registered"


def info(files):
    path = files.scan[1]
    return Task(["info", path], partial(medmrf.describe, path), "SimpleITK", partial(sitk.ReadImage, path))


def train(files):
    table, model = files.cohort(files.size.cases), files.out / "model.medmrf"
    twin = partial(medmrf.train_files, table, model, medmrf.TrainingOptions(steps=TRAINING_STEPS))
    return Task(["train", table, "--steps", TRAINING_STEPS, "-o", model], twin)


def segment(files):
    scan, model = files.scan[1], files.model
    twin = partial(medmrf.segment_files, [scan], model, files.out)
    return Task(["segment", scan, "--model", model, "-o", files.out], twin)


def evaluate(files):
    (name, _, truth), out = files.scan, files.segmented
    table = write_table(files.folder / "truth.csv", [files.scan])

    def by_itk():
        maps = [sitk.ReadImage(path, sitk.sitkUInt8) for path in (truth, out / name / "labels.nii.gz")]
        sitk.LabelOverlapMeasuresImageFilter().Execute(*maps)
        for value in np.unique(sitk.GetArrayViewFromImage(maps[1]))[1:].tolist():
            sitk.HausdorffDistanceImageFilter().Execute(*(each == value for each in maps))

    return Task(["evaluate", out, table], partial(medmrf.evaluate_files, out, table), "SimpleITK", by_itk)


def report(files):
    return Task(["report", files.segmented], partial(medmrf.write_report, files.segmented))


def register(files):
    by_greedy = partial(registration_peers.register_with_greedy, *files.pair, files.out / "field.nrrd")
    twin = partial(medmrf.register_files, *files.pair, files.out)
    return Task(["register", *files.pair, "-o", files.out], twin, "greedy", by_greedy)


def warp(files):
    (fixed, moving), found, out = files.pair, files.registered, files.out / "warped.nii.gz"

    def by_itk():
        field = sitk.DisplacementFieldTransform(sitk.ReadImage(found / "field.nrrd", sitk.sitkVectorFloat64))
        sitk.WriteImage(sitk.Resample(sitk.ReadImage(moving), sitk.ReadImage(fixed), field), out)

    words = ["warp", moving, "--transform", found, "--to", "fixed", "-o", out]
    return Task(words, partial(medmrf.warp_file, moving, found, "fixed", out), "SimpleITK", by_itk)


def _read_by_ants(table):
    import ants

    rows = medmrf.read_case_table(table)
    return ants, *([ants.image_read(str(getattr(row, key))) for row in rows] for key in ("image", "labels"))


def template(files):
    table = files.cohort(files.size.cases)

    def by_ants():
        ants, images, _ = _read_by_ants(table)
        ants.build_template(image_list=images)

    twin = partial(medmrf.template_files, table, files.out)
    return Task(["template", table, "-o", files.out], twin, "ANTs", by_ants)


def atlases(files):
    table, scan = files.cohort(files.size.cases), files.row(100, COHORT_SCAN)[1]

    def by_ants():
        """The registrations alone, without the fusion."""
        ants, images, labels = _read_by_ants(table)
        fixed = ants.image_read(str(scan))
        for image, truth in zip(images, labels, strict=True):
            found = ants.registration(fixed, image, "SyN")["fwdtransforms"]
            ants.apply_transforms(fixed, truth, found, "nearestNeighbor")

    twin = partial(medmrf.segment_by_atlases, [scan], table, files.out)
    return Task(["segment", scan, "--atlases", table, "-o", files.out], twin, "ANTs, unfused", by_ants)


def motion(files):
    still, series = ct_phantom(0, COHORT_SCAN).image, files.folder / "series.nii.gz"
    shifts = np.random.default_rng(0).integers(-1, 2, (files.size.frames, 3))
    frames = (medmrf.Image(np.roll(still.voxels, shift, (0, 1, 2)), still.grid) for shift in shifts)
    medmrf.write_frames(series, frames, len(shifts))

    def by_ants():
        import ants

        ants.motion_correction(ants.image_read(str(series)))

    twin = partial(medmrf.motion_files, series, files.out)
    return Task(["motion", series, "-o", files.out], twin, "ANTs", by_ants)


def solve(files):
    """A noisy picture of waves, restored under a truncated linear prior."""
    side, labels, path = files.size.lattice_side, np.arange(LABELS), files.folder / "energy.npz"
    y, x = np.mgrid[:side, :side]
    seen = LABELS / 2 + LABELS / 4 * (np.sin(x / 23) + np.sign(np.sin(y / 31)))
    seen += np.random.default_rng(0).normal(0, 1.5, seen.shape)
    nodes = y * side + x
    ends = [nodes[:, :-1], nodes[:-1]], [nodes[:, 1:], nodes[1:]]
    edges = np.stack([np.concatenate([each.ravel() for each in end]) for end in ends], axis=1, dtype="i4")
    unary = (10 * np.minimum(np.abs(seen.reshape(-1, 1) - labels), 4)).astype("i4")
    pairwise = np.minimum(np.abs(labels[:, None] - labels), 3).astype("i4")
    np.savez(path, unary=unary, edges=edges, weights=np.full(len(edges), 8, "i4"), pairwise=pairwise)

    def by_gco():
        from benchmarks.graph_cuts import gco_expansion

        gco_expansion(dict(np.load(path)))

    words = ["solve", path, "--method", "fastpd"]
    return Task(words, lambda: medmrf.solve(medmrf.read_energy(path), "fastpd"), "GCO", by_gco)


def measured(task, files, is_first, options, has_peer):
    """Return the cells of one row. A part's first size also loads what its twin and its peer need."""

    def anew(function, *arguments, **named):
        shutil.rmtree(files.out, ignore_errors=True)
        files.out.mkdir()
        return function(*arguments, **named)

    repeats, cold = 1 + is_first, ""
    if is_first and options.cold:
        with tempfile.TemporaryDirectory() as cache:
            cold = anew(run_medmrf, *task.words, NUMBA_CACHE_DIR=cache).seconds
    twin = min(anew(timed, task.twin)[1] for _ in range(repeats))
    command = min(anew(run_medmrf, *task.words) for _ in range(repeats))
    cells = [cold, command.seconds, command.peak_gb, twin]
    if not (has_peer and task.by_peer):
        return [*cells, "", "", ""]
    peer = min(anew(timed, task.by_peer)[1] for _ in range(repeats))
    return [*cells, task.peer, peer, peer / twin]


def rows(options, parts, scratch):
    inputs = {name: Inputs(SIZES[name], scratch / name) for name in options.sizes}
    for part in parts:
        for number, (name, files) in enumerate(inputs.items()):
            yield [
                part.__name__,
                name,
                *measured(part(files), files, not number, options, name in options.peers),
            ]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    arguments.add_argument(
        "--peers", nargs="+", choices=SIZES, default=[], help="the sizes that peers run on"
    )
    arguments.add_argument("--cold", action="store_true", help="also run with nothing compiled")
    every = [info, train, segment, evaluate, report, register, warp, template, atlases, motion, solve]
    options, parts = parse_parts(arguments, every)
    os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = str(thread_count())
    header = ["command", "size", "cold s", "s", "peak GB", "Python s", "peer", "peer s", "times as fast"]
    with tempfile.TemporaryDirectory() as scratch:
        print_table(header, rows(options, parts, Path(scratch)))


if __name__ == "__main__":
    main()
