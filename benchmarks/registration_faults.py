"""What registration must not do, and whether it says so when it fails.

python -m benchmarks.registration_faults [PART...]

symmetry: there and back, registered apart. noise: a brain against itself, with and without local growth.
lesion: a painted and masked copy. turned: random rotations. rigid: known motion at 3 mm. guides: their gain.
sections: whether the images support the landmarks. cuts: small fields of view.
flags: the shared pairs, and pairs made to fail.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import medmrf
from benchmarks.measuring import print_table, run_parts
from benchmarks.registration_sets import TUNED_ON, load
from medmrf import Grid, Image, RegistrationOptions, register
from medmrf.imaging.image import apply_affine

RIGID = RegistrationOptions("rigid")
# A result has failed if it is worse than no registration, or if its mean Dice is under this.
FAILED_DICE = 30


def brain(arguments, number=1):
    return medmrf.read_image(arguments.data / "reg-brain" / f"s{number}_t1.nii.gz")


def inside(image, step=50):
    return image.grid.to_world(np.argwhere(image.voxels > 0)[::step])


def distance(a, b):
    return float(np.linalg.norm(a - b, axis=1).mean())


def offsets(image):
    """Return each voxel's way from a place in the white matter, in voxels, and its length."""
    ways = np.moveaxis(np.indices(image.grid.shape), 0, -1) - np.array([62.0, 60, 66])
    return ways, np.linalg.norm(ways, axis=-1)


def symmetry(arguments):
    one, other = brain(arguments), brain(arguments, 2)
    there, points = register(one, other), inside(one)
    backs = {"registered apart": register(other, one), "the inverse field": there.inverse()}
    rows = [[name, distance(back.to_moving(there.to_moving(points)), points)] for name, back in backs.items()]
    print_table(["s1 to s2, and back by", "mm from the start"], rows)


def noise(arguments):
    image, random, rows = brain(arguments, 3), np.random.default_rng(0), []
    ways, radii = offsets(image)
    for growth in 0, 0.05, 0.15:
        sources = np.indices(radii.shape) - np.moveaxis(
            growth * ways * np.exp(-((radii / 12) ** 4))[..., None], -1, 0
        )
        grown = ndimage.map_coordinates(image.voxels, sources, float)
        noisy = (
            Image(each + random.normal(0, 0.03 * 255, radii.shape), image.grid)
            for each in (image.voxels, grown)
        )
        volumes = register(*noisy).jacobian().voxels
        truth = 1 / np.linalg.det(
            np.moveaxis(np.gradient(sources, axis=(1, 2, 3)), (0, 1), (-2, -1))[radii < 7]
        )
        rows.append(
            [
                float(truth.mean()),
                float(volumes[radii < 7].mean()),
                *np.percentile(volumes[image.voxels > 0], [1, 99]).tolist(),
            ]
        )
    print_table(["true Jacobian in a ball", "found", "1st percentile in the brain", "99th"], rows)


def lesion(arguments):
    image = brain(arguments)
    is_lesion = offsets(image)[1] < 12
    painted = Image(np.where(is_lesion, 255, image.voxels), image.grid)
    found = {
        "fixed": register(painted, image, fixed_mask=~is_lesion),
        "moving": register(image, painted, moving_mask=~is_lesion),
    }
    is_tissue = (image.voxels > 0) & ~is_lesion
    rows = [
        [side, float(np.linalg.norm(each.field[is_tissue], axis=1).max())] for side, each in found.items()
    ]
    print_table(["lesion and mask in", "furthest that tissue moves, mm"], rows)


def turned(arguments):
    image, rows = brain(arguments), []
    pairs = {
        "a brain": (image, image),
        "T1 and PD": [
            medmrf.read_image(arguments.data / "reg-multimodal/t1_pd" / f"{name}.nii.gz")
            for name in ("fixed_undeformed", "moving")
        ],
    }
    for name, (fixed, moving) in pairs.items():
        errors, points = [], inside(fixed)
        for turn in Rotation.random(5, 0).as_matrix():
            truth = np.eye(4)
            truth[:3, :3] = turn
            found = register(
                fixed, Image(moving.voxels, Grid(moving.grid.shape, truth @ moving.grid.affine)), RIGID
            )
            errors.append(distance(found.to_moving(points), apply_affine(truth, points)))
        rows.append([name, *errors])
    print_table(["error in mm after random rotation", *range(1, 6)], rows)


def rigid(arguments):
    image, random, errors = brain(arguments), np.random.default_rng(1), []
    grid = Grid((56, 68, 56), image.grid.affine @ np.diag([2, 2, 2, 1]))
    smooth, centre = ndimage.gaussian_filter(image.voxels.astype(float), 0.8), grid.to_world([28, 34, 28])

    def frame(motion):
        to_source = np.linalg.inv(motion @ image.grid.affine) @ grid.affine
        return Image(
            ndimage.affine_transform(smooth, to_source, output_shape=grid.shape)
            + random.normal(0, 3, grid.shape),
            grid,
        )

    still, points = frame(np.eye(4)), inside(image)
    for size in 0.3, 0.3, 1, 1, 3, 3:
        truth = np.eye(4)
        truth[:3, :3] = Rotation.from_rotvec(random.normal(0, size, 3), degrees=True).as_matrix()
        truth[:3, 3] = centre - truth[:3, :3] @ centre + random.normal(0, size, 3)
        errors.append(
            distance(
                register(still, frame(truth), RIGID, start=np.eye(4)).to_moving(points),
                apply_affine(truth, points),
            )
        )
    print_table(["mean error, mm", "worst"], [[float(np.mean(errors)), max(errors)]])


def guides(arguments):
    rows = []
    for pair in load(arguments.data, "abdomen-ct", "held"):
        guided = register(*pair.images, fixed_labels=pair.labels[0], moving_labels=pair.labels[1])
        rows.append(
            [
                pair.id,
                "Dice of the guiding labels",
                *(float(pair.scores(each).mean()) for each in (register(*pair.images), guided)),
            ]
        )
    for pair in load(arguments.data, "histology", "held"):
        guided = register(*pair.images, fixed_points=pair.points[0][::2], moving_points=pair.points[1][::2])
        rows.append(
            [
                pair.id,
                "px at the half of the points that did not guide",
                *(float(pair.scores(each)[1::2].mean()) for each in (register(*pair.images), guided)),
            ]
        )
    print_table(["pair", "score", "unguided", "guided"], rows)


def sections(arguments):
    rows = []
    for pair in load(arguments.data, "histology"):
        truth = register(*pair.images, fixed_points=pair.points[0], moving_points=pair.points[1])
        found = register(*pair.images), truth, register(*pair.images, start=truth)
        rows.append([pair.id, *(float(np.median(pair.scores(each))) for each in found)])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0).tolist()])
    print_table(["median error, px", "unguided", "guided by all points", "unguided from there"], rows)


def cuts(arguments):
    rows = []
    for path in "reg-abdomen-ct/ct05.nii.gz", "reg-abdomen-mr-ct/mr03.nii.gz", "reg-brain/s3_t1.nii.gz":
        fixed, moving, here, there = medmrf.deformed_pair(
            medmrf.read_image(arguments.data / path), motion=0.02
        )
        z, y, x = (np.indices(fixed.grid.shape).T / fixed.grid.shape - 0.5).T
        views = {
            "cylinder": np.hypot(x, y) < 0.3,
            "cylinder to one side": np.hypot(x - 0.13, y) < 0.3,
            "tilted slab": np.abs(z + y / 2) < 0.2,
        }
        for name, is_seen in views.items():
            cut = Image(np.where(is_seen, fixed.voxels, fixed.voxels.min()), fixed.grid)
            are_inside = ndimage.binary_erosion(is_seen, iterations=2)[
                *fixed.grid.to_index(here).round().astype(int).T
            ]
            found = (register(cut, moving, fixed_mask=mask) for mask in (None, is_seen))
            rows.append(
                [
                    path,
                    name,
                    *(distance(each.to_moving(here[are_inside]), there[are_inside]) for each in found),
                ]
            )
    rows.append(["mean", "", *np.mean([row[2:] for row in rows], axis=0).tolist()])
    print_table(["scan", "field of view", "error, mm", "with its mask"], rows)


def flags(arguments):
    rows, firsts = [], {}
    for name in (name for name in TUNED_ON if "masked" not in name):
        for pair in load(arguments.data, name):
            firsts.setdefault(name, pair.images)
            transform = register(*pair.images)
            after = float(pair.scores(transform).mean())
            has_failed = after > pair.before if pair.points else after < max(pair.before, FAILED_DICE)
            rows.append([f"{pair.id}, {after:.3g}", bool(has_failed), transform.findings])
    lung, head, belly = firsts["lung"], firsts["brain"], firsts["abdomen-ct"]
    chest, slide = medmrf.read_image(arguments.data / "chest-scr/images/JPCLN001.png"), firsts["histology"][0]
    made = {
        "lung and brain": (lung[0], head[1]),
        "brain and abdomen": (head[0], belly[1]),
        "heart and brain": (firsts["heart"][0], head[0]),
        "heart and lung": (firsts["heart"][0], lung[0]),
        "abdomen and lung": (firsts["abdomen-mr-ct"][0], lung[0]),
        "ultrasound and lung": (firsts["resect"][0], lung[0]),
        "radiograph and section": (chest, slide),
        "kidney and lung sections": (slide, medmrf.read_image(arguments.data / "reg-histology/lung_He.jpg")),
        "a lung mirrored head to foot": (lung[0], Image(lung[1].voxels[::-1], lung[1].grid)),
        "a section mirrored": (
            slide,
            firsts["histology"][1].with_voxels(firsts["histology"][1].voxels[..., ::-1]),
        ),
    }
    rows += [[name, True, register(*images).findings] for name, images in made.items()]
    header = ["pair", "failed", "flagged", *rows[0][2].evidence]
    print_table(
        header, [[name, failed, found.needs_review, *found.evidence.values()] for name, failed, found in rows]
    )
    for kind, wanted in ("failed", True), ("good", False):
        flagged = [found.needs_review for _, failed, found in rows if failed == wanted]
        print(f"{sum(flagged)} of {len(flagged)} {kind} pairs are flagged")


if __name__ == "__main__":
    run_parts(__doc__, [symmetry, noise, lesion, turned, rigid, guides, sections, cuts, flags])
