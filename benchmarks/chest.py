"""Accuracy, certificates, speed and robustness on chest radiographs.

    python -m benchmarks.chest PART...

`train` writes the model that most other parts use.
"""

import tempfile
from dataclasses import replace

import numpy as np
from scipy import ndimage, stats

import medmrf
from benchmarks.measuring import RESULTS, print_table, run_medmrf, run_parts, timed
from benchmarks.outlines import broken, load_cases, outline_all, print_scores, segment_by_command
from medmrf.imaging.descriptors import daisy
from medmrf.runtime.threads import limit_threads, map_in_threads
from medmrf.segmentation.appearance.network.layers.layout import Layout, aligned_zeros
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import convolve
from medmrf.segmentation.appearance.network.unet import aligned_copy

MODEL = RESULTS / "chest.medmrf"
LUNGS = ("right_lung", "left_lung")


def train(options):
    run = run_medmrf("train", options.data / "chest-scr/train.csv", "-o", MODEL)
    print_table(["training on 123 images, s", "peak GB"], [[run.seconds, run.peak_gb]])


def accuracy(options):
    """The three commands, as a user runs them."""
    scores, results, run = segment_by_command(options.data / "chest-scr/test.csv", MODEL)
    print_scores(scores)
    header = ["s an image in a batch", "gaps closed to 1e-4", "flagged", "images"]
    flagged = sum(result["needs_review"] for result in results)
    print_table(header, [[run.seconds / len(results), _closed(results), flagged, len(results)]])


def exact(options):
    _, results, run = segment_by_command(options.data / "chest-scr/test.csv", MODEL, "--exact")
    print_table(
        ["s an image with --exact", "gaps closed to 1e-4"], [[run.seconds / len(results), _closed(results)]]
    )


def _closed(results):
    return sum(result["energy"] - result["lower_bound"] <= 1e-4 * result["energy"] for result in results)


def start(options):
    """One image from a new process, with an empty cache of kernels and then with a full one."""
    image = options.data / "chest-scr/images/JPCLN001.png"
    with tempfile.TemporaryDirectory() as folder:
        cold, *warm = (
            run_medmrf(
                "segment", image, "--model", MODEL, "-o", f"{folder}/{run}", NUMBA_CACHE_DIR=folder
            ).seconds
            for run in range(4)
        )
    print_table(["first run, s", "later runs, s"], [[cold, float(np.median(warm))]])


def descriptors(options):
    from skimage.feature import daisy as peer

    picture = medmrf.read_image(options.data / "chest-scr/images/JPCLN001.png").voxels / np.float32(255)
    pixels = np.moveaxis(np.mgrid[15:241, 15:241], 0, -1)
    ours, our_time = timed(lambda: daisy(picture).at(pixels), 7)
    settings = {
        "step": 1,
        "radius": 15,
        "rings": 3,
        "histograms": 8,
        "orientations": 8,
        "normalization": "daisy",
    }
    theirs, their_time = timed(lambda: peer(picture, **settings), 3)
    assert ours.shape == theirs.shape
    print_table(
        ["dense DAISY, s", "scikit-image, s", "ratio"], [[our_time, their_time, their_time / our_time]]
    )


def convolution(options):
    """One layer of the network, against BLAS on the same product with its input already unfolded."""
    layout, width, random = Layout((32, 32)), 64, np.random.default_rng(0)
    shapes = {"source": (layout.size, width), "weights": (3, 3 * width, width), "bias": (width,)}
    source, weights, bias = aligned_copy(
        {name: random.random(shape) for name, shape in shapes.items()}
    ).values()
    result, runs = aligned_zeros(layout.size, width), layout.runs((3, 3))
    unfolded = random.random((layout.last - layout.first, 9 * width), np.float32)
    with limit_threads(1):
        _, ours = timed(
            lambda: convolve(source, runs, weights, bias, 1.0, result, layout.first, layout.last), 200
        )
        _, theirs = timed(lambda: unfolded @ weights.reshape(-1, width), 200)
    gigaflops = 2e-9 * unfolded.size * width
    print_table(
        ["GFLOP/s on one core", "BLAS", "ratio"], [[gigaflops / ours, gigaflops / theirs, theirs / ours]]
    )


def moved(case, random, enlargement=1.0, shift=0.0, zoom=1.0, degrees=0.0, aspect=1.0, gamma=1.0):
    """Return a case in another pose, on black, with the shift and the turn in a random direction."""
    size = np.array(case.image.grid.shape)
    shape = np.rint(size * enlargement * [1, aspect]).astype(int)
    angle = np.radians(degrees) * random.choice([-1, 1])
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / enlargement / zoom
    offset = (size - 1) / 2 + shift * size * random.choice([-1, 1], 2) - matrix @ (shape - 1) / 2

    def warp(values):
        return ndimage.affine_transform(values.astype(float), matrix, offset, tuple(shape), order=1)

    voxels = np.rint(255 * (warp(case.image.voxels) / 255) ** gamma).astype(np.uint8)
    return medmrf.Case(
        medmrf.Image.from_array(voxels), masks={name: warp(case.masks[name]) > 0.5 for name in LUNGS}
    )


def poses(options):
    changes = {"enlargement": 2.0, "shift": 0.07, "zoom": 0.8, "degrees": 5.0, "aspect": 1.3, "gamma": 1.5}
    trials = (
        {"unchanged": {}}
        | {name: {name: value} for name, value in changes.items()}
        | {"all at once": changes}
    )
    model, cases, rows = medmrf.load_model(MODEL), load_cases(options.data / "chest-scr/test.csv"), []
    for name, change in trials.items():
        random = np.random.default_rng(0)
        changed = [moved(case, random, **change) for case in cases]
        outlines = outline_all(model, changed)
        jaccard = 100 * medmrf.evaluate(outlines, changed).mean("jaccard")
        rows.append(
            [
                name,
                jaccard,
                (rows[0][1] if rows else jaccard) - jaccard,
                sum(o.needs_review for o in outlines),
            ]
        )
    print_table(["change", "lung Jaccard %", "loss", "flagged"], rows)


def review(options):
    """Another hospital, valid shapes, and how well the confidence and the flag find the bad cases."""
    model, rows, pooled = medmrf.load_model(MODEL), [], []
    for table in ("chest-scr/test.csv", "chest-montgomery/cases.csv"):
        cases = load_cases(options.data / table)
        outlines = outline_all(model, cases)
        scores = medmrf.evaluate(outlines, cases)
        print_scores(scores)
        quality = [
            np.mean([v for (_, m), v in case.values.items() if m == "jaccard"]) for case in scores.cases
        ]
        lungs = [np.mean([case.values[name, "jaccard"] for name in LUNGS]) for case in scores.cases]
        confidence = [outline.confidence for outline in outlines]
        pooled += zip(quality, lungs, confidence, strict=True)
        flagged = sum(outline.needs_review for outline in outlines)
        rows.append([table, len(cases), sum(map(broken, outlines)), flagged, _caught(quality, confidence)])
        if cases[0].landmarks:
            _print_landmark_confidence(outlines, cases)
    quality, lungs, confidence = zip(*pooled, strict=True)
    rows.append(["both, all structures scored", len(pooled), "", "", _caught(quality, confidence)])
    rows.append(["both, lungs only", len(pooled), "", "", _caught(lungs, confidence)])
    print_table(["set", "cases", "broken shapes", "flagged", "worst tenth among the least sure fifth"], rows)


def _caught(quality, confidence):
    worst, unsure = (
        np.argsort(quality)[: round(len(quality) / 10)],
        np.argsort(confidence)[: round(len(quality) / 5)],
    )
    return f"{np.isin(worst, unsure).sum()} of {len(worst)}"


def _print_landmark_confidence(outlines, cases):
    pairs = [
        (outline, case, name)
        for outline, case in zip(outlines, cases, strict=True)
        for name in case.landmarks
    ]
    errors = np.concatenate(
        [np.linalg.norm(o.landmarks[name] - c.landmarks[name], axis=1) for o, c, name in pairs]
    )
    confidence = np.concatenate([outline.landmark_confidence[name] for outline, _, name in pairs])
    print_table(
        ["rank correlation of landmark confidence with error"], [[stats.spearmanr(confidence, errors)[0]]]
    )


def strangers(options):
    model, chests = medmrf.load_model(MODEL), load_cases(options.data / "chest-scr/test.csv")[:40]
    kinds = {
        "upside down": [case.image.voxels[::-1, ::-1] for case in chests],
        "on its side": [case.image.voxels.T for case in chests],
        "ultrasound": [case.image.voxels for case in load_cases(options.data / "ultrasound-hc18/test.csv")],
        "blank or noise": [scale * np.random.default_rng(0).random((256, 256)) for scale in (0, 1)],
    }
    rows = [
        [
            kind,
            len(all_voxels),
            sum(map_in_threads(lambda v: model.segment(medmrf.Image.from_array(v)).needs_review, all_voxels)),
        ]
        for kind, all_voxels in kinds.items()
    ]
    print_table(["input", "images", "flagged"], rows)


def pins(options):
    """Pin each case's worst landmark to the truth."""
    model, rows = medmrf.load_model(MODEL), []
    for case in load_cases(options.data / "chest-scr/test.csv")[:40]:
        sighting = model.look(case.image)

        def errors(outline, case=case):
            return {
                name: np.linalg.norm(outline.landmarks[name] - case.landmarks[name], axis=1)
                for name in case.landmarks
            }

        before = errors(sighting.outline())
        name = max(before, key=lambda name: before[name].max())
        index = int(before[name].argmax())
        pin = {(name, index): np.clip(case.landmarks[name][index], 0, 255)}
        pinned, seconds = timed(lambda sighting=sighting, pin=pin: sighting.outline(pin))
        rows.append(
            [seconds, np.delete(before[name], index).mean(), np.delete(errors(pinned)[name], index).mean()]
        )
    header = ["re-solving, s", "error of the structure's other landmarks before, px", "after"]
    print_table(header, [np.mean(rows[1:], axis=0).tolist()])


def _train_and_score(options, cases, training=None):
    model, seconds = timed(lambda: medmrf.train(cases, training))
    test = load_cases(options.data / "chest-scr/test.csv")
    if not cases[0].landmarks:
        test = [replace(case, landmarks={}) for case in test]
    print(f"Trained on {len(cases)} cases in {seconds:.0f} s")
    print_scores(medmrf.evaluate(outline_all(model, test), test))


def few(options):
    _train_and_score(options, load_cases(options.data / "chest-scr/train.csv")[:10])


def masks(options):
    _train_and_score(
        options, [replace(case, landmarks={}) for case in load_cases(options.data / "chest-scr/train.csv")]
    )


def quick(options):
    for training in (medmrf.TrainingOptions(effort="quick"), medmrf.TrainingOptions("daisy")):
        print(training.appearance, training.effort)
        _train_and_score(options, load_cases(options.data / "chest-scr/train.csv"), training)


if __name__ == "__main__":
    of_the_model = [accuracy, exact, start, poses, review, strangers, pins]
    run_parts(__doc__, [train, *of_the_model, few, masks, quick, descriptors, convolution])
