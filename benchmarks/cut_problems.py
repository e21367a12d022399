"""The energies and flow networks that the graph cuts are measured on, as plain arrays."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.segmentation import slic

import medmrf

# The image, its label map, the label to cut out, and the radius of a seed in voxels.
SEEDED = {
    "liver": ("abdomen-btcv", 0, 6, 8),
    "kidney": ("abdomen-btcv", 3, 2, 4),
    "spleen": ("abdomen-btcv", 7, 1, 6),
    "ventricle": ("heart-acdc", 0, 3, 5),
}


def grid_energy(data, name):
    return dict(np.load(data / f"energies/grid/{name}.npz"))


def halves_network(arrays):
    """Part the lower half of the labels from the upper half."""
    lower, upper = (half.min(axis=1).astype(float) for half in np.array_split(arrays["unary"], 2, axis=1))
    return arrays["edges"], arrays["weights"].astype(float), lower, upper


def labelled_volume(data, folder, row):
    lines = (data / folder / "train.csv").read_text().splitlines()
    cells = dict(zip(lines[0].split(","), lines[1 + row].split(","), strict=True))
    return [medmrf.read_image(data / folder / cells[column]).voxels for column in ("image", "labels")]


def organ_networks(data, name, sigma_share=0.5):
    """Cut an organ out of a whole volume: from a few seeds, and from a noisy estimate of every voxel."""
    folder, row, label, radius = SEEDED[name]
    image, labels = labelled_volume(data, folder, row)
    organ, random, lattice = labels == label, np.random.default_rng(0), medmrf.Lattice(image.shape)
    image = ndimage.gaussian_filter(image.astype(float), 0.7)
    steps = np.diff(image.ravel()[lattice.edges])
    weights = lattice.contrast_weights(image, sigma_share * np.sqrt(np.mean(steps**2)))

    def seeds(region, count):
        centres = np.zeros(image.size, bool)
        centres[random.choice(np.flatnonzero(region), count)] = True
        near = ndimage.maximum_filter(centres.reshape(image.shape), 2 * radius + 1)
        return 1e6 * (near & region).ravel()

    inside, outside = ndimage.binary_erosion(organ), ~ndimage.binary_dilation(organ, iterations=3)
    yield f"{name}, seeds", (lattice.edges, weights, seeds(inside, 5), seeds(outside, 20))
    odds = 8 * ndimage.gaussian_filter(organ - 0.5, 2) + random.normal(0, 2, image.shape)
    yield f"{name}, regions", (lattice.edges, 3 * weights, odds.clip(0).ravel(), (-odds).clip(0).ravel())


def _arrays(unary, edges, weights, cap):
    labels = np.arange(unary.shape[1])
    pairwise = np.minimum(abs(labels[:, None] - labels), cap)
    whole = (np.rint(part).astype(np.int32) for part in (unary, np.sort(edges), weights, pairwise))
    return dict(zip(("unary", "edges", "weights", "pairwise"), whole, strict=True))


def other_graphs(data, seed=0):
    """Yield metric energies on graphs that are not 2D grids: with Potts, and with a truncated linear cost."""
    random = np.random.default_rng(seed)
    image = labelled_volume(data, "abdomen-btcv", seed)[0].astype(float)
    image = 255 * (image - image.min()) / np.ptp(image)
    for kind, labels, cap in ("Potts", 8, 1), ("linear", 16, 4):
        means = np.linspace(0, 255, labels)
        part = image[10:42, 50:110, 50:110]
        noisy = (part + random.normal(0, 30, part.shape)).ravel()
        for connectivity, weight in (1, 24), (2, 8):
            edges = medmrf.Lattice(part.shape, connectivity=connectivity).edges
            weights = np.full(len(edges), weight / cap**0.5)
            yield f"3D grid {connectivity}, {kind}", _arrays(abs(noisy[:, None] - means), edges, weights, cap)

        pieces = slic(image[:40], 20_000, compactness=0.1, channel_axis=None, start_label=0).ravel()
        pairs = np.sort(pieces[medmrf.Lattice(image[:40].shape).edges]).astype(np.int64)
        keys, borders = np.unique((pairs @ [1 << 32, 1])[pairs[:, 0] != pairs[:, 1]], return_counts=True)
        sizes = np.bincount(pieces)
        values = np.bincount(pieces, image[:40].ravel()) / sizes + random.normal(0, 25, len(sizes))
        unary, edges = abs(values[:, None] - means) * sizes[:, None] / 8, np.stack(divmod(keys, 1 << 32), 1)
        yield f"superpixels, {kind}", _arrays(unary, edges, 8 * borders / cap**0.5, cap)

        points = random.random((20_000, 3))
        nearest = KDTree(points).query(points, 6)[1]
        neighbours = np.stack([nearest[:, :1].repeat(5), nearest[:, 1:].ravel()], axis=1)
        for name, edges in ("neighbours", neighbours), ("random", random.integers(20_000, size=(60_000, 2))):
            edges = np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]]), axis=0)
            unary, weights = random.integers(100, size=(20_000, labels)), random.integers(30, size=len(edges))
            yield f"{name}, {kind}", _arrays(unary, edges, weights / cap**0.5, cap)
