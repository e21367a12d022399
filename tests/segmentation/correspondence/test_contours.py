from dataclasses import replace

import numpy as np
import pytest

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.errors import InputError
from medmrf.segmentation.correspondence.contours import corresponding_contours
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.phantoms import chest_phantom
from medmrf.shapes.raster import fill

ROWS, COLUMNS = np.indices((80, 96))


def disc(row, column, radius):
    return np.hypot(ROWS - row, COLUMNS - column) < radius


def case_of(**masks):
    return Case(Image.from_array(np.zeros(ROWS.shape)), masks=masks)


def least_jaccard(cases, contours):
    scores = []
    for case, landmarks in zip(cases, contours.landmarks, strict=True):
        for name, points in landmarks.items():
            mask = fill(Mesh.contours(points, contours.sizes[name]), case.image.grid.shape)
            scores.append((mask & case.masks[name]).sum() / (mask | case.masks[name]).sum())
    return min(scores)


def place_on(contour, points):
    """Return how far round a polygon each point lies, from 0 to 1."""
    places = np.arange(0, len(contour), 0.05)
    dense = np.interp(places, np.arange(len(contour)), contour @ [1, 1j], period=len(contour))
    return places[np.abs((points @ [1, 1j])[:, None] - dense).argmin(axis=1)] / len(contour)


def test_chest_landmarks_follow_the_true_anatomy():
    cases = [chest_phantom(seed) for seed in range(6)]
    contours = corresponding_contours(cases)
    assert all(20 <= size <= 50 for (size,) in contours.sizes.values())
    assert least_jaccard(cases, contours) > 0.92
    for name in contours.sizes:
        pairs = zip(cases, contours.landmarks, strict=True)
        places = np.array([place_on(case.landmarks[name], found[name]) for case, found in pairs])
        assert np.abs((places - places[0] + 0.5) % 1 - 0.5).mean() < 0.015


def test_pieces_and_holes_follow_the_majority():
    def ring(radius):
        return disc(40, 40, radius) & ~disc(40, 40, 9)

    cases = [case_of(ring=ring(r), pair=disc(20, 12, 27 - r) | disc(20, 80, r - 9)) for r in (16, 17, 19, 20)]
    cases.append(case_of(ring=disc(40, 40, 18), pair=cases[0].masks["pair"] | disc(70, 70, 3)))
    contours = corresponding_contours(cases)
    assert [len(sizes) for sizes in contours.sizes.values()] == [2, 2]
    assert set(contours.landmarks[-1]) == {"pair"}
    assert least_jaccard(cases, contours) > 0.92
    assert np.ptp([found["pair"][0, 1] for found in contours.landmarks]) < 10


def test_structures_that_no_case_shows_together_are_all_learnt():
    cases = [
        case_of(a=disc(30, 30, 12)),
        case_of(b=disc(50, 92, 14)),
        case_of(a=disc(33, 28, 10), b=ROWS < 0),
    ]
    cases.append(case_of(a=ROWS < 0))
    contours = corresponding_contours(cases)
    assert [set(found) for found in contours.landmarks] == [{"a"}, {"b"}, {"a"}, set()]
    assert least_jaccard(cases, contours) > 0.95


def test_landmarks_turn_with_a_shape_that_has_a_front():
    bearings = np.radians([0, 50, -60, 110, 180])
    cases = [
        case_of(big=disc(40, 48, 15), small=disc(40 + 24 * np.sin(angle), 48 + 24 * np.cos(angle), 9))
        for angle in bearings
    ]
    firsts = np.array([found["big"][0] for found in corresponding_contours(cases).landmarks]) - [40, 48]
    turned_back = (firsts @ [1j, 1]) * np.exp(-1j * bearings)
    assert np.abs(turned_back - turned_back[0]).max() < 2


def test_an_oval_keeps_its_bearings():
    cases = [case_of(head=np.hypot((ROWS - 40) / a, (COLUMNS - 48) / (56 - a)) < 1) for a in (24, 26, 30, 32)]
    firsts = np.array([found["head"][0] for found in corresponding_contours(cases).landmarks]) - [40, 48]
    assert np.abs(np.angle((firsts @ [1j, 1]) / (firsts[0] @ [1j, 1]))).max() < 0.35


def test_the_order_in_which_an_array_is_stored_changes_nothing():
    case = chest_phantom(0, size=128)
    grid = Grid((128, 128), case.image.grid.affine[:, [1, 0, 2]])
    masks = {name: mask.T for name, mask in case.masks.items()}
    transposed = replace(case, image=Image(case.image.voxels.T, grid), masks=masks)
    one, other = corresponding_contours([case, transposed]).landmarks
    assert max(np.abs(one[name] - other[name][:, ::-1]).max() for name in one) < 1


def test_empty_masks_are_refused():
    with pytest.raises(InputError, match="no case has a mask"):
        corresponding_contours([case_of(a=ROWS < 0)])
