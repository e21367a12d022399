"""How well a registration's uncertainty ranks its errors.

python -m benchmarks.uncertainty [PART...]

known: scans bent by a known field, with noise. rounding: how much of the lungs' error is the landmarks' own.
"""

import numpy as np
from scipy import ndimage
from scipy.stats import spearmanr

import medmrf
from benchmarks.measuring import print_table, run_parts
from benchmarks.registration_sets import load

# None of these served for tuning.
SCANS = {
    "lung CT": "reg-lung/dirlab09/fixed.nii.gz",
    "brain MR": "reg-brain/s3_t1.nii.gz",
    "abdominal CT": "reg-abdomen-ct/ct05.nii.gz",
    "radiograph": "chest-scr/images/JPCLN100.png",
}
# The field is smoothed noise: the width of each part, and its deviation, in voxels.
WAVES = (14, 2), (5, 0.5)
NOISE_SHARE = 0.03


def bent(image, random):
    """Return a noisy pair, and where each voxel of the first lies in the second."""
    shape, places = image.grid.shape, np.indices(image.grid.shape, float)
    for width, deviation in WAVES:
        steps = np.array([ndimage.gaussian_filter(random.normal(size=shape), width) for _ in shape])
        places += deviation * steps / steps.std()
    pair = ndimage.map_coordinates(image.voxels, places, float, mode="nearest"), image.voxels
    noise = NOISE_SHARE * np.ptp(image.voxels.astype(float))
    return [medmrf.Image(each + random.normal(0, noise, shape), image.grid) for each in pair], places


def known(arguments):
    rows = []
    for name, path in SCANS.items():
        image = medmrf.read_image(arguments.data / path)
        pair, places = bent(image, np.random.default_rng(0))
        transform, inner = medmrf.register(*pair), (slice(6, -6, 3),) * image.ndim
        here, there = (
            image.grid.to_world(np.moveaxis(each, 0, -1)[inner].reshape(-1, image.ndim))
            for each in (np.indices(image.grid.shape), places)
        )
        is_body = (image.voxels > image.voxels.min())[inner].ravel()
        errors = np.linalg.norm(transform.to_moving(here) - there, axis=1)[is_body]
        expected = transform.uncertainty().voxels[inner].ravel()[is_body]
        rows.append([name, spearmanr(expected, errors)[0], float(np.median(expected) / np.median(errors))])
    print_table(["scan", "rank correlation", "median uncertainty over median error"], rows)


def rounding(arguments):
    """DIR-Lab's landmarks lie on the voxels of scans that are not here, so a true map misses them too."""
    rows = []
    for pair in load(arguments.data, "lung"):
        if pair.id.startswith("dirlab"):
            transform, marked = medmrf.register(*pair.images), pair.points[1] - pair.points[0]
            gaps = (np.diff(np.unique(along.round(2))) for along in marked.T)
            voxel = np.array([each[each > 0.3].min() for each in gaps])
            found = (transform.to_moving(pair.points[0]) - pair.points[0]) / voxel
            least, errors = np.linalg.norm((found - found.round()) * voxel, axis=1), pair.scores(transform)
            rows.append([pair.id, errors.mean(), least.mean(), spearmanr(least, errors)[0]])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0).tolist()])
    print_table(["pair", "error, mm", "way to the nearest voxel, mm", "their rank correlation"], rows)


if __name__ == "__main__":
    run_parts(__doc__, [known, rounding])
